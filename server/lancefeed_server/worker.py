"""The worker's three calls, with no network in sight. Its caches only ever make them faster."""

import re
import threading
from contextlib import closing
from dataclasses import replace

import joblib

from lancefeed_core.messages import quoted
from lancefeed_core.order.order import Order
from lancefeed_core.pieces import Pieces
from lancefeed_server import progress
from lancefeed_server.cancellation import check_cancelled
from lancefeed_server.delivery import Batches, Delivery, measure_row_bytes
from lancefeed_server.query.clauses import is_readable
from lancefeed_server.query.lengths import Lengths
from lancefeed_server.query.plan import Plan
from lancefeed_server.query.selection import filter_scan
from lancefeed_server.serving.admission import Budget
from lancefeed_server.settings import DEFAULT_CACHE_MIB, DEFAULT_MEMORY_MIB
from lancefeed_server.shared_reads import SharedReads
from lancefeed_server.storage.cache import DiskCache
from lancefeed_server.storage.catalog import Catalog
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.root import Anywhere, Root
from lancefeed_server.timing import Seconds, timed
from lancefeed_server.transforms.running import Cores
from lancefeed_server.views import View, Views
from lancefeed_wire.v1 import lancefeed_pb2 as pb

FEATURES = (
    "first_epoch",
    "transform",
    "sample",
    "pack",
    "mix",
    "bucket",
    "spread",
    "stripe",
    "copies",
)
_MAX_EXPLANATION_LINE = 2000
# A stream that nobody reads gives up its memory, and reads those rows again if they are wanted.
_STALL_IF_WANTED_SECONDS, _STALL_SECONDS = 3.0, 20.0
# It still holds the message that it was sending, so only a few streams have large ones.
_MAX_LARGE_STREAMS = 16


