"""`batch(group_by=...)`, `batch(budget=...)` and images of several sizes: batches of one class.

Each class's rows are cut into batches in the order in which they come. The classes take turns as
the sources of a mix do. That needs only the classes' counts, so a client knows every step's size.
After a mix, each class is an endless mix of the sources' rows of that class.

Stored states depend on these constants and this arithmetic.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from lancefeed_core.arrays import Indices, ceil_div, groups, inverse
from lancefeed_core.order.batch import MAX_BATCH_ROWS, Batch
from lancefeed_core.order.bucket import check_boundaries
from lancefeed_core.order.class_index import rows_of_classes
from lancefeed_core.order.known import Counts
from lancefeed_core.order.located import PADDED_SIZE, Located
from lancefeed_core.order.mix import OTHERS, Mix, Tree
from lancefeed_core.order.permutation import derive_key
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.sequel import Sequel
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.stage import Level, Stage, Table
from lancefeed_wire.v1 import lancefeed_pb2 as pb

MAX_CLASSES, _MAX_COUNTS = 4096, 1 << 17
_MAX_BATCHES = (1 << 32) - 1
_CLASS_BITS = 50  # a row's position is its class, and then its place in that
_IN_HEAD = -1  # in place of a cycle
_NAMES = "group_by, budget and a list of image sizes"


@dataclass(frozen=True)
class Classed(Batch):
    column: str = ""  # that is padded
    boundaries: tuple[int, ...] = ()
    budget: int = 0
    buckets: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()

    @property
    def needs_a_worker(self) -> bool:
        return True

    @property
    def budget_items(self) -> int:
        return self.budget

    @property
    def added_columns(self) -> tuple[str, ...]:
        return *super().added_columns, *([PADDED_SIZE] if self.column else [])

    @property
    def padded(self) -> tuple[str, int] | None:
        return (self.column, self.boundaries[-1]) if self.column else None

    def counted(self, counts: Callable[[], Sequence[Counts]]) -> "Classed":
        sources = [{each.name: each for each in source.classes} for source in counts()]
        classes = sorted({name: each for own in sources for name, each in own.items()}.values())
        rows = (own[c.name].rows if c.name in own else 0 for own in sources for c in classes)
        return replace(self, buckets=tuple(each.bucket for each in classes), counts=tuple(rows))

    def over_rest(self, class_rows: tuple[int, ...]) -> "Classed":
        return replace(self, counts=class_rows)

    def length(self, inner: int | None) -> int | None:
        return None if inner is None else int(self._batches.sum())

    def check(self, at: Level) -> None:
        super().check(at)
        check_boundaries(self.boundaries)
        mix, cycle = _mix_before(at), _cycle(at)
        before = cycle.stages if isinstance(cycle, Level) else ()
        if any(isinstance(each, Slice | Repeat) or each.mixes for each in before):
            raise ValueError(
                f"{_NAMES} count the rows of a whole epoch: put take(), skip() and repeat() after "
                "batch(). For a part of the rows, use random_split(); for hosts, split()"
            )
        if mix and type(mix) is not Mix:
            raise ValueError(f"{_NAMES} cannot follow a mix with a schedule")
        if len(self.buckets) > MAX_CLASSES or len(self.counts) > _MAX_COUNTS:
            raise ValueError(
                f"batches keep to at most {MAX_CLASSES:,} groups, sizes and boundaries together, "
                f"and {_MAX_COUNTS:,} in all the sources of a mix"
            )
        if self.budget and self.is_padded:
            raise ValueError('with a budget, fill batches up by pad_remainder="repeat"')
        self._check_counts(mix, at.inner.length)
        if mix and mix.source is not None and (sequel := _sequel_of(_source(at))):
            own = sequel.classes, sequel.class_starts, sequel.class_cycles
            if {*map(len, own)} != {np.count_nonzero(self._counts_of(mix.source))}:
                raise ValueError("the sequel stage does not fit the classes of its source")

    def _check_counts(self, mix: Mix | None, rows: int | None) -> None:
        sources = mix.sources if mix else 1
        if (
            len(self.counts) != sources * len(self.buckets)
            or max(self.buckets, default=0) >= max(1, len(self.boundaries))
            or max(self.counts, default=0) >> _CLASS_BITS
            or ((self.budget or self.column) and not self.boundaries)
            or not (self._table.reshape(sources, -1).any(axis=1).all() if mix else True)
            or not (mix or sum(self.counts) == rows)
        ):
            raise ValueError("the classed stage does not fit the rows before it")
        if self.budget // min(self.boundaries, default=1) > MAX_BATCH_ROWS:
            raise ValueError(f"a batch has at most {MAX_BATCH_ROWS:,} rows: lower the budget")
        if not mix and self._batches.sum() > _MAX_BATCHES:
            raise ValueError(f"with {_NAMES}, an epoch has at most {_MAX_BATCHES:,} batches")

    def spans(self, at: Level, batches: Indices) -> tuple[Indices, Indices]:
        classes, turns = self._turns(at, batches)
        rows = self.batch_sizes[classes]
        starts = turns * rows
        if not _mix_before(at):
            rows = np.minimum(rows, self._table[classes] - starts)
        return (classes << _CLASS_BITS) + starts, rows

    def sizes(self, at: Level, batches: Indices) -> Indices:
        return self.batch_sizes[self._turns(at, batches)[0]]

    def usual_rows(self, at: Level) -> int:
        shares = _plan(self, _mix_before(at, whole=True)).weights
        return (
            max(self.rows, int(np.average(self.batch_sizes, weights=shares)))
            if any(shares)
            else self.rows
        )

    def has_short_batch(self, at: Level) -> bool:
        is_kept = self.remainder == pb.Batch.KEEP and not _mix_before(at)
        return is_kept and bool((self._table % self.batch_sizes).any())

    def rows_before(self, at: Level, position: int, source: int | None) -> int:
        if not position:
            return 0
        if source is not None and _mix_before(at):
            return sum(self.drawn(at, position, source))
        rows = self._rows_by_class(at, position)
        return int((rows if _mix_before(at) else np.minimum(rows, self._table)).sum())

    def drawn(self, at: Level, position: int, source: int) -> list[int]:
        """Returns what that source of a mix has given before that batch, for each class that it
        has."""
        plan, rows = _plan(self, _mix_before(at, whole=True)), self._rows_by_class(at, position)
        own = np.flatnonzero(self._counts_of(source)).tolist()
        return [plan.mix(each).counts(int(rows[each]))[source] for each in own]

    def _rows_by_class(self, at: Level, position: int) -> Indices:
        turns = _plan(self, _mix_before(at, whole=True)).turns
        return np.array(turns.counts(position)) * self.batch_sizes

    def _counts_of(self, source: int) -> Indices:
        return self._table.reshape(-1, len(self.buckets))[source]

    def rows_at(self, at: Level, positions: Indices, epoch: int) -> Located:
        classes, places = positions >> _CLASS_BITS, positions & ((1 << _CLASS_BITS) - 1)
        if _mix_before(at):
            located = self._mixed(at, classes, places, epoch)
        else:
            located = rows_of_classes(at.inner.plain, len(self.counts), classes, places, epoch)
        if not self.column:
            return located
        return located.adding(PADDED_SIZE, np.array(self.boundaries)[list(self.buckets)][classes])

    def _mixed(self, at: Level, classes: Indices, places: Indices, epoch: int) -> Located:
        mix, plan = _mix_before(at), _plan(self, _mix_before(at, whole=True))
        sources, by_class = np.empty_like(places), np.argsort(classes, kind="stable")
        for each, part in groups(classes[by_class]):
            own = by_class[part]
            sources[own], places[own] = plan.mix(each).deal(places[own])
        if not mix or mix.source is None:
            return Located(sources, (epoch,))
        wanted = np.flatnonzero(sources == mix.source)
        own_classes = (np.cumsum(self._counts_of(mix.source) > 0) - 1)[classes[wanted]]
        located = _rows_of_source(at, own_classes, places[wanted], epoch)
        return located.among(wanted, len(sources), OTHERS)

    def window_span(self, at: Level, position: int, merged: int) -> tuple[int, int]:
        """Classes go on at the same pace, so their rows at one step lie near each other."""
        if not (at.length and at.inner.length):
            return position, position + 1
        steps, rows = at.length, at.inner.length
        start, stop = at.inner.window_span(position * rows // steps, merged)
        return ceil_div(start * steps, rows), ceil_div(stop * steps, rows)

    def describe(self) -> str:
        sizes = f", to {', '.join(map(str, self.boundaries))}" if self.boundaries else ""
        budget = f", within {self.budget:,} items" if self.budget else ""
        return f"{super().describe()}, each of one class{sizes}{budget}"

    def _turns(self, at: Level, batches: Indices) -> tuple[Indices, Indices]:
        """Returns each batch's class, and its number in that."""
        if not len(batches):
            return batches, batches
        return _plan(self, _mix_before(at, whole=True)).turns.deal(batches)

    @cached_property
    def _table(self) -> Indices:
        return np.array(self.counts, np.int64)

    @cached_property
    def batch_sizes(self) -> Indices:
        """Returns the batch size of each class."""
        if not self.budget:
            return np.full(len(self.buckets), self.rows)
        most = [max(1, self.budget // boundary // self.rows) for boundary in self.boundaries]
        return np.array(most)[list(self.buckets)] * self.rows

    @cached_property
    def _batches(self) -> Indices:
        """Counts the batches of each class of one table."""
        is_dropped = self.remainder == pb.Batch.DROP
        return (self._table + (0 if is_dropped else self.batch_sizes - 1)) // self.batch_sizes


class _Plan:
    def __init__(self, stage: Classed, mix: Mix | None) -> None:
        self._seed, self._mixes = mix.seed if mix else 0, dict[int, Tree]()
        self._is_exact = not mix
        if not mix:
            self.weights = stage._batches.tolist()
            return
        counts = stage._table.reshape(mix.sources, -1).tolist()
        self._shares = [
            [ceil_div(weight * rows << 20, total) for rows in own]
            for weight, own, total in zip(mix.weights, counts, map(sum, counts), strict=True)
        ]
        totals = map(sum, zip(*self._shares, strict=True))
        self.weights = list(map(ceil_div, totals, stage.batch_sizes.tolist()))

    @cached_property
    def turns(self) -> Tree:
        return Tree(tuple(self.weights), self._seed, self._is_exact)

    def mix(self, number: int) -> Tree:
        """Returns the mix of the sources inside that class."""
        if number not in self._mixes:
            shares = tuple(own[number] for own in self._shares)
            self._mixes[number] = Tree(shares, derive_key(self._seed, "class", number))
        return self._mixes[number]


_plan = lru_cache(16)(_Plan)


def _mix_before(at: Level, whole: bool = False) -> Mix | None:
    stage: Stage | None = at.inner.stage if isinstance(at.inner, Level) else None
    if not isinstance(stage, Mix):
        return None
    return replace(stage, source=None) if whole else stage


def _cycle(at: Level) -> Level | Table:
    """Returns one epoch's rows: those before it, or those of its source in a mix."""
    if not _mix_before(at):
        return at.inner
    source = _source(at)
    is_endless = isinstance(source, Level) and (source.stage == Repeat() or _sequel_of(source))
    return source.inner if isinstance(source, Level) and is_endless else source


def _source(at: Level) -> Level | Table:
    """Returns the endless rows that go into the mix before it."""
    return at.batches.inner


def _sequel_of(source: Level | Table) -> Sequel | None:
    stage = source.stage if isinstance(source, Level) else None
    return stage if isinstance(stage, Sequel) else None


def _rows_of_source(at: Level, classes: Indices, places: Indices, epoch: int) -> Located:
    """Finds one source's rows by their places in its classes. Only those that have rows count."""
    counts = np.array([each.rows for each in at.table.known.counts.classes])
    codes, source = np.flatnonzero(counts), _source(at)
    sequel = _sequel_of(source) or Sequel().after_classes([0] * len(codes))
    places = places + np.array(sequel.class_starts)[classes]
    after_head = places - np.array(sequel.classes)[classes]
    cycles, within = np.divmod(after_head, counts[codes][classes])
    cycles = np.where(after_head < 0, _IN_HEAD, cycles + np.array(sequel.class_cycles)[classes])
    by_cycle, parts = np.argsort(cycles, kind="stable"), []
    for cycle, part in groups(cycles[by_cycle]):
        own = by_cycle[part]
        if cycle == _IN_HEAD:
            assert isinstance(source, Level)
            level, own_places, cycle = sequel.head(source), places[own], sequel.cycle
        else:
            level, own_places = _cycle(at), within[own]
        own_epoch = sequel.epoch_of(cycle, epoch)
        parts.append(
            rows_of_classes(level.plain, len(counts), codes[classes[own]], own_places, own_epoch)
        )
    return Located.joined(parts)[inverse(by_cycle)] if parts else Located(places)
