"""From a snapshot and a query's clauses to its rows. Everything on the way is computed once."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache, cachedmethod

from lancefeed_core.columns.schemas import Columns
from lancefeed_core.messages import quoted
from lancefeed_server.query.cached import CachedMatches
from lancefeed_server.query.clauses import MAX_CLAUSES, Output, Query, Sample, resolve
from lancefeed_server.query.lengths import Lengths
from lancefeed_server.query.packed import Packed, packed_columns, packing_of, special_items
from lancefeed_server.query.plan import Plan
from lancefeed_server.query.rows import Matches, Rows
from lancefeed_server.query.sample import sampled
from lancefeed_server.query.selection import Selection, matching
from lancefeed_server.query.sql import names_in
from lancefeed_server.serving.admission import Budget
from lancefeed_server.storage.cache import DiskCache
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
    def __init__(
        self, budget: Budget, cache_bytes: int, allow_outside: bool, disk: DiskCache | None
    ) -> None:
        self.results: LRUCache = LRUCache(cache_bytes, getsizeof=lambda entry: entry[1])
        self.evaluations = 0
        self._budget, self._allow_outside, self._disk = budget, allow_outside, disk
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

    def lengths(self, snapshot: Snapshot, clauses: Clauses, column: str) -> Lengths:
        """Of a column as it is stored or selected, for the rows that the clauses match."""
        stored, _ = _parted(clauses)
        if stored and stored[-1].HasField("pack"):
            raise ValueError("packed sequences have one length, so they need no bucket_by")
        rows = self._matches(snapshot, [*stored, _select([column])])
        key = "lengths", rows.plan.query.sieves, rows.plan.query.outputs[column]
        return self._large(snapshot, key, 8 * rows.count, lambda: Lengths.of(rows))

    def _rows(self, snapshot: Snapshot, clauses: Clauses, names: Sequence[str] = ()) -> Rows:
        """With `names`, only those of its columns, if that saves reading."""
        if not (clauses and clauses[-1].HasField("pack")):
            return self._matches(snapshot, [*clauses, _select(names)] if names else clauses)
        before, pack = clauses[:-1], clauses[-1].pack
        documents = self._matches(snapshot, [*before, _select(pack.columns)])
        columns, specials = (
            packed_columns(documents.columns, pack),
            special_items(documents.columns, pack),
        )
        lengths = self.lengths(snapshot, before, pack.lengths or pack.columns[0])
        work_bytes = 16 * documents.count if pack.whole else 0
        index = self._large(
            snapshot, _key(clauses), work_bytes, lambda: packing_of(documents, lengths, pack)
        )
        return Packed(documents, lengths, index, pack, columns, specials)

    def _matches(self, snapshot: Snapshot, clauses: Clauses) -> Matches:
        def plan() -> tuple[Plan, int]:
            made = Plan.of(snapshot, resolve(snapshot, list(clauses)), self._allow_outside)
            return made, made.nbytes

        found: Plan = self._planned((snapshot, "plan", *_key(clauses)), plan)[0]
        selection = self._selection(snapshot, found.query.sieves)
        return (
            CachedMatches(found, selection, self._disk) if self._disk else Matches(found, selection)
        )

    def _selection(self, snapshot: Snapshot, sieves: tuple[str | Sample, ...]) -> Selection | None:
        if not sieves:
            return None
        if found := self._kept(snapshot, sieves):
            return found
        earlier, last = self._selection(snapshot, sieves[:-1]), sieves[-1]

        def select() -> Selection:
            if isinstance(last, str):
                return (
                    matching(snapshot, last).within(earlier)
                    if earlier
                    else matching(snapshot, last)
                )
            query = Query((), {"by": last.by or Output("_rowid")})
            return Selection(
                sampled(Matches(Plan.of(snapshot, query, self._allow_outside), earlier), last)
            )

        return self._large(snapshot, sieves, snapshot.rows // 4, select)

    def _kept(self, snapshot: Snapshot, key: Hashable) -> Any:
        with self._computing:
            return self.results.get((snapshot.identity, key), (None,))[0]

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
        is_packed = bool(stored) and stored[-1].HasField("pack")
        if is_packed and kind not in ("select", "transform"):
            raise ValueError("pack() makes new rows: put filter() and random_split() before it")
        if later and kind == "pack":
            raise ValueError(
                "pack() needs stored lists, to plan by: write the tokens to Lance first"
            )
        is_later = kind == "transform" or (kind == "select" and (later or is_packed))
        (later if is_later else stored).append(clause)
    return stored, later


def _checked(transformation: Transformation, clauses: Clauses) -> Transformation:
    """A filter sees stored values, so one after a transform must not seem to see its results."""
    first = next(
        (i for i, clause in enumerate(clauses) if clause.HasField("transform")), len(clauses)
    )
    made = {name.lower() for name in transformation.made}
    for clause in clauses[first:]:
        names = names_in(clause.filter) if clause.filter else {clause.sample.by.lower()}
        for name in names & made:
            raise ValueError(
                f"a filter sees stored values, and column {quoted(name)} is made on the worker: "
                "put filter() before transform() or decode_image()"
            )
    return transformation
