"""The other side of each measurement, in a process of its own, on loopback."""

import contextlib
import itertools
import json
import logging
import queue
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import psutil

MESSAGE_BYTES = 1 << 20


@dataclass(frozen=True)
class Server:
    address: str
    process: psutil.Process

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])


@contextlib.contextmanager
def running(*arguments: object, env: dict[str, str] | None = None) -> Iterator[Server]:
    """Runs a module whose first line of output ends in its address."""
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=env
    ) as child:
        try:
            address = child.stdout.readline().split()[-1].rpartition("://")[2]
            yield Server(address, psutil.Process(child.pid))
        finally:
            child.kill()


def worker(
    root: Path | str, *flags: object, data_port: bool = True, env: dict[str, str] | None = None
) -> contextlib.AbstractContextManager[Server]:
    flags = ("--port", 0, *flags, *(["--data-port", 0] if data_port else []))
    return running("lancefeed", "serve", root, *flags, env=env)


def helper(name: str, *arguments: object) -> contextlib.AbstractContextManager[Server]:
    return running(__name__, name, *arguments)


@contextlib.contextmanager
def mosaic(env: dict[str, str] | None = None) -> Iterator[Callable]:
    """Gives a function that calls one of mosaic.py's."""
    here = Path(__file__).parent
    command = [here.parent / ".venv-mosaic/bin/python", "-m", "benchmarks.mosaic"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, env=env, cwd=here.parent, **pipes) as child:

        def call(*arguments: object) -> Any:
            print(json.dumps(arguments, default=str), file=child.stdin, flush=True)
            return json.loads(next(line for line in child.stdout if line.startswith("="))[1:])

        yield call


def data_service() -> None:
    import tensorflow as tf

    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    address = dispatcher.target.partition("://")[2]
    # A quick heartbeat stops the tasks of finished measurements from taking the next one's CPU.
    server = service.WorkerServer(service.WorkerConfig(address, heartbeat_interval_ms=200))
    print(address, flush=True)
    server.join()


def bare_stream() -> None:
    message = bytes(MESSAGE_BYTES)
    handler = grpc.unary_stream_rpc_method_handler(lambda *_: iter(lambda: message, None))
    handlers = [grpc.method_handlers_generic_handler("bare", {"Read": handler})]
    server = grpc.server(ThreadPoolExecutor(2), handlers)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


def store() -> None:
    """An S3 server. `GET /requests` says how many it has had."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    app, count = DomainDispatcherApplication(create_backend_app), itertools.count()
    asked = itertools.count()

    def counting(environ, start_response):
        number = next(count)
        if environ["PATH_INFO"] != "/requests":
            return app(environ, start_response)
        start_response("200 OK", [])
        return [b"%d" % (number - next(asked))]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, counting, threaded=True)
    print(f"127.0.0.1:{server.port}", flush=True)
    server.serve_forever()


def proxy(target: str, round_trip_seconds: str, bytes_per_second: str) -> None:
    """Delays each direction by half the round trip, and shares one rate among all connections."""
    delay, rate = float(round_trip_seconds) / 2, float(bytes_per_second)
    link, link_free_at = threading.Lock(), 0.0

    def receive(source: socket.socket, held: queue.Queue) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(MESSAGE_BYTES):
                held.put((time.monotonic() + delay, data))
        held.put(None)

    def send(sink: socket.socket, held: queue.Queue) -> None:
        nonlocal link_free_at
        with sink, contextlib.suppress(OSError):
            for due, data in iter(held.get, None):
                with link:
                    link_free_at = max(link_free_at, time.monotonic() - 0.002) + len(data) / rate
                    due = max(due, link_free_at)
                if (early := due - time.monotonic()) > 0:
                    time.sleep(early)
                sink.sendall(data)

    host, port = target.rsplit(":", 1)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"127.0.0.1:{listener.getsockname()[1]}", flush=True)
    while True:
        ends = listener.accept()[0], socket.create_connection((host, int(port)))
        for source, sink in (ends, ends[::-1]):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            held: queue.Queue = queue.Queue()
            threading.Thread(target=receive, args=(source, held), daemon=True).start()
            threading.Thread(target=send, args=(sink, held), daemon=True).start()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
