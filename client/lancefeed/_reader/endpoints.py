"""One place to send calls: a gRPC connection, or the worker inside this process."""

import functools
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import grpc
import pyarrow as pa
from google.protobuf.message import Message
from grpc_health.v1 import health_pb2, health_pb2_grpc

from lancefeed._reader.uri import Address
from lancefeed_wire import frames
from lancefeed_wire.errors import error_of
from lancefeed_wire.v1 import lancefeed_pb2 as pb
from lancefeed_wire.v1 import lancefeed_pb2_grpc

Batches = Generator[pa.RecordBatch, None, None]
OnOpen = Callable[[Callable[[], Any]], None]  # is given the function that cancels a stream

_HEALTH_SECONDS = 2.0
_CHANNEL_OPTIONS = {
    "SingleThreadedUnaryStream": 1,
    "grpc.use_local_subchannel_pool": 1,  # or channels to one address would share a connection
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.max_receive_message_length": -1,
    # Calls have no deadline, since a plan or a read may be slow. Pings find a frozen worker.
    "grpc.keepalive_time_ms": 5000,
    "grpc.keepalive_timeout_ms": 5000,
    "grpc.http2.ping_timeout_ms": 5000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.min_reconnect_backoff_ms": 5000,  # gRPC uses this one as the time allowed to connect
    "grpc.http2.lookahead_bytes": 4 << 20,  # enough for a long link; more only piles up unread
}


class Endpoint(Protocol):
    def list(self, request: pb.ListRequest) -> pb.ListResponse: ...

    def plan(self, request: pb.PlanRequest) -> pb.PlanResponse: ...

    def read(self, request: pb.ReadRequest, schema: pa.Schema, on_open: OnOpen) -> Batches: ...


@dataclass(frozen=True)
class Credentials:
    token: str | None = field(repr=False)
    tls: tuple[bytes | None, ...] | None = field(repr=False)  # authorities, key, certificate


class RemoteEndpoint:
    def __init__(self, address: Address, named: Address, credentials: Credentials) -> None:
        """`address` is what the name in the URI, `named`, resolved to."""
        self.address = address
        options = list({**_CHANNEL_OPTIONS, "grpc.default_authority": str(named)}.items())
        if credentials.tls is None:
            self._channel = grpc.insecure_channel(str(address), options)
        else:
            options.append(("grpc.ssl_target_name_override", named.host))
            secure = grpc.ssl_channel_credentials(*credentials.tls)
            self._channel = grpc.secure_channel(str(address), secure, options)
        self._metadata = [("authorization", f"Bearer {credentials.token}")] * bool(
            credentials.token
        )
        self._stub = lancefeed_pb2_grpc.FeedStub(self._channel)
        self._read = self._channel.unary_stream(
            "/lancefeed.v1.Feed/Read", pb.ReadRequest.SerializeToString
        )

    def list(self, request: pb.ListRequest) -> pb.ListResponse:
        with _calling(request):
            return self._stub.List(request, metadata=self._metadata)

    def plan(self, request: pb.PlanRequest) -> pb.PlanResponse:
        with _calling(request):
            return self._stub.Plan(request, metadata=self._metadata)

    def read(self, request: pb.ReadRequest, schema: pa.Schema, on_open: OnOpen) -> Batches:
        with _calling(request, f"worker {self.address}: "):
            call = self._read(request, metadata=self._metadata)
            try:
                on_open(call.cancel)
                yield from frames.decode(call, schema)
            finally:
                call.cancel()

    def is_serving(self) -> bool:
        try:
            reply = health_pb2_grpc.HealthStub(self._channel).Check(
                health_pb2.HealthCheckRequest(), timeout=_HEALTH_SECONDS, wait_for_ready=True
            )
        except grpc.RpcError:
            return False
        return reply.status == health_pb2.HealthCheckResponse.SERVING


@contextmanager
def _calling(request: Message, prefix: str = "") -> Iterator[None]:
    # gRPC would answer with the code for "busy", which is retried for ever.
    if request.ByteSize() > frames.MAX_REQUEST_BYTES:
        raise ValueError(f"a request has at most {frames.MAX_REQUEST_BYTES >> 20} MiB of SQL")
    try:
        yield
    except grpc.RpcError as error:
        raise error_of(error.code(), prefix + (error.details() or error.code().name)) from None


class EmbeddedEndpoint:
    def __init__(self, storage_options: Mapping[str, str]) -> None:
        from lancefeed_server.storage.root import (
            Anywhere,
        )  # here, so that remote clients never load Lance
        from lancefeed_server.worker import Worker

        self._worker = Worker(Anywhere(storage_options))

    def list(self, request: pb.ListRequest) -> pb.ListResponse:
        with _telling_the_cause():
            return self._worker.list(request)

    def plan(self, request: pb.PlanRequest) -> pb.PlanResponse:
        with _telling_the_cause():
            return self._worker.plan(request)

    def read(self, request: pb.ReadRequest, schema: pa.Schema, on_open: OnOpen) -> Batches:
        with _telling_the_cause():
            yield from self._worker.read(request)


@functools.lru_cache(maxsize=8)
def embedded_endpoint(storage_options: frozenset[tuple[str, str]]) -> EmbeddedEndpoint:
    return EmbeddedEndpoint(dict(storage_options))


@contextmanager
def _telling_the_cause() -> Iterator[None]:
    """A worker logs what storage said. An embedded one has no log, and no secrets from its user."""
    from lancefeed_server.storage.lance_errors import plain_text

    try:
        yield
    except OSError as error:
        if error.__cause__ is None:
            raise
        raise type(error)(f"{error} ({plain_text(str(error.__cause__))})") from None
