"""The data port: `Read` over HTTP, without gRPC's copies."""

import errno
import hmac
import logging
import selectors
import socket
import socketserver
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, TypeVar

from lancefeed_server.request.callers import Caller
from lancefeed_server.request.cancellation import Cancelled, cancelled_when
from lancefeed_server.serving import metrics
from lancefeed_server.serving.servicer import Servicer, failure
from lancefeed_server.serving.streams import Stream
from lancefeed_server.settings import Settings, Tls
from lancefeed_wire import data_port, frames, seconds
from lancefeed_wire.errors import TokenError

MAX_CONNECTIONS = 1024
IDLE_SECONDS = 10.0  # for a handshake and a whole request, or between requests
_STALL_SECONDS = 60.0  # for a client to take the next `_SEND_BYTES`
_SEND_BYTES = 4 << 20
_MAX_PARTS_PER_SEND = 1024
_POLL_SECONDS = 0.25

Bound = TypeVar("Bound")
log = logging.getLogger("lancefeed.worker")


def first_free(ports: list[int], bind: Callable[[int], Bound]) -> Bound | None:
    """Binds the first of these ports that is free. Only the last one's failure is an error."""
    for port in ports[:-1]:
        with suppress(OSError):
            return bind(port)
    return bind(ports[-1]) if ports else None


class DataPort:
    """Serves `Read` over HTTP/1.1.

    It listens wherever gRPC does: on all of a name's addresses, and on both kinds of "any".
    """

    def __init__(self, settings: Settings, servicer: Servicer, port: int) -> None:
        self.port = port
        self._listeners: list[_Listener] = []
        host = None if settings.host in ("0.0.0.0", "::") else settings.host
        found = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        for family, (address, _, *rest) in sorted({(entry[0], entry[4]) for entry in found}):
            try:
                listener = _Listener(settings, servicer, family, (address, self.port, *rest))
            except OSError as error:
                if self._listeners and error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                    continue  # the machine has no IPv6
                self.stop_accepting()
                raise OSError(f"cannot listen on port {self.port}: {error.strerror}") from None
            self._listeners.append(listener)
            self.port = listener.server_address[1]

    @property
    def reading(self) -> bool:
        return any(listener.reading for listener in self._listeners)

    def stop_accepting(self) -> None:
        for listener in self._listeners:
            listener.stop_accepting()


