"""The gRPC face of a worker: it checks tokens, translates, counts and logs."""

import logging
import struct
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import Any
from urllib.parse import unquote

import grpc
import pyarrow as pa
from google.protobuf.message import DecodeError

from lancefeed_core.contexts import contextmanager
from lancefeed_core.messages import quoted
from lancefeed_server.delivery.worker import Worker
from lancefeed_server.request.callers import Caller, working_for
from lancefeed_server.request.cancellation import Cancelled, cancelled_when, check_cancelled
from lancefeed_server.serving import metrics
from lancefeed_server.serving.access import Access
from lancefeed_server.serving.graph.pages import Pager
from lancefeed_server.serving.reporter import Reporter
from lancefeed_server.serving.streams import MAX_STREAMS, Reports, Stream
from lancefeed_wire import frames, seconds
from lancefeed_wire.buffers import release_spares
from lancefeed_wire.data_port import PROCESS_KEY
from lancefeed_wire.errors import BusyError, status_of
from lancefeed_wire.tokens import MAX_JOB_CHARACTERS
from lancefeed_wire.v1 import lancefeed_pb2 as pb
from lancefeed_wire.v1 import tensorflow_rpc_pb2 as rpc

SERVICE = pb.DESCRIPTOR.services_by_name["Feed"].full_name
_CALL_THREADS = 256
_WEIGH_SECONDS = 5.0
_MAX_MESSAGE_BYTES = 2000  # a status travels in metadata, which is limited
_MAX_TRACE_CHARACTERS = 16_000
_STRING_DTYPE = rpc.StringTensor(dtype=7).SerializeToString()
_POSITION = struct.Struct("<5q")

log = logging.getLogger("lancefeed.worker")


