"""The worker inside this process."""

import threading
from collections.abc import Iterator, Mapping

import pyarrow as pa

from lancefeed._reader.endpoints import Batches, OnOpen, Sole
from lancefeed._reader.stats import Trace
from lancefeed_core.contexts import contextmanager
from lancefeed_server.cache.in_memory import MemoryStore
from lancefeed_server.delivery.worker import Worker
from lancefeed_server.request.cancellation import cancelled_when
from lancefeed_server.request.timing import Clock
from lancefeed_server.storage.lance_errors import plain_text
from lancefeed_server.storage.root import Anywhere
from lancefeed_wire.v1 import lancefeed_pb2 as pb


class EmbeddedEndpoint(Sole):
    def __init__(self, storage_options: Mapping[str, str]) -> None:
        self._worker = Worker(Anywhere(storage_options), store=MemoryStore.embedded())

    def list(self, request: pb.ListRequest) -> pb.ListResponse:
        with _telling_the_cause():
            return self._worker.list(request)

    def plan(self, request: pb.PlanRequest) -> pb.PlanResponse:
        with _telling_the_cause():
            return self._worker.plan(request)

    def read(
        self, request: pb.ReadRequest, schema: pa.Schema, on_open: OnOpen, trace: Trace
    ) -> Batches:
        trace.worker = trace.route = "embedded"
        cancelled, clock = threading.Event(), Clock()

        def tell() -> None:
            trace.tell(clock.seconds)
            trace.functions = clock.functions

        trace.ask = tell
        clock.masked = trace.masked
        on_open(cancelled.set)
        try:
            with _telling_the_cause(), cancelled_when(cancelled.is_set):
                yield from self._worker.read(request, clock)
        finally:
            trace.ask()


@contextmanager
def _telling_the_cause() -> Iterator[None]:
    """Adds storage's own message to an error of the embedded worker.

    A worker logs what storage said. An embedded one has no log, and no secrets from its user.
    """
    try:
        yield
    except OSError as error:
        if error.__cause__ is None:
            raise
        raise type(error)(f"{error} ({plain_text(str(error.__cause__))})") from None
