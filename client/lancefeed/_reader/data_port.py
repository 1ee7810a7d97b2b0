"""A worker's data port. It is tried in the background, and used only while it is known to work."""

import http.client
import io
import json
import logging
import os
import re
import socket
import ssl
import struct
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from functools import cached_property, partial
from typing import Any, cast

import pyarrow as pa

from lancefeed._reader.credentials import Credentials
from lancefeed._reader.stats import Trace
from lancefeed._reader.uri import Address
from lancefeed._reader.watchdog import Watched, watching
from lancefeed_wire import data_port
from lancefeed_wire.buffers import allocate
from lancefeed_wire.errors import error_named
from lancefeed_wire.v1 import lancefeed_pb2 as pb

FAILURES = (OSError, ValueError, http.client.HTTPException, pa.ArrowException)
_CONNECT_SECONDS = 1.0
_PROBE_AFTER_SECONDS, _GIVE_UP_AFTER_SECONDS = 0.5, 10.0
_RETRY_SECONDS = 5.0
_REUSE_SECONDS = 5.0  # well inside the time for which the worker keeps an idle connection
_TRIES_PER_PROCESS = 4  # after which 2 in 100 reads go to another one
_MAX_MESSAGE_BYTES = 4 << 30
_WAITALL = socket.MSG_WAITALL if os.name == "posix" else 0
_RECEIVE_TIMEVAL = struct.pack("ll", 0, 250_000)

log = logging.getLogger("lancefeed")


class Refusal(Exception):
    """The worker has answered, and its cause is the read's own error."""


class _Socket(socket.socket):
    call: Watched | None = None

    def wait_for_ever(self) -> None:
        self.settimeout(None)
        if _WAITALL:  # so that a long wait for a whole buffer shows its progress
            self.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _RECEIVE_TIMEVAL)

    def recv_into(self, buffer: Any, *_: int) -> int:
        """Receives into the buffer, and records that the worker was heard.

        A buffer past the reader's own is wanted whole, so the GIL is taken back just once.
        """
        is_wanted_whole = len(buffer) > io.DEFAULT_BUFFER_SIZE and self.gettimeout() is None
        wait_flag = _WAITALL if is_wanted_whole else 0
        while True:
            with suppress(BlockingIOError):
                return _heard(self.call, super().recv_into(buffer, 0, wait_flag))


class _TlsSocket(ssl.SSLSocket):
    call: Watched | None = None

    def wait_for_ever(self) -> None:
        self.settimeout(None)

    def recv_into(self, *arguments: Any) -> int:
        return _heard(self.call, super().recv_into(*arguments))


def _heard(call: Watched | None, size: int) -> int:
    if call:
        call.heard_at = time.monotonic()
    return size


