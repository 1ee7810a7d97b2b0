"""Which epoch a pass reads, where the program has not said."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property

from lancefeed._chain.chain import Chain
from lancefeed._chain.cut import Cut
from lancefeed._chain.earlier import in_step_with_opening
from lancefeed._chain.identity import fingerprint
from lancefeed._reader.stats import Stats
from lancefeed._state.state import peel

_REMEMBERED_PASSES = 16
_FREE_LOOKS = 2  # in a row. A program that goes on taking one element wants new ones


def is_look(given: int, steps: int | None, looks_before: int) -> bool:
    """Whether a pass that has given that many elements was only a look at the first one."""
    return given == 0 or (given == 1 and steps != 1 and looks_before < _FREE_LOOKS)


@dataclass(eq=False)
class Pass:
    """Its iterator keeps the last three fields up to date."""

    chain: Chain  # at its epoch
    index: int | None  # among the counted passes; None if the epoch was stated
    given: int | None = 0  # None where Python does not see the elements
    has_ended: bool = False
    is_open: bool = True

    @property
    def number(self) -> int:
        """What workers are sent as the epoch."""
        return self.chain.stated_pass or 0

    @property
    def is_finished(self) -> bool:
        return self.has_ended or (self.given is not None and self.given == self.chain.order.steps)

    def close(self) -> None:
        self.is_open = False


@dataclass(eq=False)
class _Count:
    latest: Pass | None = None
    looks: int = 0  # in a row, before it
    ask: Callable[[], None] = field(default=lambda: None)  # for passes that a graph has begun

    @property
    def has_only_looked(self) -> bool:
        if not (latest := self.latest) or latest.given is None:
            return False
        if latest.given == 0 and latest.is_open and not latest.chain.split:
            return False  # as for `zip(feed, feed)`
        steps = latest.chain.order.steps
        return steps != 0 and is_look(latest.given, steps, self.looks)

    @property
    def upcoming(self) -> int:
        return (self.latest.index or 0) + (not self.has_only_looked) if self.latest else 0


@dataclass(eq=False)
class Family:
    """Datasets that come of one whose epochs differ. Those that are alike share their count, so a
    `split` or a `take` that is made inside the loop goes on with the next epoch."""

    counts: dict[Hashable, _Count] = field(default_factory=dict)
    recent: deque[Pass] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_PASSES))
    lock: threading.RLock = field(default_factory=threading.RLock)


class Passes:
    """The passes over one dataset object."""

    def __init__(
        self, chain: Chain, stats: Stats | None = None, family: Family | None = None, kind: str = ""
    ) -> None:
        """Each `kind` of dataset counts for itself."""
        self.stats, self._family, self._kind = stats or Stats(), family or Family(), kind
        self.cuts: dict[int, Cut] = {}
        self._chain = chain

    @property
    def chain(self) -> Chain:
        self._chain = in_step_with_opening(self._chain)
        return self._chain

    @chain.setter
    def chain(self, chain: Chain) -> None:
        self._chain = chain

    def derived(self, chain: Chain, kind: str | None = None, is_new_run: bool = False) -> "Passes":
        has_epochs = self._chain.counts_epochs or self._chain.epoch is not None
        family = self._family if has_epochs and not is_new_run else None
        return Passes(chain, Stats(self.stats), family, self._kind if kind is None else kind)

    @property
    def latest(self) -> Pass | None:
        return self._count.latest

    @property
    def upcoming(self) -> int:
        """The index of the next pass."""
        if not self._chain.counts_epochs:
            return 0
        self._count.ask()
        return self._count.upcoming

    @property
    def current(self) -> Chain:
        """Of the pass that is under way, or else of the next."""
        if not self._chain.counts_on:
            return self.chain
        latest = self.latest
        is_going = latest and latest.is_open and not latest.is_finished
        return latest.chain if latest and is_going else self.chain.at_pass(self.upcoming)

    def begin(self, index: int | None = None) -> Pass:
        """The next pass, or the one that a trainer has named."""
        chain = self.chain
        with self._family.lock:
            if not chain.counts_epochs:
                began = Pass(chain.at_pass(0), None)
            else:
                count = self._count
                if index is None:
                    index = self.upcoming
                    _check_hosts_agree(count)
                count.looks = count.looks + 1 if count.has_only_looked else 0
                began = count.latest = Pass(chain.at_pass(index), index)
            self._family.recent.append(began)
        began.chain.check_cuts(began.number)
        return began

    def listen(self, ask: Callable[[], None]) -> None:
        """`ask` calls `catch_up`."""
        self._count.ask = ask

    def catch_up(self, number: int) -> None:
        """With a pass that has begun where no iterator of ours was to see it."""
        chain = self.chain
        index = number - (chain.stated_pass or 0)
        with self._family.lock:
            if chain.counts_epochs and index > ((self.latest.index or 0) if self.latest else -1):
                self._count.latest = Pass(chain.at_pass(index), index, None, is_open=False)
                self._family.recent.append(self._count.latest)

    def counting_steps(self, step: int | None) -> Chain:
        """At the epoch that the program is in, if it says that it has taken that many steps."""
        chain = self.chain
        if not chain.counts_epochs:
            return chain
        for count in list(self._family.counts.values()):
            count.ask()
        runs = {_run_of(chain), _run_of(chain.whole)}
        own = [each for each in list(self._family.recent) if _run_of(each.chain) in runs]
        going = [each for each in own if each.is_open and not each.is_finished]
        counted = [each for each in own if each.index is not None]
        latest = (going or counted)[-1] if going or counted else self.latest
        if latest is None:
            return chain
        if latest.index is None:
            return chain.at_epoch(latest.chain.epoch or 0)
        is_before_next = step == 0 and latest.is_finished and latest.chain.order.steps != 0
        return chain.at_pass(latest.index + is_before_next)

    @cached_property
    def _count(self) -> _Count:
        chain = self._chain
        key = self._kind, fingerprint(chain), chain.split, tuple(chain.storage_schema.names)
        return self._family.counts.setdefault(key, _Count())


def _run_of(chain: Chain) -> str:
    """Equal for all epochs, splits and lengths of one order."""
    return fingerprint(replace(chain, stages=peel(chain.stages)[0], epoch=None, earlier_passes=0))


def _check_hosts_agree(count: _Count) -> None:
    latest = count.latest
    if not latest or not latest.chain.split or latest.given is None:
        return
    if not (latest.is_finished or count.has_only_looked):
        raise ValueError(
            "the last pass over this split was left early, and perhaps only on this host, so the "
            "hosts might read different epochs. State the epoch: `for batch in ds.epoch(epoch)`"
        )
