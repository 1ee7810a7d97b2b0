"""Whom this thread is working for."""

from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

from lancefeed_core.contexts import holding


@dataclass(frozen=True)
class Caller:
    """Says who is calling. Equal callers share one turn."""

    team: str = ""
    job: str = ""
    datasets: tuple[str, ...] | None = None  # patterns for those that it may open; None is all


_ANYONE = Caller()
_current: ContextVar[Caller] = ContextVar("caller", default=_ANYONE)
current = _current.get
working_for = partial(holding, _current)
