"""`with_history`."""

from lancefeed._arguments import column_names, integer
from lancefeed._position.chained import Columns, Self
from lancefeed_core.columns.form import Form
from lancefeed_core.query.history import History


def with_history(self: Self, columns: Columns, n: int, *, by: str, order_by: str) -> Self:
    """Gives each row its past, such as the items that its user saw last.

    It adds a list `<column>_history`, oldest first. That never holds the row itself, a later one or
    one of the same moment.

    Args:
        columns: A stored column, or several.
        n: The most rows that a history holds.
        by: The column that says whose past it is.
        order_by: The column that holds the time.

    Example:
        >>> clicks = lancefeed.Feed("sample/clicks")
        >>> feed = clicks.with_history("item_id", 20, by="user_id", order_by="time")
        >>> feed.head()["item_id_history"].to_pylist()
        [[], [1], [1, 2], []]
    """
    if self._chain.form != Form():
        raise ValueError("put with_history() before fill_null(), pad() and as_supervised()")
    names = tuple(column_names(columns))
    clause = History(names, integer("n", n), *column_names([by, order_by]))
    return self._derive(self._chain.with_clause(clause))