class DataPort:
    def __init__(self, host: str, name: str, credentials: Credentials) -> None:
        """Sets up the data port of one worker. `host` is what `name` resolved to."""
        self.is_usable = False
        self._host, self._name, self._tls_files = host, name, credentials.tls_files
        self._credentials = credentials
        self.failure: str | None = None  # why rows come by gRPC, though the worker has this port
        self._port, self._secret = 0, ""
        self._next_try_at = 0.0
        self._has_warned = False
        self._processes = 1
        # For each of the worker's processes, with the time since when.
        self._idle: dict[int, list[tuple[float, http.client.HTTPConnection]]] = defaultdict(list)

    def learn(self, metadata: Iterable[tuple[str, str]] | None) -> None:
        """Learns of the port from the metadata at the end of a gRPC call."""
        told = dict(metadata or ())
        port, secret = told.get(data_port.PORT_KEY, ""), told.get(data_port.SECRET_KEY, "")
        self._processes = (place_in(told.get(data_port.PROCESS_KEY)) or (0, 1))[1]
        if not port.isdecimal() or self.is_usable or time.monotonic() < self._next_try_at:
            return
        self._port, self._secret = int(port), secret
        self._next_try_at = time.monotonic() + _RETRY_SECONDS
        threading.Thread(target=self._try, name="lancefeed-probe", daemon=True).start()

    def failed(self) -> None:
        self.failure = f"the data port {Address(self._host, self._port)} failed in a read"
        self.is_usable, self._next_try_at = False, time.monotonic() + _RETRY_SECONDS

    def read(
        self,
        request: pb.ReadRequest,
        schema: pa.Schema,
        on_open: Callable[[Callable], None],
        trace: Trace,
        process: int,
    ) -> Generator[pa.RecordBatch, None, None]:
        trace.route, trace.fallback = "data port", None
        connection, is_reusable = self._connection_to(process), False
        hang_up = partial(_hang_up, connection.sock)
        call = Watched(self._is_answering, hang_up, _PROBE_AFTER_SECONDS, _GIVE_UP_AFTER_SECONDS)
        cast(_Socket, connection.sock).call = call
        try:
            on_open(hang_up)
            with watching(call):
                headers = {data_port.SECRET_KEY: self._secret, **self._credentials.headers}
                connection.request(
                    "POST", data_port.READ_PATH, request.SerializeToString(), headers
                )
                with connection.getresponse() as response:
                    if response.status != http.HTTPStatus.OK or not response.chunked:
                        raise ConnectionError(f"the data port answered {response.status}")
                    process = _process_of(response)
                    while frame := response.read(data_port.FRAME.size):
                        size, start = data_port.FRAME.unpack(
                            frame.ljust(data_port.FRAME.size, b"\xff")
                        )
                        message = _message(response, size, start)
                        if start:
                            yield pa.ipc.read_record_batch(message, schema)
                        else:
                            _take_report(message.to_pybytes(), trace)
                        call.heard_at = time.monotonic()
            on_open(lambda: None)
            is_reusable = not call.is_given_up
        finally:
            if is_reusable:
                self._idle[process].append((time.monotonic(), connection))
            else:
                connection.close()

    def _try(self) -> None:
        self.is_usable = self._is_answering()
        address = Address(self._host, self._port)
        self.failure = None if self.is_usable else f"the data port {address} does not answer"
        if self.failure and not self._has_warned:
            self._has_warned = True
            log.warning("%s, so rows come by gRPC", self.failure)

    def _is_answering(self) -> bool:
        with suppress(*FAILURES), closing(self._connect()) as connection:
            connection.request("HEAD", "/")
            proof = connection.getresponse().getheader(data_port.PROOF_HEADER)
            return proof == data_port.proof(self._secret)
        return False

    def _connection_to(self, process: int) -> http.client.HTTPConnection:
        """Returns a connection to that process of the worker.

        The kernel deals each connection to any of the worker's processes, so it opens new ones
        until one reaches this. The others wait for their own processes' turns.
        """
        for _ in range(_TRIES_PER_PROCESS * self._processes):
            if connection := self._idle_one(process):
                return connection
            connection, reached = self._connect(), process
            try:
                if self._processes > 1:
                    connection.request("HEAD", "/")
                    with connection.getresponse() as response:
                        reached = _process_of(response)
            except FAILURES:
                connection.close()
                raise
            cast(_Socket, connection.sock).wait_for_ever()  # the watchdog ends it
            if reached == process:
                return connection
            self._idle[reached].append((time.monotonic(), connection))
        return self._idle_one(reached) or self._connection_to(reached)

    def _idle_one(self, process: int) -> http.client.HTTPConnection | None:
        with suppress(IndexError):
            while True:
                since, connection = self._idle[process].pop()
                if time.monotonic() - since < _REUSE_SECONDS:
                    return connection
                connection.close()
        return None

    def _connect(self) -> http.client.HTTPConnection:
        opened = socket.create_connection((self._host, self._port), _CONNECT_SECONDS)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = http.client.HTTPConnection(self._name, self._port)
        if self._tls_files:
            connection.sock = self._tls.wrap_socket(opened, server_hostname=self._name)
        else:
            connection.sock = _Socket(fileno=opened.detach())
            connection.sock.settimeout(_CONNECT_SECONDS)
        return connection

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        authorities, key, certificate = self._tls_files
        context = ssl.create_default_context(cafile=authorities)
        context.sslsocket_class = _TlsSocket
        if certificate:
            context.load_cert_chain(certificate, key)
        return context


def place_in(text: str | None) -> tuple[int, int] | None:
    """Reads which process has answered, and how many the worker has."""
    found = re.fullmatch(r"(\d{1,4})/([1-9]\d{0,3})", text or "")
    return (int(found[1]), int(found[2])) if found else None


def _process_of(response: http.client.HTTPResponse) -> int:
    return (place_in(response.getheader(data_port.PROCESS_KEY)) or (0, 1))[0]


def _take_report(text: bytes, trace: Trace) -> None:
    trace.take_report(text)
    if "error" in (report := json.loads(text)):
        raise Refusal from error_named(report["code"], f"worker {trace.worker}: {report['error']}")


def _message(response: http.client.HTTPResponse, size: int, body_start: int) -> pa.Buffer:
    """Reads a message straight from the socket, with its body aligned as TensorFlow wants it."""
    if size > _MAX_MESSAGE_BYTES:
        raise ConnectionError("the data port sent something else than a record batch")
    start = -body_start % 64
    message = allocate(start + size)[start:]
    if response.readinto(message.data) != size:
        raise ConnectionError("the data port hung up")
    return pa.py_buffer(message)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
