"""Calls from a forked process, which a freshly started helper makes on its behalf."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from multiprocessing.connection import Connection
from typing import Any

import pyarrow as pa

from lancefeed._reader.endpoints import Batches, Endpoint, OnOpen, Result, Routing, Sole
from lancefeed._reader.stats import Trace
from lancefeed_server.functions import registry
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
                [sys.executable, "-c", "from lancefeed._reader.helper import serve; serve()"],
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
    def __init__(self, helper: Helper, route: tuple, routing: Routing | None = None) -> None:
        self._helper, self._route, self._routing = helper, route, routing

    def call(
        self,
        attempt: Callable[[Endpoint], Result],
        routing: Routing | None = None,
        declined: int = 0,
    ) -> Result:
        return attempt(RelayedEndpoint(self._helper, self._route, routing))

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
            if isinstance(message, tuple):
                trace.worker, trace.route, trace.fallback, seconds, masked, trace.functions = (
                    message
                )
                trace.masked += masked
                trace.tell(seconds)
            else:
                yield pa.ipc.read_record_batch(message, schema)

    def _relay(self, on_open: OnOpen, *call: Any) -> Iterator[Any]:
        with self._helper.open() as line, Connection(os.dup(line.fileno())) as replies:
            on_open(lambda: _hang_up(line))
            try:
                replies.send((registry.modules(), self._route, self._routing, *call))
                while (reply := replies.recv()) is not None:
                    if isinstance(reply, Exception):
                        raise reply
                    yield reply
            except EOFError:
                raise RuntimeError("the process that reads for this forked one has ended") from None


def _hang_up(line: socket.socket) -> None:
    with suppress(OSError):
        line.shutdown(socket.SHUT_RDWR)
