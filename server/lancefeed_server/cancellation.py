"""Long work looks up now and then to see whether its caller is still there."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar

from lancefeed_core.contexts import contextmanager

_is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=lambda: False)


class Cancelled(ConnectionError):
    pass


@contextmanager
def cancelled_when(condition: Callable[[], bool]) -> Iterator[None]:
    """For the work that this thread does inside."""
    before = _is_cancelled.get()
    _is_cancelled.set(condition)
    try:
        yield
    finally:
        _is_cancelled.set(before)


def check_cancelled() -> None:
    if _is_cancelled.get()():
        raise Cancelled("the caller has gone")
