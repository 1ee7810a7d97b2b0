"""The worker's three calls, with no network in sight. Its caches only ever make them faster."""

import re
import threading
from collections.abc import Generator
from dataclasses import dataclass

import pyarrow as pa
from cachetools import LRUCache, cachedmethod

from lancefeed_core.order.order import Order
from lancefeed_core.pieces import Pieces
from lancefeed_server.delivery import Matches, deliver, measure_row_bytes
from lancefeed_server.query.clauses import resolve
from lancefeed_server.query.plan import Plan
from lancefeed_server.query.selection import Selection, filter_scan, matching
from lancefeed_server.serving.admission import Budget
from lancefeed_server.settings import DEFAULT_CACHE_MIB, DEFAULT_MEMORY_MIB
from lancefeed_server.storage.catalog import MAX_OPEN_SNAPSHOTS, Catalog
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.root import Root
from lancefeed_server.storage.snapshot import Snapshot
from lancefeed_wire.v1 import lancefeed_pb2 as pb

Batches = Generator[pa.RecordBatch, None, None]

FEATURES = ("first_epoch",)
_MAX_PLANS = 4 * MAX_OPEN_SNAPSHOTS
_SCANNER_BYTES = 32 << 20  # what Lance buffers for one scan
_MAX_EXPLANATION_LINE = 2000


@dataclass(frozen=True)
class Reading:
    """A query and an order, ready to give any of its steps."""

    matches: Matches
    pieces: Pieces


class Worker:
    def __init__(
        self,
        root: Root,
        memory_bytes: int = DEFAULT_MEMORY_MIB << 20,
        cache_bytes: int = DEFAULT_CACHE_MIB << 20,
    ) -> None:
        self.catalog = Catalog(root)
        self.budget = Budget(memory_bytes)
        self.selections: LRUCache = LRUCache(cache_bytes, getsizeof=lambda entry: entry[1])
        self.evaluations = 0
        self._plans: LRUCache = LRUCache(_MAX_PLANS)
        self._row_bytes: LRUCache = LRUCache(_MAX_PLANS)
        self._computing = threading.Condition()  # callers with one key share one computation

    def list(self, request: pb.ListRequest) -> pb.ListResponse:
        return self.catalog.list(request.folder)

    def plan(self, request: pb.PlanRequest) -> pb.PlanResponse:
        matches = self._matches(request.query)
        snapshot = matches.plan.snapshot
        response = pb.PlanResponse(
            version=snapshot.dataset.version,
            snapshot=snapshot.id,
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
        prepared = self.prepare(request.query, request.order)
        return self.steps(prepared, request.first_step, request.stop_step, request.epoch)

    def prepare(self, query: pb.Query, order: pb.Order) -> Reading:
        if not query.snapshot:
            raise ValueError("a read must name the version and the snapshot that Plan gave")
        matches = self._matches(query)
        checked = Order.from_proto(matches.rows, order)
        columns = len(matches.plan.query.outputs)
        return Reading(matches, Pieces(checked, self._measure(matches), columns))

    def steps(self, source: Reading, first: int, stop: int, epoch: int) -> Batches:
        pieces = source.pieces
        pieces.order.check_steps(first, stop)
        if first == stop:
            return
        start, end = pieces.around(first)
        # Arranging a piece holds it twice for a moment.
        held = 2 * pieces.held_bytes(min(stop - first, end - start))
        with self.budget.reserve(held + _SCANNER_BYTES):
            yield from deliver(source.matches, pieces, first, stop, epoch)

    def _matches(self, query: pb.Query) -> Matches:
        plan = self._plan(self.catalog.snapshot(query), query)
        predicate = plan.query.filter
        return Matches(plan, self._select(plan.snapshot, predicate)[0] if predicate else None)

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
        key=lambda _, snapshot, predicate: (snapshot.id, predicate),
        condition=lambda self: self._computing,
    )
    def _select(self, snapshot: Snapshot, predicate: str) -> tuple[Selection, int]:
        """The selection, and what it takes in the cache with its key."""
        with self.budget.reserve(snapshot.rows // 8 + 2 * _SCANNER_BYTES):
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
