"""The process that makes a forked one's calls."""

import os
import socket
import threading
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any

from lancefeed._reader.endpoints import Endpoint
from lancefeed._reader.routes import workers_at
from lancefeed._reader.stats import Trace
from lancefeed_server.functions import registry

_REPORT_SECONDS = 0.5


def serve() -> None:
    control = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        threading.Thread(target=_answer, args=[Connection(descriptors[0])], daemon=True).start()
    os._exit(0)  # reads may be in progress, and nobody is left to want them


def _answer(line: Connection) -> None:
    sending, trace, is_done = threading.Lock(), Trace(), threading.Event()
    reporting = threading.Lock()

    def send(message: Any) -> bool:
        """Sends a message, or returns False if the caller has hung up, which is no fault of the
        worker's."""
        with sending, suppress(OSError):
            line.send(message)
            return True
        return False

    def report() -> bool:
        trace.ask()
        with reporting:
            told = trace.seconds, trace.take_masked(), trace.functions
            return send((trace.worker, trace.route, trace.fallback, *told))

    def keep_reporting() -> None:
        while not is_done.wait(_REPORT_SECONDS) and report():
            pass

    def attempt(endpoint: Endpoint) -> bool:
        if method != "read":
            return send(getattr(endpoint, method)(*arguments))
        threading.Thread(target=keep_reporting, daemon=True).start()
        request, schema = arguments
        with closing(endpoint.read(request, schema, lambda _: None, trace)) as batches:
            sent = ((not trace.masked or report()) and send(each.serialize()) for each in batches)
            return all(sent) and report()

    with line, suppress(OSError, EOFError):
        modules, route, routing, method, *arguments = line.recv()
        outcome = None
        try:
            registry.load([] if route[0] else modules)  # only an embedded worker runs them
            workers_at(*route).call(attempt, routing)
        except Exception as error:
            outcome = error
        is_done.set()
        send(outcome)
