"""The process that makes a forked one's calls."""

import os
import socket
import threading
from contextlib import closing, suppress
from itertools import chain
from multiprocessing.connection import Connection

from lancefeed._reader.endpoints import Endpoint
from lancefeed._reader.routes import workers_at
from lancefeed._reader.stats import Trace
from lancefeed_server.transforms import registry


def serve() -> None:
    control = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        threading.Thread(target=_answer, args=[Connection(descriptors[0])], daemon=True).start()
    os._exit(0)  # reads may be in progress, and nobody is left to want them


def _answer(line: Connection) -> None:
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
