"""Finds the rows on which some work fails, by trying them in halves."""

from collections.abc import Callable, Iterator
from typing import TypeVar

Result = TypeVar("Result")


def tried_in_halves(
    attempt: Callable[[slice], Result],
    rows: slice,
    is_of_a_row: Callable[[Exception], bool],
    failure: Exception | None = None,
) -> Iterator[tuple[slice, Result | Exception]]:
    """Yields in order each run of rows that works with its result, and each bad row with its error.

    Args:
        attempt: Does the work on some of the rows.
        rows: All the rows, with a start and a stop.
        is_of_a_row: Tells whether a row may be to blame for an error. Other errors are raised.
        failure: The error that all the rows gave, if they have been tried already.
    """
    if failure is None:
        try:
            result = attempt(rows)
        except Exception as error:
            if not is_of_a_row(error):
                raise
            failure = error
        else:
            yield rows, result
            return
    if rows.stop - rows.start <= 1:
        yield rows, failure
        return
    middle = (rows.start + rows.stop) // 2
    for half in (slice(rows.start, middle), slice(middle, rows.stop)):
        yield from tried_in_halves(attempt, half, is_of_a_row)


def first_bad_row(
    attempt: Callable[[slice], object],
    count: int,
    kind: type[Exception],
    failure: Exception | None = None,
) -> tuple[int, Exception] | None:
    """Returns the first of `count` rows that raises that kind of error by itself, and the error."""
    tried = tried_in_halves(attempt, slice(0, count), lambda e: isinstance(e, kind), failure)
    return next(((rows.start, each) for rows, each in tried if isinstance(each, kind)), None)
