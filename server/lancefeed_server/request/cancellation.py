"""Long work looks up now and then to see whether its caller is still there."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from lancefeed_core.contexts import holding

POLL_SECONDS = 0.2
Result = TypeVar("Result")

_is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=lambda: False)
cancelled_when = partial(holding, _is_cancelled)  # for the work that this thread does inside


class Cancelled(ConnectionError):
    pass


def check_cancelled() -> None:
    if _is_cancelled.get()():
        raise Cancelled("the caller has gone")


def result_of(future: "Future[Result]") -> Result:
    """Waits for as long as the caller does."""
    while not (future.done() or wait([future], POLL_SECONDS).done):
        check_cancelled()
    return future.result()
