"""The worker's three calls, with no network in sight. Its caches only ever make them faster."""

import re
import threading
from contextlib import closing
from weakref import WeakKeyDictionary

from cachetools import LRUCache, cachedmethod

from lancefeed_core.order.order import Order
from lancefeed_core.pieces import Pieces
from lancefeed_server.cancellation import check_cancelled
from lancefeed_server.delivery import Batches, Delivery, Matches, measure_row_bytes
from lancefeed_server.query.clauses import resolve
from lancefeed_server.query.plan import Plan
from lancefeed_server.query.selection import Selection, filter_scan, matching
from lancefeed_server.serving.admission import Budget
from lancefeed_server.settings import DEFAULT_CACHE_MIB, DEFAULT_MEMORY_MIB
from lancefeed_server.storage.catalog import Catalog
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.root import Root
from lancefeed_server.storage.scan import SCANNER_BYTES
from lancefeed_server.storage.snapshot import Snapshot
from lancefeed_wire.v1 import lancefeed_pb2 as pb

FEATURES = ("first_epoch",)
_PLANS_BYTES = 64 << 20
_MAX_EXPLANATION_LINE = 2000
# A stream that nobody reads gives up its memory, and reads those rows again if they are wanted.
_STALL_IF_WANTED_SECONDS, _STALL_SECONDS = 3.0, 20.0


class Worker:
    def __init__(
        self,
        root: Root,
        memory_bytes: int = DEFAULT_MEMORY_MIB << 20,
        cache_bytes: int = DEFAULT_CACHE_MIB << 20,
    ) -> None:
        self.catalog = Catalog(root, cache_bytes // 2, self._forget)
        self.budget = Budget(memory_bytes)
        self.selections: LRUCache = LRUCache(cache_bytes, getsizeof=lambda entry: entry[1])
        self.evaluations = 0
        self._plans: LRUCache = LRUCache(_PLANS_BYTES, getsizeof=lambda plan: plan.nbytes)
        self._row_bytes: WeakKeyDictionary[Plan, int] = WeakKeyDictionary()
        self._computing = threading.Condition()  # callers with one key share one computation

    def list(self, request: pb.ListRequest) -> pb.ListResponse:
        return self.catalog.list(request.folder)

    def plan(self, request: pb.PlanRequest) -> pb.PlanResponse:
        snapshot, pin = self.catalog.snapshot(request.query)
        matches = self._matches(snapshot, request.query)
        response = pb.PlanResponse(
            version=snapshot.dataset.version,
            snapshot=pin,
            identity=snapshot.identity,
            branch=snapshot.branch,
            schema=matches.plan.schema_message,
            rows=matches.rows,
            window_rows=snapshot.window_rows,
            features=FEATURES,
            row_bytes=self._measure(matches) if request.measure else 0,
        )
        if request.explain:
            response.explanation, response.indexes[:] = _explain(matches.plan)
        return response

    def read(self, request: pb.ReadRequest) -> Batches:
        delivery = self.prepare(request.query, request.order)
        delivery.pieces.order.check_steps(request.first_step, request.stop_step)
        for first, stop in delivery.pieces.covering(request.first_step, request.stop_step):
            check_cancelled()
            yield from self._piece(delivery, first, stop, request.epoch)

    def prepare(self, query: pb.Query, order: pb.Order) -> Delivery:
        if not query.snapshot.partition("@")[0]:
            raise ValueError("a read must name the version and the snapshot that Plan gave")
        matches = self._matches(self.catalog.snapshot(query)[0], query)
        checked = Order.from_proto(matches.rows, order)
        columns = len(matches.plan.query.outputs)
        return Delivery(matches, Pieces(checked, self._measure(matches), columns))

    def _piece(self, delivery: Delivery, first: int, stop: int, epoch: int) -> Batches:
        """Each piece takes its own turn, so a long stream does not keep others waiting."""
        done = 0
        while True:
            with (
                self.budget.reserve(delivery.needed_bytes(stop - first)) as lease,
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

    def _matches(self, snapshot: Snapshot, query: pb.Query) -> Matches:
        plan = self._plan(snapshot, query)
        predicate = plan.query.filter
        return Matches(plan, self._select(plan.snapshot, predicate)[0] if predicate else None)

    def _forget(self, snapshot: Snapshot) -> None:
        with self._computing:
            for key in [key for key in self._plans if key[0] is snapshot]:
                del self._plans[key]

    @cachedmethod(
        lambda self: self._plans,
        key=lambda _, snapshot, query: (snapshot, *(c.SerializeToString() for c in query.clauses)),
        condition=lambda self: self._computing,
    )
    def _plan(self, snapshot: Snapshot, query: pb.Query) -> Plan:
        resolved = resolve(snapshot, list(query.clauses))
        return Plan.of(snapshot, resolved, self.catalog.root.allow_outside)

    @cachedmethod(
        lambda self: self.selections,
        key=lambda _, snapshot, predicate: (snapshot.identity, predicate),
        condition=lambda self: self._computing,
    )
    def _select(self, snapshot: Snapshot, predicate: str) -> tuple[Selection, int]:
        """The selection, and what it takes in the cache with its key."""
        with self.budget.reserve(snapshot.rows // 8 + 2 * SCANNER_BYTES):
            self.evaluations += 1
            selection = matching(snapshot, predicate)
        size = selection.nbytes + len(predicate) + 1024
        if size > self.selections.maxsize:
            raise ValueError(
                f"the rows that match this filter take {size >> 20} MiB to remember: the operator "
                "must raise --cache-mib"
            )
        return selection, size

    @cachedmethod(
        lambda self: self._row_bytes,
        key=lambda _, matches: matches.plan,
        condition=lambda self: self._computing,
    )
    def _measure(self, matches: Matches) -> int:
        with self.budget.reserve(SCANNER_BYTES):
            return measure_row_bytes(matches)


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
