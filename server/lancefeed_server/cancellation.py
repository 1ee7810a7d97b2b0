"""Long work looks up now and then to see whether its caller is still there."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial

from lancefeed_core.contexts import holding

_is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=lambda: False)
cancelled_when = partial(holding, _is_cancelled)  # for the work that this thread does inside


class Cancelled(ConnectionError):
    pass


def check_cancelled() -> None:
    if _is_cancelled.get()():
        raise Cancelled("the caller has gone")
