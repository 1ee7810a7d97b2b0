"""What a read reports to the client that waits for it: where its time goes, and its bad rows."""

import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from contextvars import ContextVar
from typing import TypeVar

from lancefeed_core.contexts import contextmanager

Item = TypeVar("Item")
_MAX_MASKED, _MASKED_AT_ONCE = 1 << 18, 1024
_MAX_REASON_CHARACTERS = 300


class Clock:
    """One thread runs it, and any may read it meanwhile."""

    def __init__(self) -> None:
        self._state: tuple[dict[str, float], str | None, float] = {}, None, 0.0
        self.masked: deque[tuple[int, str]] = deque(maxlen=_MAX_MASKED)  # and not yet reported
        self.functions: dict[str, float] = {}  # the seconds of each, on whatever cores

    @property
    def seconds(self) -> dict[str, float]:
        """Returns the seconds of each cause, up to this moment."""
        seconds, cause, since = self._state
        if cause is None:
            return seconds
        return seconds | {cause: seconds.get(cause, 0) + time.perf_counter() - since}

    def take_masked(self) -> list[tuple[int, str]]:
        return [self.masked.popleft() for _ in range(min(_MASKED_AT_ONCE, len(self.masked)))]

    def add_functions(self, seconds: dict[str, float]) -> None:
        before = self.functions
        self.functions = before | {name: before.get(name, 0) + s for name, s in seconds.items()}

    def switch(self, cause: str | None) -> str | None:
        """Gives the cause that was running."""
        before = self._state[1]
        self._state = self.seconds, cause, time.perf_counter()
        return before


_clock: ContextVar[Clock | None] = ContextVar("clock", default=None)


def current_clock() -> Clock:
    return _clock.get() or Clock()


def timed(items: Generator[Item, None, None], clock: Clock) -> Generator[Item, None, None]:
    """Yields the items, and counts the time that each takes.

    Making an item counts as "storage", but for what `spent_on` claims.
    """
    with closing(items):
        while True:
            before = _clock.set(clock)
            clock.switch("storage")
            try:
                item = next(items)
            except StopIteration:
                return
            finally:
                _clock.reset(before)
                clock.switch(None)
            yield item


@contextmanager
def spent_on(cause: str) -> Iterator[None]:
    clock = current_clock()
    before = clock.switch(cause)
    try:
        yield
    finally:
        clock.switch(before)


def note_masked(ids: Iterable[int], reasons: Iterable[str]) -> None:
    short = (reason[:_MAX_REASON_CHARACTERS] for reason in reasons)
    current_clock().masked.extend(zip(map(int, ids), short, strict=True))
