"""From a snapshot and a query's clauses to its rows. Everything on the way is computed once."""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from cachetools import LRUCache, cachedmethod

from lancefeed_core.columns.schemas import LENGTH_OF_KEY, is_list
from lancefeed_core.messages import quoted
from lancefeed_core.query.clauses import Clauses, parted
from lancefeed_core.query.context import Context
from lancefeed_core.query.filter import Filter
from lancefeed_core.query.pack import Pack
from lancefeed_core.query.sample import Sample
from lancefeed_core.query.select import Select
from lancefeed_server.delivery.admission import Budget
from lancefeed_server.delivery.arrange import Arranged
from lancefeed_server.delivery.functions import reading_ranges, steady_first
from lancefeed_server.delivery.results import Results
from lancefeed_server.rows.cached import Cached, Kept
from lancefeed_server.rows.context import Contextual
from lancefeed_server.rows.lengths import Lengths, lengths_in
from lancefeed_server.rows.packed import (
    Packed,
    Totals,
    doubts,
    indexed,
    packed_columns,
    special_items,
)
from lancefeed_server.rows.rows import Rows
from lancefeed_server.rows.sample import sampled
from lancefeed_server.rows.stored import Stored
from lancefeed_server.rows.transformed import Transformed, samples
from lancefeed_server.sql.checks import names_in
from lancefeed_server.sql.scope import resolve
from lancefeed_server.storage.cache import DiskCache
from lancefeed_server.storage.plan import Output, Plan, Query, Share
from lancefeed_server.storage.scan import SCANNER_BYTES
from lancefeed_server.storage.selection import Selection, matching
from lancefeed_server.storage.snapshot import Snapshot, quote_name
from lancefeed_server.transforms.calls import Call, Pick, Work
from lancefeed_server.transforms.transformation import Step, Transformation, work_of
from lancefeed_server.transforms.turns import Turns

_PLANS_BYTES = 64 << 20
_ENTRY_BYTES = 16 << 10
_MAX_KEPT_LENGTHS = 1 << 21
_PACKING_BYTES = 128 << 20


@dataclass(frozen=True)
class View:
    """A query's rows, in any order."""

    rows: Rows
    transformation: Transformation | None = None
    warnings: tuple[str, ...] = ()
    packed_items: int = 0
    function_seconds: float = 0.0  # for a row

    @property
    def steps(self) -> Sequence[Step]:
        return self.transformation.steps if self.transformation else ()

    @property
    def row_seconds(self) -> float:
        """Rounded, so that workers and runs mostly agree."""
        return self.function_seconds and 2.0 ** round(math.log2(self.function_seconds))


