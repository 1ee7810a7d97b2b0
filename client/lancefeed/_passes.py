"""Counting passes where the epoch is not stated, with warnings where that misleads."""

import itertools
import threading
import warnings
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from lancefeed._chain.chain import Chain
from lancefeed._chain.identity import fingerprint
from lancefeed._reader.stats import Stats

_REMEMBERED_CHAINS = 256
_FREE_LOOKS = 2  # in a row. A program that goes on taking one element wants new ones


def is_look(given: int, steps: int | None, looks_before: int) -> bool:
    """Whether a pass that has given that many elements was only a look at the first one."""
    return given == 0 or (given == 1 and steps != 1 and looks_before < _FREE_LOOKS)


@dataclass
class Family:
    """What the datasets that come of one opening have done."""

    first_passes: LRUCache = field(default_factory=lambda: LRUCache(_REMEMBERED_CHAINS))
    warnings: set[str] = field(default_factory=set)
    lock: threading.RLock = field(default_factory=threading.RLock)
    stats: Stats = field(default_factory=Stats)  # each dataset has its own

    def derived(self) -> "Family":
        return replace(self, stats=Stats(self.stats))

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.add(message)
            warnings.warn(message, stacklevel=5)


class Passes:
    """The passes over one dataset object."""

    def __init__(self, chain: Chain, family: Family) -> None:
        self.family = family
        self.chain = chain
        self._numbers = itertools.count()
        self._latest = -1
        self._first_abandoned: int | None = None

    def next_number(self) -> int:
        counted, stated = next(self._numbers), self.chain.stated_pass
        return counted if stated is None else stated

    def begin_next(self) -> int:
        self.begin(number := self.next_number())
        return number

    def begin(self, number: int) -> None:
        chain = self.chain
        if not chain.counts_epochs or number <= self._latest:
            return
        self._latest = number
        was_peeked = self._first_abandoned is not None and self._first_abandoned < number
        if was_peeked and not chain.split and chain.order.steps is None:
            self.family.warn(
                "an earlier iterator over this endless dataset was counted as an epoch, so this "
                "one gives other batches than skip(step) will after a restart. State the epoch: "
                "`for batch in ds.epoch(0)`"
            )
        elif was_peeked and chain.split:
            self.family.warn(
                "an iterator over this split was left unfinished, and counted as an epoch. Unless "
                "every host did the same, they now read different epochs, and rows are lost and "
                "repeated. State the epoch: `for batch in ds.epoch(epoch)`, or "
                "`fit(..., callbacks=[ds.keras_callback()])`"
            )
        if number == 0:
            self._check_made_afresh()

    def abandon(self, number: int) -> None:
        if self._first_abandoned is None:
            self._first_abandoned = number

    def check_state(self) -> None:
        if self._latest > 0:
            self.family.warn(
                "this dataset has been iterated more than once, but state() names no epoch, so a "
                "resumed job would go on in the first. State the epoch: "
                "`ds.epoch(epoch).state(step)`, or take the iterator's state()"
            )

    def _check_made_afresh(self) -> None:
        chain = self.chain
        key = fingerprint(chain), chain.split, tuple(chain.storage_schema.names)
        with self.family.lock:
            is_again = key in self.family.first_passes
            self.family.first_passes[key] = True
        if is_again:
            self.family.warn(
                "this dataset was made afresh, so it starts at epoch 0 and repeats an order that "
                "was already read. State the epoch: `for batch in ds.epoch(epoch)`"
            )
