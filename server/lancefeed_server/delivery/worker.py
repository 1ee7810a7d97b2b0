"""The worker's three calls, with no network in sight. Its caches only ever make them faster."""

import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from lancefeed_core.order.cycles import Cycles
from lancefeed_core.order.order import Order
from lancefeed_core.planning.pieces import Pieces
from lancefeed_core.planning.stripe import Stripe
from lancefeed_core.query.clauses import Clauses, clauses_of
from lancefeed_core.query.sample import Sample
from lancefeed_server import machine
from lancefeed_server.cache.results import Results, declining
from lancefeed_server.cache.store import Store
from lancefeed_server.delivery.following import following
from lancefeed_server.delivery.origins import offsets, origins
from lancefeed_server.delivery.shared_reads import SharedReads
from lancefeed_server.delivery.statistics import statistics
from lancefeed_server.delivery.steps import Batches, Delivery
from lancefeed_server.delivery.view import View
from lancefeed_server.functions import running
from lancefeed_server.functions.turns import Slot, Turns
from lancefeed_server.request import callers, progress
from lancefeed_server.request.admission import Budget
from lancefeed_server.request.cancellation import check_cancelled
from lancefeed_server.request.timing import Clock, timed
from lancefeed_server.rows.functions import check_stored
from lancefeed_server.rows.lengths import longest_of
from lancefeed_server.rows.resources import Resources
from lancefeed_server.rows.rows import Rows
from lancefeed_server.rows.stored import StoredRelation
from lancefeed_server.settings import EMBEDDED_CACHE_MIB, EMBEDDED_MEMORY_MIB
from lancefeed_server.sql.scope import is_readable
from lancefeed_server.storage.catalog import Catalog
from lancefeed_server.storage.history import may_have_moved_rows
from lancefeed_server.storage.root import Anywhere, Root
from lancefeed_server.storage.snapshot import Snapshot
from lancefeed_wire.v1 import lancefeed_pb2 as pb

# A stream that nobody reads gives up its memory, and reads those rows again if they are wanted.
_STALL_IF_WANTED_SECONDS, _STALL_SECONDS = 3.0, 20.0
# It still holds the message that it was sending, so only a few streams have large ones.
_MAX_LARGE_STREAMS = 16


