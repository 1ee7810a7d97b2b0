"""`head`."""

import pyarrow as pa

from lancefeed._adapters.arrow import first_rows
from lancefeed._arguments import at_least
from lancefeed._position.chained import Chained


def head(self: Chained, n: int = 5) -> pa.Table:
    """Returns the first rows of the next pass as a `pyarrow.Table`, and counts as no pass itself.

    The rows have their nulls, and no padding.

    Args:
        n: How many rows.

    Example:
        >>> lancefeed.Feed("sample/reviews", columns=["id", "age"]).head(2).to_pylist()
        [{'id': 0, 'age': 31}, {'id': 1, 'age': None}]
    """
    run = self._run
    return first_rows(run.pass_at(run.upcoming), at_least(0, "n", n))
