"""How functions fail."""

import re
from collections.abc import Iterable

_OF_STORAGE = re.compile(r"LanceError\(IO\)|Generic \w+ error|AWS Error|google::cloud|Azure Error")
_QUOTED = re.compile(r"'.*?'|\".*?\"")  # It may be a cell's text, or a file's name.


class CallError(ValueError):
    """A function has failed on the rows that it was given."""

    places: tuple[int, ...] = ()  # of those that are at fault, if that is known
    label = ""  # of the function, if it has ended its process or was ended
    trace = ""  # the lines of the function's own traceback

    def at(self, places: Iterable[int]) -> "CallError":
        self.places = tuple(map(int, places))
        return self


class RowError(ValueError):
    """A fault in one row of the batch."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


class Crash(CallError):
    """A function has ended its process, or raised what is no `Exception`.

    The row is not known.
    """


class Overdue(CallError):
    """A function has been ended for taking too long."""


def with_trace(error: Exception, where: str = "") -> str:
    """Gives its message, and on further lines how the function came to raise it."""
    return "\n".join(filter(None, [f"{error}{where}", getattr(error, "trace", "")]))


def is_outage(error: BaseException | None) -> bool:
    """Tells whether it is the machine that failed, and not the row.

    Some parsers raise a bare `OSError` for bad bytes, and some clients wrap a failure of the
    network in an error of their own.
    """
    while error is not None:
        if isinstance(error, ConnectionError | TimeoutError | MemoryError):
            return True
        is_of_storage = _OF_STORAGE.search(_QUOTED.sub("", str(error)))
        if isinstance(error, OSError) and (error.errno or is_of_storage):
            return True
        error = error.__cause__ or error.__context__
    return False
