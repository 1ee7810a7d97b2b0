"""Where each pass over a dataset starts."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from lancefeed._chain.chain import Chain
from lancefeed._chain.identity import digest, recipe
from lancefeed._position import stored
from lancefeed._position.count import Count, Progress
from lancefeed._position.cursor import Cursor
from lancefeed._position.cuts import check_cuts
from lancefeed._position.passes import Pass, Passes
from lancefeed._position.pins import pinned
from lancefeed._reader.stats import Stats


def alone(chain: Chain) -> None:
    """Stands for `Run.check_hosts` where no other host reads a part of the batches."""


@dataclass(frozen=True, eq=False)
class Run:
    """Every dataset is one of these, with a way to give its elements."""

    start: Cursor  # of the first pass, as the calls have made it
    is_stated: bool = False  # by `epoch(n)`, so every pass starts there
    is_resumed: bool = False
    passes: Passes = field(default_factory=Passes)
    stats: Stats = field(default_factory=Stats)
    kind: str = ""  # Each kind of dataset counts its passes for itself.
    check_hosts: Callable[[Chain], None] = alone  # raises if they read other chains

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (self.origin, self.is_stated, self.is_resumed)

    @property
    def origin(self) -> Cursor:
        """Returns the start of the first pass. A resumed run keeps its own version and meaning."""
        return self.start if self.is_resumed else self.start.map(pinned)

    @property
    def stated_epoch(self) -> int | None:
        return self.start.epoch if self.is_stated or self.is_resumed else None

    @property
    def passes_differ(self) -> bool:
        """Tells whether the batches depend on how often the dataset has been iterated."""
        return not self.is_stated and (self.is_resumed or self.start.chain.varies_by_epoch)

    def derived(self, start: Cursor, **changes: Any) -> "Run":
        """Returns the run of a dataset that a call has made of this one."""
        if start.chain.varies_by_epoch and not self.start.chain.varies_by_epoch:
            changes.setdefault("passes", Passes())
        changes.setdefault("stats", Stats(self.stats))
        return replace(self, start=start.map(stored.with_own_meaning), **changes)

    def only(self, start: Cursor) -> "Run":
        """Returns a run of that one pass, for an adapter that has counted it already."""
        return replace(self, start=start, is_stated=True, is_resumed=True, passes=Passes())

    def pass_at(self, index: int) -> Cursor:
        """Returns the start of the pass that follows that many others."""
        return self.origin.passes_later(index) if index and not self.is_stated else self.origin

    @cached_property
    def count(self) -> Count:
        chain = self.start.whole_chain
        columns = repr(
            [[table.clauses for table in chain.tables], replace(chain.form, yield_fn=None)]
        )
        function = getattr(chain.form.yield_fn, "__code__", type(chain.form.yield_fn))
        key = self.kind, self.is_stated, recipe(chain), digest(columns), function, chain.split
        with self.passes.lock:
            return self.passes.counts[key]

    @property
    def upcoming(self) -> int:
        """Returns the index of the next pass."""
        self.count.catch_up()
        return self.count.upcoming

    @property
    def current(self) -> Cursor:
        """Returns where the pass that is under way has started, or else the next, if their steps
        differ."""
        if not self.is_resumed or self.is_stated:
            return self.origin
        last = self.count.last
        return self.pass_at(last.index if last and last.is_going else self.upcoming)

    def begin(self, index: int | None = None) -> Pass:
        """Counts the next pass, or the one that a trainer has named."""
        if self.is_stated:
            return self.begin_at(self.origin)
        with self.passes.lock:
            if index is None:
                index = self.upcoming
                self._check_countable()
            began = self.begin_at(self.pass_at(index), self.count)
            began.progress.index = index
            self.count.add(began.progress)
        return began

    def begin_at(self, start: Cursor, count: Count | None = None) -> Pass:
        """Records a pass that starts there."""
        check_cuts(start)
        progress = Progress(start.rest.order.steps, is_split=start.chain.split is not None)
        return self.passes.record(Pass(start, progress, count))

    def catch_up(self, pass_number: int) -> None:
        """Records a pass that TensorFlow started inside a graph, where Python could not see it."""
        index = pass_number - self.start.pass_number
        with self.passes.lock:
            latest = self.count.latest
            if self.passes_differ and index > (latest.index if latest else -1):
                self.begin(index).progress.lose_sight()

    def _check_countable(self) -> None:
        last = self.count.last
        if not (self.passes_differ and last) or last.given is None or last.is_finished:
            return
        if last.is_split and self.start.chain.varies_by_epoch:
            raise ValueError(
                "the last pass over this split was left early, and perhaps only on this host, so "
                "the hosts might read different epochs. State the epoch: "
                "`for batch in ds.epoch(epoch)`"
            )
        if last.is_one_peek_too_many and self.pass_at(last.index).is_midway:
            raise ValueError(
                "a third peek in a row counts as a pass, so the rest of the resumed epoch would "
                "be lost. State the epoch: `for batch in ds.epoch(epoch)`"
            )