class Servicer:
    """Handlers take and give bytes, so that large replies are framed without copies."""

    def __init__(self, worker: Worker, access: Access, index: int = 0, processes: int = 1) -> None:
        self._worker = worker
        self._pager = Pager(worker)
        self._access = access
        self.place = f"{index}/{processes}"  # among the worker's processes
        # This is told to callers who have the token.
        self.advertised: tuple[tuple[str, str], ...] = ((PROCESS_KEY, self.place),)
        self._reporter = Reporter(worker, self._pager, is_first=not index)
        self._reports = Reports()
        self._weighed_at = 0.0
        self._streams = threading.Semaphore(MAX_STREAMS)

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        """Returns the gRPC handlers of the service.

        Each kind of call has threads of its own, so that none waits for another kind's.
        """
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        read: Any = on_own_threads(self._read, 2 * MAX_STREAMS)
        read.experimental_non_blocking = True  # it is given a function that sends, for any thread
        feed = {
            "List": unary(on_own_threads(self._list, _CALL_THREADS)),
            "Plan": unary(on_own_threads(self._plan, _CALL_THREADS)),
            "Read": stream(read),
        }
        graph = {"Call": unary(on_own_threads(self._call, MAX_STREAMS))}
        return [
            grpc.method_handlers_generic_handler(SERVICE, feed),
            grpc.method_handlers_generic_handler("tensorflow.rpc.RpcService", graph),
        ]

    def tidy(self) -> None:
        """Takes back the memory that nobody is using. Call it a few times a second."""
        self._worker.budget.take_back_overdue()
        self._worker.turns.close_spare_slots()
        self._pager.expire()
        release_spares()  # pages that are freed must not stay outside the budget
        self._access.refresh()
        if store := self._worker.store:
            store.tidy()
        if time.monotonic() - self._weighed_at > _WEIGH_SECONDS:
            self._reporter.weigh()
            metrics.forget_idle_jobs()
            self._weighed_at = time.monotonic()
        self._reporter.report()

    def _list(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        with self._serving("List", context), working_for(self._admit(context)):
            return self._worker.list(pb.ListRequest.FromString(request)).SerializeToString()

    def _plan(self, serialized: bytes, context: grpc.ServicerContext) -> bytes:
        with self._serving("Plan", context):
            team, started = self._admit(context), time.monotonic()
            request = pb.PlanRequest.FromString(serialized)
            with _working_on(request.query, team, context.peer()) as caller:
                plan = self._worker.plan(request)
            if request.progress:
                return plan.SerializeToString()
            log.info(
                "plan dataset=%s version=%d filters=%s rows=%d seconds=%.3f peer=%s %s",
                quoted(request.query.dataset),
                plan.version,
                quoted(" AND ".join(c.filter for c in request.query.clauses if c.filter)),
                plan.rows,
                time.monotonic() - started,
                context.peer(),
                _whose(caller),
            )
            for name in _datasets_in(request.query):
                self._reporter.note_use(name)
            self._reporter.report()
            return plan.SerializeToString()

    def _read(
        self, serialized: bytes, context: grpc.ServicerContext, send: Callable[[bytes | None], None]
    ) -> None:
        def send_message(parts: list[frames.Bytes]) -> None:
            for response in frames.responses(parts):
                send(response)
                check_cancelled()

        def send_report(text: str) -> None:
            send(pb.ReadResponse(report=text).SerializeToString())

        with self._serving("Read", context):
            stream = Stream(context.peer(), send_message, send_report)
            self.read(serialized, self._admit(context), stream)
            spent = seconds.KEY, seconds.encode(stream.clock.seconds)
            context.set_trailing_metadata((*self.advertised, spent))
        send(None)

    def read(self, serialized: bytes, team: Caller, stream: Stream) -> None:
        """Answers a ReadRequest, by either port."""
        request = pb.ReadRequest.FromString(serialized)
        if request.compression not in pb.Compression.values():
            raise ValueError("this worker does not know that compression")
        with self._open(stream, request), _working_on(request.query, team, stream.peer) as caller:
            label = cache(partial(metrics.dataset_label, request.query.dataset))

            def counted(batch: pa.RecordBatch) -> pa.RecordBatch:
                metrics.of_job(metrics.SENT_ROWS, caller, label()).inc(len(batch))
                return batch

            with (
                self._reporter.timing(caller, request, stream.clock),
                closing(self._worker.read(request, stream.clock)) as batches,
            ):
                for message in frames.Encoder(request.compression).messages(map(counted, batches)):
                    metrics.of_job(metrics.SENT_BYTES, caller, label()).inc(sum(map(len, message)))
                    with stream.sending:
                        while request.reports and stream.is_report_due:
                            stream.report()
                        stream.send_message(message)

    def team_of(self, authorization: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        return self._access.caller(token if scheme.lower() == "bearer" else "")

    def _call(self, serialized: bytes, context: grpc.ServicerContext) -> bytes:
        with self._serving("Fetch", context):
            call = rpc.CallRequest.FromString(serialized)
            if call.method == "lancefeed.v1.ping":
                context.set_trailing_metadata(((PROCESS_KEY, self.place),))
                return b""
            arguments = list(map(_string_value, call.arguments))
            sizes = list(map(len, arguments))
            if call.method != "lancefeed.v1.fetch" or sizes[1:] != [_POSITION.size]:
                raise ValueError("the call is not lancefeed.v1.fetch with its two arguments")
            request = pb.FetchRequest.FromString(arguments[0])
            team, position = self._access.caller(request.token), _POSITION.unpack(arguments[1])
            if min(position) < 0:
                raise ValueError("an epoch, a step, a split or a page cannot be negative")
            with _working_on(request.query, team, context.peer()) as caller:
                for name in _datasets_in(request.query):  # Their pages may be held.
                    self._worker.catalog.check_name(name)
                page = self._pager.page(arguments[0], *position)
            self._reporter.note_use(request.query.dataset)
            reply = b"".join([*_string_result([page.header]), *_string_result(page.parts)])
            if page.parts:
                label = metrics.dataset_label(request.query.dataset)
                metrics.of_job(metrics.SENT_ROWS, caller, label).inc(page.rows)
                metrics.of_job(metrics.SENT_BYTES, caller, label).inc(len(reply))
            return reply

    @contextmanager
    def _open(self, stream: Stream, request: pb.ReadRequest) -> Iterator[None]:
        if not self._streams.acquire(blocking=False):
            raise BusyError("the worker is at capacity: retry after a pause")
        if request.reports:
            self._reports.streams.add(stream)
        try:
            with metrics.OPEN_STREAMS.track_inprogress():
                yield
        finally:
            self._reports.streams.discard(stream)
            with stream.sending:  # no report may follow the stream's end
                self._streams.release()

    def _admit(self, context: grpc.ServicerContext) -> Caller:
        team = self.team_of(dict(context.invocation_metadata()).get("authorization", ""))
        context.set_trailing_metadata(self.advertised)
        return team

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
        except Exception as error:
            context.abort(*failure(method, context.peer(), error))


@contextmanager
def _working_on(query: pb.Query, team: Caller, peer: str) -> Iterator[Caller]:
    address = unquote(peer).removeprefix("ipv4:").removeprefix("ipv6:").rpartition(":")[0]
    caller = replace(team, job=query.job[:MAX_JOB_CHARACTERS] or address)
    try:
        with working_for(caller):
            yield caller
    except Exception as error:
        error.caller = caller  # type: ignore[attr-defined]
        raise


def _datasets_in(query: pb.Query) -> list[str]:
    joined = (clause.join.other for clause in query.clauses if clause.HasField("join"))
    return [query.dataset, *(name for other in joined for name in _datasets_in(other))]


def _whose(caller: Caller) -> str:
    return f"team={quoted(caller.team)} job={quoted(caller.job)}"


def on_own_threads(method: Callable, threads: int) -> Callable:
    handler: Any = partial(method)
    handler.experimental_thread_pool = ThreadPoolExecutor(threads)
    return handler


def failure(method: str, peer: str, error: Exception) -> tuple[grpc.StatusCode, str]:
    """Counts and logs it, and gives what the client is to be told."""
    if isinstance(error, DecodeError):
        error = ValueError("the request is not a valid protobuf message")
    code = status_of(error)
    is_bug = code == grpc.StatusCode.INTERNAL
    metrics.ERRORS.labels(method, code.name).inc()
    cause = str(error.__cause__ or "")
    has_trace = cause.startswith("Traceback")  # of a function, in its own process
    log.log(
        logging.DEBUG if isinstance(error, BusyError) else logging.WARNING,
        "%s failed code=%s peer=%s %s error=%r%s",
        method,
        code.name,
        peer,
        _whose(getattr(error, "caller", Caller())),
        str(error).partition("\n")[0] if has_trace else str(error),
        _indented(cause) if has_trace else f" cause={cause[-_MAX_MESSAGE_BYTES:]!r}",
        exc_info=error if is_bug else None,
    )
    message = "the worker failed unexpectedly: see its log" if is_bug else str(error)
    return code, message.encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")


def _indented(trace: str) -> str:
    """Indents and escapes a traceback.

    It may quote a cell, which must not pass for a line of the log.
    """
    lines = trace[-_MAX_TRACE_CHARACTERS:].splitlines()
    return "".join(f"\n    {line if line.isprintable() else repr(line)}" for line in lines)


def _string_value(tensor: rpc.StringTensor) -> bytes:
    if tensor.string_val:
        return tensor.string_val[0]
    return bytes(frames.cut_length_prefixed(tensor.tensor_content)[0])


def _string_result(parts: list[frames.Bytes]) -> list[frames.Bytes]:
    value = frames.length_delimited(rpc.StringTensor.STRING_VAL_FIELD_NUMBER, parts)
    return frames.length_delimited(rpc.CallResponse.RESULTS_FIELD_NUMBER, [_STRING_DTYPE, *value])