class Views:
    def __init__(
        self,
        budget: Budget,
        cache_bytes: int,
        allow_outside: bool,
        disk: DiskCache | None,
        turns: Turns,
    ) -> None:
        self.results = Results(budget, cache_bytes, disk)
        self._budget, self._allow_outside, self._disk = budget, allow_outside, disk
        self._turns = turns
        self._plans: LRUCache = LRUCache(_PLANS_BYTES, getsizeof=lambda entry: entry[1])
        self._computing = threading.Condition()  # callers with one key share one computation

    def of(self, snapshot: Snapshot, clauses: Clauses) -> View:
        later = parted(clauses)[1]
        first = later[0] if later and isinstance(later[0], Pack | Context) else None
        view = self._before_functions(snapshot, clauses, None, {})
        if not (works := list(map(work_of, later[bool(first) :]))):
            return replace(view, rows=Arranged(view.rows))
        by_range: dict[str, str] = {}
        if not first:
            works, by_range = reading_ranges(works, view.rows.plan)

        def tried(kind: str, own: Sequence[Work], rows: Rows) -> Transformation:
            def make() -> Transformation:
                return Transformation.of(own, rows.columns, samples(rows), self._turns)

            return self.small(snapshot, clauses, kind, make)

        rows = (
            self._before_functions(snapshot, clauses, None, by_range).rows
            if by_range
            else view.rows
        )
        whole = made = tried("whole", works, rows)
        if whole.inputs.names != rows.columns.names:
            rows = self._before_functions(snapshot, clauses, whole.inputs.names, by_range).rows
        steady, rest = steady_first(works)
        if self._disk and steady:
            # The results are kept in place of the stored rows.
            rows = rows.inner if isinstance(rows, Cached) else Arranged(rows)
            kept = tried("steady", steady, rows)
            rows = Kept(Transformed(rows, kept, self._turns), self._disk, repr(first))
            made = tried("rest", rest or [Pick.of(Select.of(rows.columns.names))], rows)
        others = tuple(clause for clause in clauses if clause is not first)
        warnings = self.small(
            snapshot, clauses, "sieves", lambda: tuple(_doubts(others, whole.steps))
        )
        rows = Transformed(Arranged(rows), made, self._turns)
        seconds = made.cost.row_seconds / made.threads
        return View(rows, whole, view.warnings + warnings, view.packed_items, seconds)

    def _before_functions(
        self,
        snapshot: Snapshot,
        clauses: Clauses,
        needed: list[str] | None,
        by_range: dict[str, str],
    ) -> View:
        stored, later = parted(clauses)
        if later and isinstance(later[0], Pack):
            return self._packed(snapshot, stored, later[0])
        if not (later and isinstance(context := later[0], Context)):
            return View(
                self._stored(
                    snapshot, (*stored, *([Select.of(needed)] if needed else [])), by_range
                )
            )
        before = clauses[: clauses.index(context)]
        sieves = self._stored(snapshot, before).plan.query.sieves
        selection = self._selection(snapshot, sieves)

        def neighbours(names: Sequence[str]) -> Rows:
            return self._stored(snapshot, (*before, Select.of(names)))

        number_at = selection.numbers if selection else lambda places: places
        return View(
            Contextual(self._stored(snapshot, stored), context, neighbours, number_at, needed)
        )

    def small(
        self, snapshot: Snapshot, clauses: Clauses, kind: str, make: Callable[[], Any]
    ) -> Any:
        """Keeps something that reading a few rows tells."""

        def sized() -> tuple[Any, int]:
            with self._budget.reserve(SCANNER_BYTES):
                return make(), _ENTRY_BYTES + len(repr(clauses))

        return self._planned((snapshot, kind, tuple(clauses)), sized)[0]

    def forget(self, snapshot: Snapshot) -> None:
        with self._computing:
            for key in [key for key in self._plans if key[0] is snapshot]:
                del self._plans[key]

    def lengths(self, snapshot: Snapshot, clauses: Clauses, column: str) -> Lengths:
        """Of a column as it is stored or selected, for the rows that the clauses match."""
        if any(isinstance(clause, Pack) for clause in clauses):
            raise ValueError("packed sequences have one length, so they need no bucket_by")
        rows = self._stored(snapshot, (*parted(clauses)[0], Select.of([column])))
        path = rows.plan.query.outputs[column].path
        for field in snapshot.storage_schema if len(path) == 1 else ():
            if (field.metadata or {}).get(LENGTH_OF_KEY) == path[0].encode():
                query = Query(
                    rows.plan.query.sieves, {column: Output(quote_name(field.name), (field.name,))}
                )
                rows = self._matching(Plan.of(snapshot, query, self._allow_outside))
        query, kind = rows.plan.query, rows.columns.wire.types[0]
        key = snapshot.identity, "lengths", query.sieves, query.outputs[column]
        # Without a column of lengths, reading one again means reading its whole list.
        most = _MAX_KEPT_LENGTHS if pa.types.is_primitive(kind) else self.results.kept.maxsize // 16
        unkept = Lengths(key, rows, None)
        if not (pa.types.is_integer(kind) or is_list(kind)):
            lengths_in(column, pa.nulls(0, kind))  # refuses the type, even with no rows
        if rows.count > most:
            return unkept
        return Lengths(
            key, rows, *self.results.arrays(key, 8 * rows.count, lambda: [unkept.whole()])
        )

    def _packed(self, snapshot: Snapshot, before: Clauses, pack: Pack) -> View:
        documents = self._stored(snapshot, (*before, Select.of(pack.columns)))
        packed_columns(documents.columns, pack)  # these two refuse a mistake before the long scan
        special_items(documents.columns, pack)
        lengths = self.lengths(snapshot, before, pack.measured_column)
        if pa.types.is_floating(lengths.rows.columns.wire.types[0]):
            raise ValueError(f"lengths must be integers, and {quoted(pack.measured_column)} is not")
        key = lengths.key, tuple(documents.plan.query.outputs.values()), pack.packing
        index, counts = self.results.arrays(
            key, _PACKING_BYTES, lambda: indexed(documents, lengths, pack)
        )
        totals = Totals(*counts.tolist())
        warnings = self.small(
            snapshot, (*before, pack), "doubts", lambda: tuple(doubts(documents, pack, totals))
        )
        rows = Packed(documents, pack, lengths, index, self.results.groups_of(repr(key)))
        return View(rows, warnings=warnings, packed_items=totals.items - totals.lost)

    def _stored(
        self, snapshot: Snapshot, clauses: Clauses, by_range: dict[str, str] | None = None
    ) -> Rows:
        """The columns that are read `by_range` hold the rows' ids."""
        ids = {name: Output("_rowid", blob=stored) for name, stored in (by_range or {}).items()}

        def plan() -> tuple[Plan, int]:
            query = resolve(snapshot, clauses)
            outputs = {name: ids.get(name, output) for name, output in query.outputs.items()}
            made = Plan.of(snapshot, replace(query, outputs=outputs), self._allow_outside)
            return made, made.nbytes

        found: Plan = self._planned((snapshot, "plan", clauses, *ids), plan)[0]
        rows = self._matching(found)
        return Cached(Arranged(rows), self._disk) if self._disk else rows

    def _matching(self, plan: Plan) -> Rows:
        return Stored(plan, self._selection(plan.snapshot, plan.query.sieves))

    def _selection(self, snapshot: Snapshot, sieves: tuple[str | Share, ...]) -> Selection | None:
        if not sieves:
            return None
        if found := self.results.find((snapshot.identity, sieves)):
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
                sampled(Stored(Plan.of(snapshot, query, self._allow_outside), earlier), last)
            )

        return self.results.get((snapshot.identity, sieves), snapshot.rows // 4, select)

    @cachedmethod(
        lambda self: self._plans, lambda _, key, make: key, condition=lambda self: self._computing
    )
    def _planned(self, key: Hashable, make: Callable[[], tuple[Any, int]]) -> tuple[Any, int]:
        return make()


def _doubts(clauses: Clauses, steps: Sequence[Step]) -> list[str]:
    """A sieve sees stored values, so one after a transform must not seem to see its results."""
    found, later = [], parted(clauses)[1]
    for index, clause in enumerate(clauses):
        done = len(later) - sum(not each.is_sieve for each in clauses[index:])
        if isinstance(clause, Filter) and done > 0:
            found += check_stored(clause.call, names_in(clause.sql), steps[:done])
        elif isinstance(clause, Sample) and clause.by and done > 0:
            found += check_stored(clause.call, {clause.by}, steps[:done])
    return found


def check_stored(call: str, names: set[str], steps: Sequence[Step]) -> list[str]:
    """Refuses columns that these steps are known to make, and warns of those that they may."""
    heads = {each.lower() for name in names for each in (name, name.partition(".")[0])}
    remedy = f"put {call} before transform() or decode_image()"
    if call == "bucket_by":
        remedy = "bucket by a stored column of another name, such as the text's length"
    for name in (name for step in steps for name in step.made if name.lower() in heads):
        raise ValueError(
            f"{call} sees stored values, and column {quoted(name)} is made on the worker: {remedy}"
        )
    return [
        f"{call} sees the stored values of column {quoted(name)}, not what {step.work.label} may "
        f"make of them. If that is meant, {remedy}, or register the function with inputs=[...] and "
        "return only what it changes"
        for step in steps
        for name in sorted(step.touched)
        if name.lower() in heads and isinstance(step.work, Call)
    ]
