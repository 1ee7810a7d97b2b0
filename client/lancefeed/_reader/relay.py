"""Calls from a forked process, which a freshly started helper makes on its behalf."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cached_property
from itertools import chain
from multiprocessing.connection import Connection
from typing import Any

import pyarrow as pa

from lancefeed._reader.endpoints import Batches, Endpoint, OnOpen, Result, Sole
from lancefeed._reader.stats import Trace
from lancefeed_server.transforms import registry
from lancefeed_wire.v1 import lancefeed_pb2 as pb


class Helper:
    """A process that lasts as long as this one. Each call gets a private socket to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @cached_property
    def _control(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"from {__name__} import serve; serve()"],
                stdin=theirs.fileno(),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for the trainer to handle
            )
        return ours

    def open(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            socket.send_fds(self._control, [b"."], [theirs.fileno()])
        return ours


class RelayedEndpoint(Sole):
    def __init__(self, helper: Helper, route: tuple, key: int | None = None) -> None:
        self._helper, self._route, self._key = helper, route, key

    def call(self, attempt: Callable[[Endpoint], Result], key: int | None = None) -> Result:
        return attempt(RelayedEndpoint(self._helper, self._route, key))

    def list(self, request: pb.ListRequest) -> pb.ListResponse:
        (response,) = self._relay(lambda _: None, "list", request)
        return response

    def plan(self, request: pb.PlanRequest) -> pb.PlanResponse:
        (response,) = self._relay(lambda _: None, "plan", request)
        return response

    def read(
        self, request: pb.ReadRequest, schema: pa.Schema, on_open: OnOpen, trace: Trace
    ) -> Batches:
        for message in self._relay(on_open, "read", request, schema):
            if isinstance(message, Trace):
                trace.worker, trace.route, trace.seconds = (
                    message.worker,
                    message.route,
                    message.seconds,
                )
            else:
                yield pa.ipc.read_record_batch(message, schema)

    def _relay(self, on_open: OnOpen, *call: Any) -> Iterator[Any]:
        with self._helper.open() as line, Connection(os.dup(line.fileno())) as replies:
            on_open(lambda: _hang_up(line))
            try:
                replies.send((registry.modules(), self._route, self._key, *call))
                while (reply := replies.recv()) is not None:
                    if isinstance(reply, Exception):
                        raise reply
                    yield reply
            except EOFError:
                raise RuntimeError("the process that reads for this forked one has ended") from None


def _hang_up(line: socket.socket) -> None:
    with suppress(OSError):
        line.shutdown(socket.SHUT_RDWR)


def serve() -> None:
    control = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        threading.Thread(target=_answer, args=[Connection(descriptors[0])], daemon=True).start()
    os._exit(0)  # reads may be in progress, and nobody is left to want them


def _answer(line: Connection) -> None:
    from lancefeed._reader.routes import workers_at

    def attempt(endpoint: Endpoint) -> None:
        if method != "read":
            line.send(getattr(endpoint, method)(*arguments))
            return
        (request, schema), trace = arguments, Trace()
        with closing(endpoint.read(request, schema, lambda _: None, trace)) as batches:
            for message in chain((batch.serialize() for batch in batches), [trace]):
                try:
                    line.send(message)
                except OSError:
                    return  # the caller has hung up, which is no fault of the worker's

    with line, suppress(OSError, EOFError):
        modules, route, key, method, *arguments = line.recv()
        try:
            registry.load([] if route[0] else modules)  # only an embedded worker runs them
            workers_at(*route).call(attempt, key)
        except Exception as error:
            line.send(error)
        else:
            line.send(None)
