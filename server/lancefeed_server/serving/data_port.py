"""The data port. It has no errors to report: it hangs up, and the client asks over gRPC."""

import hmac
import logging
import selectors
import socket
import socketserver
import ssl
import threading
import time
from contextlib import closing, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from lancefeed_server.cancellation import cancelled_when
from lancefeed_server.serving import metrics
from lancefeed_server.serving.servicer import Servicer
from lancefeed_server.settings import Settings, Tls
from lancefeed_server.timing import Seconds
from lancefeed_wire import data_port, frames, seconds
from lancefeed_wire.errors import TokenError

MAX_CONNECTIONS = 1024
IDLE_SECONDS = 10.0  # for a handshake and a whole request, or between requests
_STALL_SECONDS = 60.0  # for a client to take one record batch
_MAX_PARTS_PER_SEND = 1024
_POLL_SECONDS = 0.25

log = logging.getLogger("lancefeed.worker")


class DataPort(socketserver.ThreadingTCPServer):
    """Its sockets block, so that a whole record batch leaves in one call without the GIL. The
    thread that accepts connections also ends those that are past their deadline."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, settings: Settings, servicer: Servicer) -> None:
        self.servicer, self.secret = servicer, settings.data_secret
        self.deadlines: dict[socket.socket, float] = {}
        self.reading: set[socket.socket] = set()
        self.is_draining = False
        self._tls = settings.tls and _context(settings.tls)
        self._is_shared = settings.processes > 1
        self.address_family, *_, address = socket.getaddrinfo(settings.host, settings.data_port)[0]
        try:
            super().__init__(address, _Handler)  # type: ignore[arg-type]
        except OSError as error:
            raise OSError(f"cannot listen on port {settings.data_port}: {error.strerror}") from None
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=[_POLL_SECONDS], daemon=True).start()

    def stop_accepting(self) -> None:
        self.is_draining = True
        self.shutdown()
        self.socket.close()

    def server_bind(self) -> None:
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
    server: DataPort
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_HEAD(self) -> None:
        self._answer(HTTPStatus.OK, data_port.PROOF_HEADER, data_port.proof(self.server.secret))

    def do_POST(self) -> None:
        server, length = self.server, self.headers.get("content-length", "")
        secret = self.headers.get(data_port.SECRET_KEY, "")
        try:
            server.servicer.check_authorization(self.headers.get("authorization", ""))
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
            server.reading.add(self.connection)
            try:
                self._stream(request)
            finally:
                server.reading.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _answer(self, status: HTTPStatus, header: str, value: str) -> None:
        self.send_response_only(status)
        self.send_header(header, value)
        self.end_headers()

    def _stream(self, request: bytes) -> None:
        self._allow(float("inf"))
        self._answer(HTTPStatus.OK, "transfer-encoding", "chunked")
        spent: Seconds = {}
        with (
            selectors.DefaultSelector() as hung_up,  # a client says nothing while it is answered
            cancelled_when(lambda: bool(hung_up.select(0))),
            metrics.CALL_SECONDS.labels("Read").time(),
            closing(self.server.servicer.stream(request, spent)) as messages,
        ):
            hung_up.register(self.connection, selectors.EVENT_READ)
            for parts in messages:
                size = sum(map(len, parts))
                start = frames.body_start(b"".join(frames.window(parts[:2], 0, 8)))
                self._send([_chunk_head(size, start), *parts, b"\r\n"])
                metrics.DATA_PORT_BYTES.inc(size)
        report = seconds.encode(spent).encode()
        self._send([_chunk_head(len(report), 0) + report + b"\r\n0\r\n\r\n"])
        self._allow(IDLE_SECONDS)

    def _send(self, parts: list[frames.Bytes]) -> None:
        self._allow(_STALL_SECONDS)
        if isinstance(self.connection, ssl.SSLSocket) or not hasattr(self.connection, "sendmsg"):
            self.connection.sendall(b"".join(parts))
        else:
            for start in range(0, len(parts), _MAX_PARTS_PER_SEND):
                some = parts[start : start + _MAX_PARTS_PER_SEND]
                size = sum(map(len, some))
                while (sent := self.connection.sendmsg(some)) < size:
                    some, size = frames.window(some, sent, size), size - sent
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
