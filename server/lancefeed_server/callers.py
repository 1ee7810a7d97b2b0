"""Whom this thread is working for."""

from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from lancefeed_core.contexts import contextmanager


@dataclass(frozen=True)
class Caller:
    """Equal callers share one turn."""

    team: str = ""
    job: str = ""
    datasets: tuple[str, ...] | None = None  # patterns for those that it may open; None is all


_ANYONE = Caller()
_current: ContextVar[Caller] = ContextVar("caller", default=_ANYONE)
current = _current.get


@contextmanager
def working_for(caller: Caller) -> Iterator[None]:
    before = _current.get()
    _current.set(caller)
    try:
        yield
    finally:
        _current.set(before)
