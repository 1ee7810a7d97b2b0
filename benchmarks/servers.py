"""The other side of each measurement, in a process of its own, on loopback."""

import contextlib
import json
import os
import queue
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
import grpc
import psutil
from botocore.config import Config

MESSAGE_BYTES = 1 << 20
# This stands for a table that is far too large for a worker to keep.
UNKEPT = "--tables-mib", 0


@dataclass(frozen=True)
class Server:
    address: str
    process: psutil.Process

    def cpu_seconds(self) -> float:
        family = [self.process, *self.process.children(recursive=True)]
        return sum(sum(each.cpu_times()[:4]) for each in family)

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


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
    flags = ("--port", 0, *flags, *([] if data_port else ["--no-data-port"]))
    return running("lancefeed", "serve", root, *flags, env=env)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def helper(name: str, *arguments: object) -> contextlib.AbstractContextManager[Server]:
    return running(__name__, name, *arguments)


def mosaic(env: dict[str, str] | None = None) -> contextlib.AbstractContextManager[Callable]:
    return peer(".venv-mosaic", "mosaic", env)


@contextlib.contextmanager
def peer(venv: str, module: str, env: dict[str, str] | None = None) -> Iterator[Callable]:
    """Gives a function that calls one of that module's, in an environment of its own."""
    here = Path(__file__).parent
    command = [here.parent / venv / "bin/python", "-m", f"benchmarks.{module}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=env, cwd=here.parent, **pipes) as child:

        def call(*arguments: object) -> Any:
            print(json.dumps(arguments, default=str), file=child.stdin, flush=True)
            return json.loads(next(line for line in child.stdout if line.startswith("="))[1:])

        yield call


@contextlib.contextmanager
def minio(folder: Path, key: str, secret: str) -> Iterator[Server]:
    """An S3 server with one empty bucket, `bench`."""
    address = f"127.0.0.1:{free_port()}"
    settings = {"ROOT_USER": key, "ROOT_PASSWORD": secret, "UPDATE": "off", "BROWSER": "off"}
    env = os.environ | {f"MINIO_{name}": value for name, value in settings.items()}
    with tempfile.TemporaryDirectory(dir=folder) as data:
        command = [
            "minio",
            "server",
            "--quiet",
            "--certs-dir",
            f"{data}/certs",
            "--address",
            address,
            f"{data}/drive",
        ]
        with subprocess.Popen(
            command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as child:
            try:
                retries = Config(retries={"max_attempts": 8}, proxies={})
                client = boto3.client(
                    "s3",
                    "us-east-1",
                    endpoint_url=f"http://{address}",
                    aws_access_key_id=key,
                    aws_secret_access_key=secret,
                    config=retries,
                )
                client.create_bucket(Bucket="bench")
                yield Server(address, psutil.Process(child.pid))
            finally:
                child.kill()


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


def proxy(
    target: str, round_trip_seconds: str, bytes_per_second: str, tally: str = os.devnull
) -> None:
    """Delays each direction by half the round trip, and shares one rate among all connections.

    It adds a byte to the file `tally` for each GET and HEAD.
    """
    requests = os.open(tally, os.O_WRONLY | os.O_APPEND)
    delay, rate = float(round_trip_seconds) / 2, float(bytes_per_second)
    link, link_free_at = threading.Lock(), 0.0

    def receive(source: socket.socket, held: queue.Queue) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(MESSAGE_BYTES):
                if data.startswith((b"GET /", b"HEAD /")):
                    os.write(requests, b".")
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
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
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
