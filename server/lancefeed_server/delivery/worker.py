"""The worker's three calls, with no network in sight. Its caches only ever make them faster."""

import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import joblib

from lancefeed_core.order.order import Order
from lancefeed_core.planning.pieces import Pieces
from lancefeed_core.planning.stripe import without_stripe
from lancefeed_core.query import clauses as all_clauses
from lancefeed_core.query.clauses import Clauses
from lancefeed_server import callers, progress
from lancefeed_server.cancellation import check_cancelled
from lancefeed_server.delivery.admission import Budget
from lancefeed_server.delivery.origins import origins
from lancefeed_server.delivery.results import declining
from lancefeed_server.delivery.shared_reads import SharedReads
from lancefeed_server.delivery.steps import Batches, Delivery, measure_row_bytes
from lancefeed_server.delivery.views import View, Views, check_stored
from lancefeed_server.settings import DEFAULT_CACHE_MIB, DEFAULT_MEMORY_MIB
from lancefeed_server.sql.scope import is_readable
from lancefeed_server.storage.cache import DiskCache
from lancefeed_server.storage.catalog import Catalog
from lancefeed_server.storage.root import Anywhere, Root
from lancefeed_server.timing import Clock, timed
from lancefeed_server.transforms import running
from lancefeed_server.transforms.turns import Seat, Turns
from lancefeed_wire.v1 import lancefeed_pb2 as pb

FEATURES = (
    *all_clauses.FEATURES,
    "first_epoch",
    "mix",
    "bucket",
    "spread",
    "stripe",
    "copies",
    "jobs",
    "schedule",
    "rebatch",
    "origins",
    "media",
)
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
        make_seat: Callable[[], Seat] = Seat,
    ) -> None:
        self.budget = Budget(memory_bytes)
        self.shared = SharedReads(self.budget)
        self.disk = disk
        self._large_streams = threading.Semaphore(_MAX_LARGE_STREAMS)
        self._may_share = not isinstance(root, Anywhere)  # an embedded worker has one host
        offered = {"shared_reads": self._may_share, "disk_cache": disk}
        self._features = [*FEATURES, *filter(offered.get, offered)]
        self.turns = Turns(cores or joblib.cpu_count(), make_seat)  # it heeds a container's limit
        self.views = Views(self.budget, cache_bytes, root.allow_outside, disk, self.turns)
        self.catalog = Catalog(root, cache_bytes // 2, self.views.forget)

    def list(self, request: pb.ListRequest) -> pb.ListResponse:
        return self.catalog.list(request.folder)

    def plan(self, request: pb.PlanRequest) -> pb.PlanResponse:
        query = callers.current().team.encode() + request.query.SerializeToString()
        if request.progress:
            return pb.PlanResponse(progress=progress.share_of(query))
        with progress.tracking(query), declining(request.may_decline):
            return self._plan(request)

    def _plan(self, request: pb.PlanRequest) -> pb.PlanResponse:
        snapshot, pin = self.catalog.snapshot(request.query)
        clauses = all_clauses.from_proto(request.query.clauses)
        view = self.views.of(snapshot, clauses)
        warnings = list(view.warnings)
        if request.HasField("lengths_of"):
            warnings += check_stored("bucket_by", {request.lengths_of}, view.steps)
            self.views.lengths(snapshot, clauses, request.lengths_of)
        calls = view.transformation.calls if view.transformation else []
        response = pb.PlanResponse(
            version=snapshot.dataset.version,
            snapshot=pin,
            identity=snapshot.identity,
            branch=snapshot.branch,
            schema=view.rows.columns.message,
            rows=view.rows.count,
            window_rows=view.rows.window_rows,
            features=self._features,
            row_bytes=self._row_bytes(view, clauses) if request.measure else 0,
            row_seconds=view.row_seconds,
            packed_items=view.packed_items,
            unreadable=[name for name in snapshot.storage_schema.names if not is_readable(name)],
            transform_versions=[call.registered.version for call in calls],
            warnings=warnings,
        )
        if request.HasField("origins_of"):
            order = self._order(view, clauses, request.origins_of.order)
            response.origins = origins(view.rows, order, request.origins_of)
        if request.explain:
            response.explanation, response.indexes[:] = view.rows.plan.explain()
        return response

    def read(self, request: pb.ReadRequest, clock: Clock | None = None) -> Batches:
        return timed(self._read(request), clock or Clock())

    def _read(self, request: pb.ReadRequest) -> Batches:
        with declining(request.may_decline):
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
        snapshot, clauses = self.catalog.snapshot(query)[0], all_clauses.from_proto(query.clauses)
        view, (order, stripe) = self.views.of(snapshot, clauses), without_stripe(order)
        checked = self._order(view, clauses, order)
        is_costly = bool(view.transformation and view.transformation.calls)
        sizes = self._row_bytes(view, clauses), len(view.rows.columns.names)
        pieces = Pieces(
            checked, *sizes, is_costly, self._may_share, is_paged, stripe, view.row_seconds
        )
        identity = snapshot.identity, clauses
        return Delivery(view, pieces, running.needed_bytes(self.turns), self.shared, identity)

    def _order(self, view: View, clauses: Clauses, message: pb.Order) -> Order:
        order = Order.from_proto(view.rows.count, message)
        if (column := order.measured_column) is None:
            return order
        return replace(order, lengths=self.views.lengths(view.rows.plan.snapshot, clauses, column))

    def _piece(self, delivery: Delivery, first: int, stop: int, epoch: int) -> Batches:
        """Each piece takes its own turn, so a long stream does not keep others waiting."""
        done = 0
        while True:
            size = delivery.needed_bytes(stop - first, delivery.read_for_all(first, epoch))
            with (
                self.budget.reserve(size, delivery.pieces.is_costly) as lease,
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

    def _row_bytes(self, view: View, clauses: Clauses) -> int:
        """Before a transform or after it, whichever is more."""
        snapshot = view.rows.plan.snapshot
        read = self.views.small(
            snapshot, clauses, "size", lambda: measure_row_bytes(view.rows.steady)
        )
        return max(read, view.transformation.row_bytes if view.transformation else 0)
