"""The count of passes over a dataset, which says the epoch where the program has not."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

_FREE_PEEKS = 2  # in a row. A program that goes on taking one element wants new ones.
_clock = itertools.count()


@dataclass(eq=False)
class Progress:
    """How far one pass has come. Its iterator keeps it up to date."""

    steps: int | None  # that the pass has
    is_split: bool = False
    index: int = 0  # among the counted passes
    peeks_before: int = 0  # in a row
    given: int | None = 0  # None where Python does not see the elements
    has_ended: bool = False
    is_open: bool = True
    read_at: int = field(default_factory=_clock.__next__)

    def reach(self, given: int | None) -> None:
        self.given, self.read_at = given, next(_clock)

    def lose_sight(self) -> None:
        """Marks a pass that a graph reads, where Python sees neither its elements nor its end."""
        self.given, self.is_open = None, False

    def end(self) -> None:
        self.has_ended = True

    def close(self) -> None:
        self.is_open = False

    @property
    def is_finished(self) -> bool:
        return self.has_ended or (self.given is not None and self.given == self.steps)

    @property
    def is_going(self) -> bool:
        return self.is_open and not self.is_finished

    @property
    def is_peek(self) -> bool:
        """Tells whether it has at most shown the first element, which starts no new epoch."""
        if self.is_finished:
            return False
        if self.given == 0:  # Both passes of `zip(feed, feed)` open before either is read.
            return self.is_split or not self.is_open
        return self.given == 1 and self.peeks_before < _FREE_PEEKS

    @property
    def is_one_peek_too_many(self) -> bool:
        return self.given == 1 and not (self.is_finished or self.is_peek)


class Count:
    """Counts a dataset's passes.

    Each pass is the one after the last, unless that was only a peek.
    """

    def __init__(self) -> None:
        self.catch_up: Callable[[], None] = lambda: None  # records passes that a graph has begun
        self._passes: list[Progress] = []
        self._read_at = 0  # when `last` had been read, as the latest pass began

    @property
    def latest(self) -> Progress | None:
        return self._passes[-1] if self._passes else None

    @property
    def last(self) -> Progress | None:
        """Returns the last pass that was more than a peek."""
        return next((each for each in reversed(self._passes) if not each.is_peek), None)

    @property
    def upcoming(self) -> int:
        """Returns the index of the next pass."""
        return max((each.index + (not each.is_peek) for each in self._passes), default=0)

    def add(self, began: Progress) -> None:
        """Records a pass.

        A pass with another index than `upcoming` starts the count anew from there.
        """
        latest, last = self.latest, self.last
        has_loop_moved = last is not None and last.read_at != self._read_at
        if latest and latest.is_peek:
            began.peeks_before = 1 if has_loop_moved else latest.peeks_before + 1
        self._read_at = last.read_at if last else 0
        kept = [each for each in self._passes if each.is_open or each is last]
        self._passes = [*kept, began] if began.index == self.upcoming else [began]
