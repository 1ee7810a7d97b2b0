"""A worker's data port. It is tried in the background, and used only while it is known to work."""

import http.client
import io
import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from lancefeed._reader.stats import Trace
from lancefeed._reader.uri import Address
from lancefeed._reader.watchdog import Watched, watching
from lancefeed_wire import data_port, seconds
from lancefeed_wire.v1 import lancefeed_pb2 as pb

FAILURES = (OSError, ValueError, http.client.HTTPException, pa.ArrowException)
_CONNECT_SECONDS = 1.0
_PROBE_AFTER_SECONDS, _GIVE_UP_AFTER_SECONDS = 0.5, 10.0
_RETRY_SECONDS = 5.0
_REUSE_SECONDS = 5.0  # well inside the time for which the worker keeps an idle connection
_MAX_MESSAGE_BYTES = 4 << 30

log = logging.getLogger("lancefeed")


class _Socket(socket.socket):
    def recv_into(self, buffer: Any, *_: int) -> int:
        """A buffer past the reader's own is wanted whole, so the GIL is taken back just once."""
        is_wanted_whole = len(buffer) > io.DEFAULT_BUFFER_SIZE and self.gettimeout() is None
        return super().recv_into(buffer, 0, socket.MSG_WAITALL if is_wanted_whole else 0)


class DataPort:
    def __init__(
        self, host: str, name: str, token: str | None, tls_files: tuple[str | None, ...]
    ) -> None:
        """`host` is what `name` resolved to."""
        self.is_usable = False
        self._host, self._name, self._tls_files = host, name, tls_files
        self._authorization = {"authorization": f"Bearer {token}"} if token else {}
        self._port, self._secret = 0, ""
        self._next_try_at = 0.0
        self._has_warned = False
        self._idle: list[tuple[float, http.client.HTTPConnection]] = []

    def learn(self, metadata: Iterable[tuple[str, str]] | None) -> None:
        """From the end of a gRPC call."""
        told = dict(metadata or ())
        port, secret = told.get(data_port.PORT_KEY, ""), told.get(data_port.SECRET_KEY, "")
        if not port.isdecimal() or self.is_usable or time.monotonic() < self._next_try_at:
            return
        self._port, self._secret = int(port), secret
        self._next_try_at = time.monotonic() + _RETRY_SECONDS
        threading.Thread(target=self._try, name="lancefeed-probe", daemon=True).start()

    def failed(self) -> None:
        self.is_usable, self._next_try_at = False, time.monotonic() + _RETRY_SECONDS

    def read(
        self,
        request: pb.ReadRequest,
        schema: pa.Schema,
        on_open: Callable[[Callable], None],
        trace: Trace,
    ) -> Generator[pa.RecordBatch, None, None]:
        trace.route = "data port"
        connection, is_reusable = self._connection(), False
        hang_up = partial(_hang_up, connection.sock)
        call = Watched(self._is_answering, hang_up, _PROBE_AFTER_SECONDS, _GIVE_UP_AFTER_SECONDS)
        try:
            on_open(hang_up)
            with watching(call):
                headers = {data_port.SECRET_KEY: self._secret, **self._authorization}
                connection.request(
                    "POST", data_port.READ_PATH, request.SerializeToString(), headers
                )
                with connection.getresponse() as response:
                    if response.status != http.HTTPStatus.OK or not response.chunked:
                        raise ConnectionError(f"the data port answered {response.status}")
                    while frame := response.read(data_port.FRAME.size):
                        size, start = data_port.FRAME.unpack(
                            frame.ljust(data_port.FRAME.size, b"\xff")
                        )
                        message = _message(response, size, start)
                        if start:
                            yield pa.ipc.read_record_batch(message, schema)
                        else:
                            trace.seconds = seconds.decode(message.to_pybytes())
                        call.heard_at = time.monotonic()
            on_open(lambda: None)
            is_reusable = not call.is_given_up
        finally:
            if is_reusable:
                self._idle.append((time.monotonic(), connection))
            else:
                connection.close()

    def _try(self) -> None:
        self.is_usable = self._is_answering()
        if not (self.is_usable or self._has_warned):
            self._has_warned = True
            address = Address(self._host, self._port)
            log.warning("the data port %s does not answer, so rows come by gRPC", address)

    def _is_answering(self) -> bool:
        with suppress(*FAILURES), closing(self._connect()) as connection:
            connection.request("HEAD", "/")
            proof = connection.getresponse().getheader(data_port.PROOF_HEADER)
            return proof == data_port.proof(self._secret)
        return False

    def _connection(self) -> http.client.HTTPConnection:
        with suppress(IndexError):
            while True:
                since, connection = self._idle.pop()
                if time.monotonic() - since < _REUSE_SECONDS:
                    return connection
                connection.close()
        connection = self._connect()
        connection.sock.settimeout(None)  # the watchdog ends it
        return connection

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
        if certificate:
            context.load_cert_chain(certificate, key)
        return context


def _message(response: http.client.HTTPResponse, size: int, body_start: int) -> pa.Buffer:
    """Straight from the socket, with its body aligned as TensorFlow wants it."""
    if size > _MAX_MESSAGE_BYTES:
        raise ConnectionError("the data port sent something else than a record batch")
    start = -body_start % 64
    message = pa.allocate_buffer(start + size)
    if response.readinto(memoryview(message).cast("B")[start:]) != size:
        raise ConnectionError("the data port hung up")
    return message.slice(start)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
