"""Where the time of a read goes, for the client that waits for it."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from contextvars import ContextVar
from typing import TypeVar

from lancefeed_core.contexts import contextmanager

Item = TypeVar("Item")


class Clock:
    """One thread runs it, and any may read it meanwhile."""

    def __init__(self) -> None:
        self._state: tuple[dict[str, float], str | None, float] = {}, None, 0.0

    @property
    def seconds(self) -> dict[str, float]:
        """For each cause, up to this moment."""
        seconds, cause, since = self._state
        if cause is None:
            return seconds
        return seconds | {cause: seconds.get(cause, 0) + time.perf_counter() - since}

    def switch(self, cause: str | None) -> str | None:
        """Gives the cause that was running."""
        before = self._state[1]
        self._state = self.seconds, cause, time.perf_counter()
        return before


_clock: ContextVar[Clock | None] = ContextVar("clock", default=None)


def timed(items: Generator[Item, None, None], clock: Clock) -> Generator[Item, None, None]:
    """Making an item counts as "storage", but for what `spent_on` claims."""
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
    clock = _clock.get() or Clock()
    before = clock.switch(cause)
    try:
        yield
    finally:
        clock.switch(before)
