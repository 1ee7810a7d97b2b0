"""The gRPC face of a worker: it checks tokens, translates, counts and logs."""

import hmac
import logging
import struct
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial
from typing import Any

import grpc
import pyarrow as pa
from google.protobuf.message import DecodeError

from lancefeed_core.contexts import contextmanager
from lancefeed_core.messages import quoted
from lancefeed_server.cancellation import Cancelled, cancelled_when
from lancefeed_server.delivery.worker import Worker
from lancefeed_server.serving import metrics
from lancefeed_server.serving.graph.pages import Pager
from lancefeed_server.timing import Seconds
from lancefeed_wire import frames, seconds
from lancefeed_wire.errors import BusyError, TokenError, status_of
from lancefeed_wire.v1 import lancefeed_pb2 as pb
from lancefeed_wire.v1 import tensorflow_rpc_pb2 as rpc

SERVICE = pb.DESCRIPTOR.services_by_name["Feed"].full_name
_CALL_THREADS = 256
_MAX_STREAMS = 1024
_WEIGH_SECONDS = 5.0
_MAX_MESSAGE_BYTES = 2000  # a status travels in metadata, which is limited
_STRING_DTYPE = rpc.StringTensor(dtype=7).SerializeToString()
_POSITION = struct.Struct("<5q")

log = logging.getLogger("lancefeed.worker")


