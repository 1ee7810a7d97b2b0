"""Where the time of a read goes, for the client that waits for it."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import TypeVar

Seconds = dict[str, float]
Item = TypeVar("Item")

_seconds: ContextVar[Seconds | None] = ContextVar("seconds", default=None)


def timed(items: Generator[Item, None, None], seconds: Seconds) -> Generator[Item, None, None]:
    """Making an item counts as "storage", but for what `spent_on` claims."""
    with closing(items):
        while True:
            before, started = _seconds.set(seconds), time.perf_counter()
            try:
                item = next(items)
            except StopIteration:
                return
            finally:
                _seconds.reset(before)
                _add(seconds, "storage", time.perf_counter() - started)
            yield item


@contextmanager
def spent_on(cause: str) -> Iterator[None]:
    started = time.perf_counter()
    try:
        yield
    finally:
        if (seconds := _seconds.get()) is not None:
            spent = time.perf_counter() - started
            _add(seconds, cause, spent)
            _add(seconds, "storage", -spent)


def _add(seconds: Seconds, cause: str, more: float) -> None:
    seconds[cause] = seconds.get(cause, 0) + more