class _Listener(socketserver.ThreadingTCPServer):
    """Accepts the data port's connections.

    Its sockets block, so that a whole record batch leaves in one call without the GIL. The thread
    that accepts connections also ends those that are past their deadline.
    """

    daemon_threads = allow_reuse_address = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, settings: Settings, servicer: Servicer, family: int, address: Any) -> None:
        self.servicer, self.secret = servicer, settings.data_secret
        self.deadlines: dict[socket.socket, float] = {}
        self.reading: set[_Handler] = set()
        self.is_draining = False
        self._tls = settings.tls and _context(settings.tls)
        self._is_shared = settings.processes > 1
        self.address_family = family
        super().__init__(address, _Handler)
        threading.Thread(target=self.serve_forever, args=[_POLL_SECONDS], daemon=True).start()

    def stop_accepting(self) -> None:
        self.is_draining = True
        self.shutdown()
        self.socket.close()

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        if self._is_shared:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        super().server_bind()

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, peer = self.socket.accept()
        if self._tls:  # the handshake comes with the first read, on the connection's own thread
            connection = self._tls.wrap_socket(connection, True, do_handshake_on_connect=False)
        return connection, peer

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self.deadlines[request] = time.monotonic() + IDLE_SECONDS
        return len(self.deadlines) <= MAX_CONNECTIONS

    def close_request(self, request: Any) -> None:
        self.deadlines.pop(request, None)
        super().close_request(request)

    def service_actions(self) -> None:
        now = time.monotonic()
        for connection, deadline in list(self.deadlines.items()):
            if deadline < now:
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("the data port hung up on %s", client_address, exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: _Listener
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_HEAD(self) -> None:
        self._answer(HTTPStatus.OK, data_port.PROOF_HEADER, data_port.proof(self.server.secret))

    def do_POST(self) -> None:
        server, length = self.server, self.headers.get("content-length", "")
        secret = self.headers.get(data_port.SECRET_KEY, "")
        try:
            team = server.servicer.team_of(self.headers.get("authorization", ""))
        except TokenError:
            secret = ""
        if not hmac.compare_digest(secret.encode(), server.secret.encode()):
            metrics.ERRORS.labels("DataPort", "UNAUTHENTICATED").inc()
            self.send_error(HTTPStatus.FORBIDDEN)
        elif self.path != data_port.READ_PATH or server.is_draining:
            self.send_error(HTTPStatus.NOT_FOUND)
        elif not length.isdecimal() or int(length) > frames.MAX_REQUEST_BYTES:
            self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        else:
            request = self.rfile.read(int(length))
            self._allow(float("inf"))
            self._answer(HTTPStatus.OK, "transfer-encoding", "chunked")
            self._stream(request, team)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _answer(self, status: HTTPStatus, header: str, value: str) -> None:
        self.send_response_only(status)
        self.send_header(header, value)
        self.send_header(data_port.PROCESS_KEY, self.server.servicer.place)
        self.end_headers()

    def _stream(self, request: bytes, team: Caller) -> None:
        (host, port, *_), ending = self.client_address, {}
        peer = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        stream = Stream(peer, self._send_message, self._send_report)
        self.server.reading.add(self)
        try:
            with (
                selectors.DefaultSelector() as hung_up,  # a client says nothing meanwhile
                cancelled_when(lambda: bool(hung_up.select(0))),
                metrics.CALL_SECONDS.labels("Read").time(),
            ):
                hung_up.register(self.connection, selectors.EVENT_READ)
                self.server.servicer.read(request, team, stream)
        except Cancelled:
            raise
        except Exception as error:
            code, message = failure("Read", peer, error)
            ending = {"code": code.name, "error": message}
        finally:
            self.server.reading.discard(self)
        self._send_report(seconds.encode(stream.clock.seconds, **ending), b"0\r\n\r\n")
        self._allow(IDLE_SECONDS)

    def _send_report(self, text: str, then: bytes = b"") -> None:
        self._send([_chunk_head(len(text), 0) + text.encode() + b"\r\n" + then])

    def _send_message(self, parts: list[frames.Bytes]) -> None:
        size = sum(map(len, parts))
        start = frames.body_start(b"".join(frames.window(parts[:2], 0, 8)))
        self._send([_chunk_head(size, start), *parts, b"\r\n"])
        metrics.DATA_PORT_BYTES.inc(size)

    def _send(self, parts: list[frames.Bytes]) -> None:
        """Sends these bytes.

        A little at a time, since a slow link that moves is not a stalled one.
        """
        is_plain = type(self.connection) is socket.socket and hasattr(self.connection, "sendmsg")
        for start in range(0, len(parts), _MAX_PARTS_PER_SEND):
            some, done = parts[start : start + _MAX_PARTS_PER_SEND], 0
            size = sum(map(len, some))
            while done < size:
                self._allow(_STALL_SECONDS)
                is_whole = not done and size <= _SEND_BYTES
                due = some if is_whole else frames.window(some, done, _SEND_BYTES)
                try:
                    if is_plain:
                        done += self.connection.sendmsg(due)
                    else:
                        self.connection.sendall(joined := b"".join(due))
                        done += len(joined)
                except OSError:
                    raise Cancelled("the caller has gone") from None
        self._allow(float("inf"))

    def _allow(self, duration: float) -> None:
        self.server.deadlines[self.connection] = time.monotonic() + duration


def _chunk_head(size: int, body_start: int) -> bytes:
    return b"%x\r\n" % (data_port.FRAME.size + size) + data_port.FRAME.pack(size, body_start)


def _context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls.certificate, tls.key)
    if tls.client_ca:
        context.load_verify_locations(tls.client_ca)
        context.verify_mode = ssl.CERT_REQUIRED
    return context