class Worker:
    def __init__(
        self,
        root: Root,
        memory_bytes: int = DEFAULT_MEMORY_MIB << 20,
        cache_bytes: int = DEFAULT_CACHE_MIB << 20,
        cores: int | None = None,
        disk: DiskCache | None = None,
    ) -> None:
        self.budget = Budget(memory_bytes)
        self.shared = SharedReads(self.budget)
        self.disk = disk
        self._large_streams = threading.Semaphore(_MAX_LARGE_STREAMS)
        self._may_share = not isinstance(root, Anywhere)  # an embedded worker has one host
        offered = {"shared_reads": self._may_share, "disk_cache": disk}
        self._features = [*FEATURES, *filter(offered.get, offered)]
        self.views = Views(self.budget, cache_bytes, root.allow_outside, disk)
        self.catalog = Catalog(root, cache_bytes // 2, self.views.forget)
        self._cores = Cores(cores or joblib.cpu_count())  # which heeds a container's limit

    def list(self, request: pb.ListRequest) -> pb.ListResponse:
        return self.catalog.list(request.folder)

    def plan(self, request: pb.PlanRequest) -> pb.PlanResponse:
        query = request.query.SerializeToString()
        if request.progress:
            return pb.PlanResponse(progress=progress.share_of(query))
        with progress.tracking(query):
            return self._plan(request)

    def _plan(self, request: pb.PlanRequest) -> pb.PlanResponse:
        snapshot, pin = self.catalog.snapshot(request.query)
        view = self.views.of(snapshot, request.query.clauses)
        if request.HasField("lengths_of"):
            self._lengths(view, request.query, request.lengths_of)
        calls = view.transformation.calls if view.transformation else []
        response = pb.PlanResponse(
            version=snapshot.dataset.version,
            snapshot=pin,
            identity=snapshot.identity,
            branch=snapshot.branch,
            schema=view.columns.message,
            rows=view.rows.count,
            window_rows=view.rows.window_rows,
            features=self._features,
            row_bytes=self._row_bytes(view, request.query) if request.measure else 0,
            unreadable=[name for name in snapshot.storage_schema.names if not is_readable(name)],
            transform_versions=[call.registered.version for call in calls],
        )
        if request.explain:
            response.explanation, response.indexes[:] = _explain(view.rows.plan)
        return response

    def read(self, request: pb.ReadRequest, seconds: Seconds | None = None) -> Batches:
        """It adds the time that it takes to `seconds`."""
        return timed(self._read(request), {} if seconds is None else seconds)

    def _read(self, request: pb.ReadRequest) -> Batches:
        delivery = self.prepare(request.query, request.order)
        delivery.pieces.order.check_steps(request.first_step, request.stop_step)
        is_large = self._large_streams.acquire(blocking=False)
        try:
            delivery = replace(delivery, has_small_messages=not is_large)
            for first, stop in delivery.pieces.covering(request.first_step, request.stop_step):
                check_cancelled()
                yield from self._piece(delivery, first, stop, request.epoch)
        finally:
            if is_large:
                self._large_streams.release()

    def prepare(self, query: pb.Query, order: pb.Order, is_paged: bool = False) -> Delivery:
        if not query.snapshot.partition("@")[0]:
            raise ValueError("a read must name the version and the snapshot that Plan gave")
        view = self.views.of(self.catalog.snapshot(query)[0], query.clauses)
        checked = Order.from_proto(view.rows.count, order)
        if checked.bucket:
            checked = replace(checked, lengths=self._lengths(view, query, checked.bucket.column))
        is_costly = any(clause.HasField("transform") for clause in query.clauses)
        pieces = Pieces(
            checked,
            self._row_bytes(view, query),
            len(view.columns.names),
            is_costly,
            self._may_share,
            is_paged,
        )
        clauses = (clause.SerializeToString() for clause in query.clauses)
        identity = view.rows.plan.snapshot.identity, *clauses
        return Delivery(view, pieces, self._cores, self.shared, identity)

    def _piece(self, delivery: Delivery, first: int, stop: int, epoch: int) -> Batches:
        """Each piece takes its own turn, so a long stream does not keep others waiting."""
        done = 0
        while True:
            is_read = delivery.read_for_all(first, epoch)
            with (
                self.budget.reserve(delivery.needed_bytes(stop - first, is_read)) as lease,
                closing(delivery.batches(first, stop, epoch, lease.size, done)) as batches,
            ):
                for batch in batches:
                    done += len(batch)
                    lease.offer(batches.close, _STALL_IF_WANTED_SECONDS, _STALL_SECONDS)
                    try:
                        yield batch
                    finally:
                        lease.withdraw()
            if not lease.was_taken_back:
                return

    def _lengths(self, view: View, query: pb.Query, column: str) -> Lengths:
        if view.transformation and column in view.transformation.made:
            raise ValueError(
                f"column {quoted(column)} is made on the worker, after the batches are chosen: "
                "bucket by a stored column, such as the text or its length"
            )
        return self.views.lengths(view.rows.plan.snapshot, query.clauses, column)

    def _row_bytes(self, view: View, query: pb.Query) -> int:
        """Before a transform or after it, whichever is more."""
        snapshot = view.rows.plan.snapshot
        read = self.views.small(
            snapshot, query.clauses, "size", lambda: measure_row_bytes(view.rows)
        )
        return max(read, view.transformation.row_bytes if view.transformation else 0)


def _explain(plan: Plan) -> tuple[str, list[str]]:
    """Lance's plans for finding the rows and for reading them, and the indexes that they use."""
    snapshot, predicate = plan.snapshot, plan.query.filter
    scans = {"read": {"columns": plan.query.projection, "blob_handling": "all_binary"}}
    if predicate:
        scans = {"find": filter_scan(snapshot, predicate), **scans}
    with reading(snapshot.label):
        text = "".join(
            f"{purpose}:\n{snapshot.dataset.scanner(**options).explain_plan()}"
            for purpose, options in scans.items()
        )
    indexes = sorted(set(re.findall(r"\]@(.+?)\(\w+\)", text)))
    text = re.sub(r"uri=.*?, (?=projection=)", "", text)
    return "\n".join(line[:_MAX_EXPLANATION_LINE] for line in text.splitlines()), indexes