class Worker:
    def __init__(
        self,
        root: Root,
        memory_bytes: int = EMBEDDED_MEMORY_MIB << 20,
        cache_bytes: int = EMBEDDED_CACHE_MIB << 20,
        cores: int | None = None,
        store: Store | None = None,
        make_slot: Callable[[], Slot] = Slot,
    ) -> None:
        self.budget = Budget(memory_bytes)
        self.shared = SharedReads(self.budget)
        self.store = store
        self._large_streams = threading.Semaphore(_MAX_LARGE_STREAMS)
        self._may_share = not isinstance(root, Anywhere)  # an embedded worker has one host
        self.turns = Turns(cores or machine.cores(), make_slot)
        results = Results(self.budget, cache_bytes, store if store and store.is_shared else None)
        self.resources = Resources(
            self.budget,
            results,
            store,
            self.turns,
            root.allow_outside,
            lambda query: self.catalog.snapshot(query)[0],
        )
        self.catalog = Catalog(root, cache_bytes // 2, self.resources.forget)

    def list(self, request: pb.ListRequest) -> pb.ListResponse:
        return self.catalog.list(request.folder)

    def plan(self, request: pb.PlanRequest) -> pb.PlanResponse:
        query = callers.current().team.encode() + request.query.SerializeToString()
        if request.progress:
            return pb.PlanResponse(progress=progress.share_of(query))
        with progress.tracking(query), declining(request.may_decline):
            return self._plan(request)

    def _plan(self, request: pb.PlanRequest) -> pb.PlanResponse:
        clauses = clauses_of(request.query)
        snapshot, pin = self.catalog.snapshot(request.query)
        view = View(StoredRelation(self.resources, snapshot), clauses)
        view.relation.check_keys()
        rows, measures = view.rows, view.measures
        summary = rows.summary
        warnings, made = list(summary.warnings), summary.transformation
        warnings += measures.weights.warnings if measures.weights else ()
        longest = measures.classes.longest if measures.classes else 0
        if request.HasField("lengths_of"):
            warnings += check_stored("bucket_by", {request.lengths_of}, made.steps if made else ())
            lengths = view.lengths(request.lengths_of)
            longest = longest_of(lengths, self.resources.results) if request.longest else 0
        response = pb.PlanResponse(
            version=snapshot.dataset.version,
            snapshot=pin,
            identity=snapshot.identity,
            branch=snapshot.branch,
            schema=rows.columns.message,
            rows=rows.count,
            window_rows=rows.window_rows,
            shares_reads=self._may_share,
            has_disk_cache=bool(self.store and self.store.is_on_disk),
            row_bytes=self._row_bytes(rows) if request.measure else 0,
            row_seconds=summary.row_seconds,
            packed_items=summary.packed_items,
            unreadable=[name for name in snapshot.storage_schema.names if not is_readable(name)],
            transform_versions=[call.registered.version for call in (made.calls if made else ())],
            warnings=warnings,
            has_moved_rows=self._has_moved_rows(snapshot, clauses),
            drawn_rows=measures.counts.drawn_rows,
            classes=[each._asdict() for each in measures.counts.classes],
            refusal=view.refusal,
            longest=longest,
        )
        if request.HasField("rest_of"):
            if not (rest := following(view, request.rest_of, request.rest_epoch).table.rest):
                raise ValueError("the order has no sequel with legs")
            response.rest.rows, response.rest.classes[:] = rest.get().count, rest.get().classes
        if request.HasField("origins_of"):
            asked = request.origins_of
            view = following(view, asked.order, asked.epoch)
            order = view.order_of(Order.from_proto(rows.count, asked.order))
            response.origins = origins(view.rows, order, asked)
        if request.HasField("offsets_of"):
            order = view.order_of(Order.from_proto(rows.count, request.offsets_of.order))
            response.offsets = offsets(rows, order, request.offsets_of)
        if request.HasField("statistics"):
            response.statistics = statistics(view, request.statistics, self._row_bytes(rows))
        if request.explain:
            response.explanation, response.indexes[:] = rows.plan.explain()
        return response

    def read(self, request: pb.ReadRequest, clock: Clock | None = None) -> Batches:
        return timed(self._read(request), clock or Clock())

    def _read(self, request: pb.ReadRequest) -> Batches:
        with declining(request.may_decline):
            delivery = self.prepare(
                request.query, request.order, request.epoch, request.first_step, Stripe.of(request)
            )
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

    def prepare(
        self,
        query: pb.Query,
        message: pb.Order,
        epoch: int,
        step: int,
        stripe: Stripe | None = None,
        is_paged: bool = False,
    ) -> Delivery:
        """Prepares the delivery of the steps from that one on."""
        clauses = clauses_of(query)
        if not query.snapshot.partition("@")[0]:
            raise ValueError("a read must name the version and the snapshot that Plan gave")
        view = View(StoredRelation(self.resources, self.catalog.snapshot(query)[0]), clauses)
        view = following(view, message, epoch)
        if view.refusal:
            raise ValueError(view.refusal)
        rows, made = view.rows, view.rows.summary.transformation
        order = view.order_of(Order.from_proto(rows.count, message))
        if view.table.rest and step < order.end and Cycles(order).is_in_rest(step):
            view.table.rest.get()  # now, since it must not wait for memory under a lease
        pieces = Pieces(
            order,
            row_bytes=self._row_bytes(rows),
            columns=len(rows.columns.names),
            is_costly=bool(made and made.calls),
            may_share=self._may_share,
            is_paged=is_paged,
            stripe=stripe,
            row_seconds=rows.summary.row_seconds,
        )
        return Delivery(rows, pieces, running.needed_bytes(self.turns), self.shared)

    def _piece(self, delivery: Delivery, first: int, stop: int, epoch: int) -> Batches:
        """Reads one piece, once its memory is free.

        Each piece takes its own turn, so a long stream does not keep others waiting.
        """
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

    def _has_moved_rows(self, snapshot: Snapshot, clauses: Clauses) -> bool:
        if not any(isinstance(each, Sample) and each.goes_by_id for each in clauses):
            return False
        return self.resources.sampled(snapshot, "moved", lambda: may_have_moved_rows(snapshot))

    def _row_bytes(self, rows: Rows) -> int:
        """Returns the bytes in a row before a transform or after it, whichever is more."""
        steady, made = rows.steady, rows.summary.transformation
        read = self.resources.sampled(
            rows.plan.snapshot,
            ("leased size", steady.key),
            lambda: self.resources.row_bytes(steady),
        )
        return max(read, made.row_bytes if made else 0)
