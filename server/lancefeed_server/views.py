"""From a snapshot and a query's clauses to its rows. Everything on the way is computed once."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache, cachedmethod

from lancefeed_core.columns.schemas import Columns
from lancefeed_core.messages import quoted
from lancefeed_server.query.clauses import MAX_CLAUSES, resolve
from lancefeed_server.query.plan import Plan
from lancefeed_server.query.rows import Matches, Rows
from lancefeed_server.query.selection import Selection, matching
from lancefeed_server.query.sql import names_in
from lancefeed_server.serving.admission import Budget
from lancefeed_server.storage.scan import SCANNER_BYTES
from lancefeed_server.storage.snapshot import Snapshot
from lancefeed_server.transforms.transformation import Transformation
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_PLANS_BYTES = 64 << 20
_ENTRY_BYTES = 16 << 10

Clauses = Sequence[pb.Clause]


@dataclass(frozen=True)
class View:
    rows: Rows
    transformation: Transformation | None = None

    @property
    def columns(self) -> Columns:
        return self.transformation.outputs if self.transformation else self.rows.columns


class Views:
    def __init__(self, budget: Budget, cache_bytes: int, allow_outside: bool) -> None:
        self.results: LRUCache = LRUCache(cache_bytes, getsizeof=lambda entry: entry[1])
        self.evaluations = 0
        self._budget, self._allow_outside = budget, allow_outside
        self._plans: LRUCache = LRUCache(_PLANS_BYTES, getsizeof=lambda entry: entry[1])
        self._computing = threading.Condition()  # callers with one key share one computation

    def of(self, snapshot: Snapshot, clauses: Clauses) -> View:
        if len(clauses) > MAX_CLAUSES:
            raise ValueError(f"a query has at most {MAX_CLAUSES} filters, selects and transforms")
        stored, later = _parted(clauses)
        rows = self._rows(snapshot, stored)
        if not later:
            return View(rows)
        transformation = self.small(
            snapshot,
            clauses,
            "transformation",
            lambda: _checked(Transformation.of(rows, later), clauses),
        )
        if transformation.inputs.names != rows.columns.names:
            rows = self._rows(snapshot, stored, transformation.inputs.names)
        return View(rows, transformation)

    def small(
        self, snapshot: Snapshot, clauses: Clauses, kind: str, make: Callable[[], Any]
    ) -> Any:
        """Keeps something that reading a few rows tells."""

        def sized() -> tuple[Any, int]:
            with self._budget.reserve(SCANNER_BYTES):
                return make(), _ENTRY_BYTES + sum(clause.ByteSize() for clause in clauses)

        return self._planned((snapshot, kind, *_key(clauses)), sized)[0]

    def forget(self, snapshot: Snapshot) -> None:
        with self._computing:
            for key in [key for key in self._plans if key[0] is snapshot]:
                del self._plans[key]

    def _rows(self, snapshot: Snapshot, clauses: Clauses, names: Sequence[str] = ()) -> Rows:
        """With `names`, only those of its columns."""
        return self._matches(snapshot, [*clauses, _select(names)] if names else clauses)

    def _matches(self, snapshot: Snapshot, clauses: Clauses) -> Matches:
        def plan() -> tuple[Plan, int]:
            made = Plan.of(snapshot, resolve(snapshot, list(clauses)), self._allow_outside)
            return made, made.nbytes

        found: Plan = self._planned((snapshot, "plan", *_key(clauses)), plan)[0]
        return Matches(found, self._selection(snapshot, found.query.filter))

    def _selection(self, snapshot: Snapshot, predicate: str | None) -> Selection | None:
        if not predicate:
            return None
        return self._large(
            snapshot, predicate, snapshot.rows // 8, lambda: matching(snapshot, predicate)
        )

    def _large(
        self, snapshot: Snapshot, key: Hashable, work_bytes: int, make: Callable[[], Any]
    ) -> Any:
        """Keeps something that takes a pass over the rows, and has `nbytes`."""

        def sized() -> tuple[Any, int]:
            with self._budget.reserve(work_bytes + 2 * SCANNER_BYTES):
                self.evaluations += 1
                result = make()
            size = result.nbytes + len(str(key)) + 1024
            if size > self.results.maxsize:
                raise ValueError(
                    f"the rows that this query chooses take {size >> 20} MiB to remember: the "
                    "operator must raise --cache-mib"
                )
            return result, size

        return self._result((snapshot.identity, key), sized)[0]

    @cachedmethod(
        lambda self: self._plans, lambda _, key, make: key, condition=lambda self: self._computing
    )
    def _planned(self, key: Hashable, make: Callable[[], tuple[Any, int]]) -> tuple[Any, int]:
        return make()

    @cachedmethod(
        lambda self: self.results, lambda _, key, make: key, condition=lambda self: self._computing
    )
    def _result(self, key: Hashable, make: Callable[[], tuple[Any, int]]) -> tuple[Any, int]:
        return make()


def _key(clauses: Clauses) -> tuple[bytes, ...]:
    return tuple(clause.SerializeToString() for clause in clauses)


def _select(names: Sequence[str]) -> pb.Clause:
    return pb.Clause(select={"columns": [{"name": name} for name in names]})


def _parted(clauses: Clauses) -> tuple[list[pb.Clause], list[pb.Clause]]:
    """Those that choose what to read, and those that work on what was read."""
    stored: list[pb.Clause] = []
    later: list[pb.Clause] = []
    for clause in clauses:
        kind = clause.WhichOneof("kind")
        if kind is None:
            raise ValueError("the query has a clause that this worker does not know")
        (later if kind == "transform" or (later and kind == "select") else stored).append(clause)
    return stored, later


def _checked(transformation: Transformation, clauses: Clauses) -> Transformation:
    """A filter sees stored values, so one after a transform must not seem to see its results."""
    first = next(i for i, clause in enumerate(clauses) if clause.HasField("transform"))
    made = {name.lower() for name in transformation.made}
    for clause in clauses[first:]:
        for name in names_in(clause.filter) & made if clause.filter else ():
            raise ValueError(
                f"a filter sees stored values, and column {quoted(name)} is made on the worker: "
                "put filter() before transform() or decode_image()"
            )
    return transformation