class Servicer:
    """Handlers take and give bytes, so that large replies are framed without copies."""

    def __init__(self, worker: Worker, token: str | None) -> None:
        self._worker = worker
        self._pager = Pager(worker)
        self._token = token
        self.advertised: tuple[tuple[str, str], ...] = ()  # told to callers who have the token
        self._reporting = threading.Lock()
        self._reported_evaluations = self._reported_hit_bytes = 0
        self._weighed_at = 0.0
        self._streams = threading.Semaphore(_MAX_STREAMS)

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        """Each kind of call has threads of its own, so that none waits for another kind's."""
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        feed = {
            "List": unary(on_own_threads(self._list, _CALL_THREADS)),
            "Plan": unary(on_own_threads(self._plan, _CALL_THREADS)),
            "Read": stream(on_own_threads(self._read, 2 * _MAX_STREAMS)),
        }
        graph = {"Call": unary(on_own_threads(self._call, _MAX_STREAMS))}
        return [
            grpc.method_handlers_generic_handler(SERVICE, feed),
            grpc.method_handlers_generic_handler("tensorflow.rpc.RpcService", graph),
        ]

    def tidy(self) -> None:
        """Takes back the memory that nobody is using. Call it a few times a second."""
        self._worker.budget.take_back_overdue()
        self._pager.expire()
        if time.monotonic() - self._weighed_at > _WEIGH_SECONDS:
            self._worker.catalog.weigh()
            self._weighed_at = time.monotonic()
        self.report()

    def report(self) -> None:
        """Brings the metrics that describe the worker's state up to date."""
        worker = self._worker
        with self._reporting:
            for name, requests, size in worker.catalog.storage_traffic():
                if requests or size:
                    metrics.STORAGE_REQUESTS.labels(metrics.dataset_label(name)).inc(requests)
                    metrics.STORAGE_BYTES.labels(metrics.dataset_label(name)).inc(size)
            evaluations = worker.views.evaluations
            metrics.FILTER_EVALUATIONS.inc(evaluations - self._reported_evaluations)
            self._reported_evaluations = evaluations
            if worker.disk:
                hit_bytes = worker.disk.hit_bytes
                metrics.DISK_HIT_BYTES.inc(hit_bytes - self._reported_hit_bytes)
                self._reported_hit_bytes = hit_bytes
                metrics.DISK_BYTES.set(worker.disk.nbytes)
        metrics.RESERVED_BYTES.set(worker.budget.used_bytes)
        metrics.CACHE_BYTES.labels("selections").set(worker.views.results.currsize)
        metrics.CACHE_BYTES.labels("pages").set(self._pager.pieces.held.nbytes)
        metrics.CACHE_BYTES.labels("snapshots").set(worker.catalog.nbytes)
        metrics.CACHE_BYTES.labels("shared").set(worker.shared.held.nbytes)
        metrics.WAITING_CALLS.set(worker.budget.waiting)

    def _list(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        with self._serving("List", context):
            self._admit(context)
            return self._worker.list(pb.ListRequest.FromString(request)).SerializeToString()

    def _plan(self, serialized: bytes, context: grpc.ServicerContext) -> bytes:
        with self._serving("Plan", context):
            self._admit(context)
            started, request = time.monotonic(), pb.PlanRequest.FromString(serialized)
            plan = self._worker.plan(request)
            if request.progress:
                return plan.SerializeToString()
            log.info(
                "plan dataset=%s version=%d filters=%s rows=%d seconds=%.3f peer=%s",
                quoted(request.query.dataset),
                plan.version,
                quoted(" AND ".join(c.filter for c in request.query.clauses if c.filter)),
                plan.rows,
                time.monotonic() - started,
                context.peer(),
            )
            self.report()
            return plan.SerializeToString()

    def _read(self, serialized: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        with self._serving("Read", context):
            self._admit(context)
            spent: Seconds = {}
            with closing(self.stream(serialized, spent)) as messages:
                for message in messages:
                    yield from frames.responses(message)
            context.set_trailing_metadata((*self.advertised, (seconds.KEY, seconds.encode(spent))))

    def stream(
        self, serialized: bytes, spent: Seconds
    ) -> Generator[list[frames.Bytes], None, None]:
        """The IPC messages that answer a ReadRequest, by either port."""
        request = pb.ReadRequest.FromString(serialized)
        if request.compression not in pb.Compression.values():
            raise ValueError("this worker does not know that compression")
        label = cache(partial(metrics.dataset_label, request.query.dataset))

        def counted(batch: pa.RecordBatch) -> pa.RecordBatch:
            metrics.SENT_ROWS.labels(label()).inc(len(batch))
            return batch

        with self._open_stream(), closing(self._worker.read(request, spent)) as batches:
            for message in frames.Encoder(request.compression).messages(map(counted, batches)):
                metrics.SENT_BYTES.labels(label()).inc(sum(map(len, message)))
                yield message
        for cause, duration in spent.items():
            metrics.READ_SECONDS.labels(label(), cause).inc(max(0, duration))

    def check_authorization(self, header: str) -> None:
        scheme, _, token = header.partition(" ")
        self._check_token(token if scheme.lower() == "bearer" else "")

    def _call(self, serialized: bytes, context: grpc.ServicerContext) -> bytes:
        with self._serving("Fetch", context):
            call = rpc.CallRequest.FromString(serialized)
            if call.method == "lancefeed.v1.ping":
                return b""
            arguments = list(map(_string_value, call.arguments))
            sizes = list(map(len, arguments))
            if call.method != "lancefeed.v1.fetch" or sizes[1:] != [_POSITION.size]:
                raise ValueError("the call is not lancefeed.v1.fetch with its two arguments")
            request = pb.FetchRequest.FromString(arguments[0])
            self._check_token(request.token)
            position = _POSITION.unpack(arguments[1])
            if min(position) < 0:
                raise ValueError("an epoch, a step, a split or a page cannot be negative")
            page = self._pager.page(arguments[0], *position)
            reply = b"".join([*_string_result([page.header]), *_string_result(page.parts)])
            if page.parts:
                label = metrics.dataset_label(request.query.dataset)
                metrics.SENT_ROWS.labels(label).inc(page.rows)
                metrics.SENT_BYTES.labels(label).inc(len(reply))
            return reply

    @contextmanager
    def _open_stream(self) -> Iterator[None]:
        if not self._streams.acquire(blocking=False):
            raise BusyError("the worker is at capacity: retry after a pause")
        try:
            with metrics.OPEN_STREAMS.track_inprogress():
                yield
        finally:
            self._streams.release()

    def _admit(self, context: grpc.ServicerContext) -> None:
        self.check_authorization(dict(context.invocation_metadata()).get("authorization", ""))
        if self.advertised:
            context.set_trailing_metadata(self.advertised)

    def _check_token(self, given: str) -> None:
        if self._token and not hmac.compare_digest(given.encode(), self._token.encode()):
            raise TokenError(
                f"the worker's token is {'wrong' if given else 'missing'}: "
                "pass token=... or set LANCEFEED_TOKEN"
            )

    @contextmanager
    def _serving(self, method: str, context: grpc.ServicerContext) -> Iterator[None]:
        try:
            with (
                metrics.CALL_SECONDS.labels(method).time(),
                cancelled_when(lambda: not context.is_active()),
            ):
                yield
        except Cancelled:
            context.abort(grpc.StatusCode.CANCELLED, "")
        except DecodeError:
            _fail(method, context, ValueError("the request is not a valid protobuf message"))
        except Exception as error:
            _fail(method, context, error)


def on_own_threads(method: Callable, threads: int) -> Callable:
    handler: Any = partial(method)
    handler.experimental_thread_pool = ThreadPoolExecutor(threads)
    return handler


def _fail(method: str, context: grpc.ServicerContext, error: Exception) -> None:
    code = status_of(error)
    is_bug = code == grpc.StatusCode.INTERNAL
    metrics.ERRORS.labels(method, code.name).inc()
    log.log(
        logging.DEBUG if isinstance(error, BusyError) else logging.WARNING,
        "%s failed code=%s peer=%s error=%r cause=%r",
        method,
        code.name,
        context.peer(),
        str(error),
        str(error.__cause__ or "")[:_MAX_MESSAGE_BYTES],
        exc_info=error if is_bug else None,
    )
    message = "the worker failed unexpectedly: see its log" if is_bug else str(error)
    context.abort(code, message.encode()[:_MAX_MESSAGE_BYTES].decode(errors="ignore"))


def _string_value(tensor: rpc.StringTensor) -> bytes:
    if tensor.string_val:
        return tensor.string_val[0]
    return bytes(frames.cut_length_prefixed(tensor.tensor_content)[0])


def _string_result(parts: list[frames.Bytes]) -> list[frames.Bytes]:
    value = frames.length_delimited(rpc.StringTensor.STRING_VAL_FIELD_NUMBER, parts)
    return frames.length_delimited(rpc.CallResponse.RESULTS_FIELD_NUMBER, [_STRING_DTYPE, *value])
