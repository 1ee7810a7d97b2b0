"""One place to send calls: what it offers, and its gRPC form."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import grpc
import pyarrow as pa
from google.protobuf.message import Message
from grpc_health.v1 import health_pb2, health_pb2_grpc

from lancefeed._reader.channels import Channel, Forked
from lancefeed._reader.credentials import Credentials
from lancefeed._reader.data_port import FAILURES, DataPort, Refusal, place_in
from lancefeed._reader.stats import Trace
from lancefeed._reader.uri import Address
from lancefeed._reader.watchdog import Watched, watching
from lancefeed_core.contexts import contextmanager
from lancefeed_wire import frames, seconds
from lancefeed_wire.data_port import PROCESS_KEY
from lancefeed_wire.errors import error_of
from lancefeed_wire.v1 import lancefeed_pb2 as pb
from lancefeed_wire.v1 import lancefeed_pb2_grpc
from lancefeed_wire.v1 import tensorflow_rpc_pb2 as rpc

Result = TypeVar("Result")
Batches = Generator[pa.RecordBatch, None, None]
OnOpen = Callable[[Callable[[], Any]], None]  # is given the function that cancels a stream

has_others = ContextVar("has_others", default=False)  # whether this try has workers to fall back on
chosen_process = ContextVar("chosen_process", default=0)  # of its worker

_HEALTH_SECONDS = 2.0
_SILENT_SECONDS, _FROZEN_SECONDS = 4.0, 5.0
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


@dataclass
class Routing:
    """What there is to know of a read, for choosing its worker."""

    kind: int  # equal for reads whose rows cost about the same
    rows: int
    key: int | None = None  # all hosts ask one worker for a key
    turn: int = 0  # which of the others they ask, if that one is out
    is_stripe: bool = False
    lags: Callable[[int], bool] | None = None  # whoever chooses may set it: see `Pace.watcher`


class Endpoint(Protocol):
    def list(self, request: pb.ListRequest) -> pb.ListResponse: ...

    def plan(self, request: pb.PlanRequest) -> pb.PlanResponse: ...

    def read(
        self, request: pb.ReadRequest, schema: pa.Schema, on_open: OnOpen, trace: Trace
    ) -> Batches: ...


class Sole:
    """An endpoint that stands for all the workers."""

    healthy = 0  # so that a failure is followed by a pause
    size = processes = 1

    def call(
        self: Any,
        attempt: Callable[[Endpoint], Result],
        routing: Routing | None = None,
        declined: int = 0,
    ) -> Result:
        return attempt(self)


class RemoteEndpoint:
    def __init__(
        self, address: Address, named: Address, credentials: Credentials, port: DataPort
    ) -> None:
        """Sets up a gRPC connection to one worker.

        `address` is what the name in the URI, `named`, resolved to.
        """
        self.address, self._port = address, port
        self.process: tuple[int, int] | None = None  # which one it has last reached, of how many
        options = list({**_CHANNEL_OPTIONS, "grpc.default_authority": str(named)}.items())
        if credentials.tls is None:
            self._channel = Channel(partial(grpc.insecure_channel, str(address), options))
        else:
            options.append(("grpc.ssl_target_name_override", named.host))
            secure = grpc.ssl_channel_credentials(*credentials.tls)
            self._channel = Channel(partial(grpc.secure_channel, str(address), secure, options))
        self._credentials = credentials

    @property
    def _metadata(self) -> tuple[tuple[str, str], ...]:
        return tuple(self._credentials.headers.items())

    def list(self, request: pb.ListRequest) -> pb.ListResponse:
        return self._unary("List", request)

    def plan(self, request: pb.PlanRequest) -> pb.PlanResponse:
        request.may_decline = has_others.get()
        return self._unary("Plan", request)

    def read(
        self, request: pb.ReadRequest, schema: pa.Schema, on_open: OnOpen, trace: Trace
    ) -> Batches:
        """Reads by the data port if it can, and by gRPC for whatever that leaves."""
        given, trace.worker, request.may_decline = 0, str(self.address), has_others.get()
        if self._port.is_usable:
            is_cancelled = threading.Event()

            def on_port_open(hang_up: Callable[[], Any]) -> None:
                def cancel() -> None:
                    is_cancelled.set()
                    hang_up()

                on_open(cancel)

            try:
                with closing(
                    self._port.read(request, schema, on_port_open, trace, chosen_process.get())
                ) as batches:
                    for batch in batches:
                        given += len(batch)
                        yield batch
                return
            except Refusal as refusal:
                raise refusal.__cause__ or refusal from None
            except FAILURES:
                if is_cancelled.is_set():
                    raise ConnectionError("the read was cancelled") from None
                self._port.failed()
        with closing(self._read_by_grpc(request, schema, on_open, trace)) as batches:
            for batch in batches:
                if len(batch) > given:
                    yield batch.slice(given) if given else batch
                given = max(0, given - len(batch))

    def _read_by_grpc(
        self, request: pb.ReadRequest, schema: pa.Schema, on_open: OnOpen, trace: Trace
    ) -> Batches:
        trace.route, trace.fallback = "grpc", self._port.failure
        with self._channel.in_use() as channel, _calling(request, f"worker {self.address}: "):
            read = channel.unary_stream("/lancefeed.v1.Feed/Read", pb.ReadRequest.SerializeToString)
            call = read(request, metadata=self._metadata)
            try:
                on_open(call.cancel)
                with watching(Watched(self._is_answering, call.cancel, _SILENT_SECONDS)) as watched:
                    yield from frames.decode(_heard(call, watched), schema, trace.take_report)
                self._learn(call.trailing_metadata())
                trace.take_report(dict(call.trailing_metadata() or ()).get(seconds.KEY, ""))
            finally:
                call.cancel()

    def _unary(self, name: str, request: Message) -> Any:
        with self._channel.in_use() as channel, _calling(request):
            method = getattr(lancefeed_pb2_grpc.FeedStub(channel), name)
            call = method.future(request, metadata=self._metadata)
            try:
                with watching(Watched(self._is_answering, call.cancel, _SILENT_SECONDS)):
                    response = call.result()
                self._learn(call.trailing_metadata())
                return response
            finally:
                call.cancel()

    def find_process(self) -> bool:
        """Asks which of the worker's processes this connection has reached."""
        ping = rpc.CallRequest(method="lancefeed.v1.ping").SerializeToString()
        with suppress(grpc.RpcError, Forked), self._channel.in_use() as channel:
            method = channel.unary_unary("/tensorflow.rpc.RpcService/Call")
            _, call = method.with_call(ping, timeout=_HEALTH_SECONDS)
            self._learn_process(call.trailing_metadata())
        return self.process is not None

    def _learn(self, metadata: Any) -> None:
        self._port.learn(metadata)
        self._learn_process(metadata)

    def _learn_process(self, metadata: Any) -> None:
        self.process = place_in(dict(metadata or ()).get(PROCESS_KEY)) or self.process

    def _is_answering(self) -> bool:
        try:
            self._health(timeout=_FROZEN_SECONDS)
        except grpc.RpcError as error:
            return error.code() != grpc.StatusCode.DEADLINE_EXCEEDED
        except Forked:
            pass
        return True

    def is_serving(self, timeout: float = _HEALTH_SECONDS) -> bool:
        try:
            reply = self._health(timeout=timeout, wait_for_ready=True)
        except (grpc.RpcError, Forked):
            return False
        return reply.status == health_pb2.HealthCheckResponse.SERVING

    def _health(self, **options: Any) -> health_pb2.HealthCheckResponse:
        with self._channel.in_use() as channel:
            check = health_pb2_grpc.HealthStub(channel).Check
            return check(health_pb2.HealthCheckRequest(), **options)


def _heard(responses: Iterator[bytes], watched: Watched) -> Iterator[bytes]:
    for response in responses:
        watched.heard_at = time.monotonic()
        yield response


@contextmanager
def _calling(request: Message, prefix: str = "") -> Iterator[None]:
    # gRPC would answer with the code for "busy", which is retried for ever.
    if request.ByteSize() > frames.MAX_REQUEST_BYTES:
        raise ValueError(f"a request has at most {frames.MAX_REQUEST_BYTES >> 20} MiB of SQL")
    try:
        yield
    except grpc.RpcError as error:
        raise error_of(error.code(), prefix + (error.details() or error.code().name)) from None
