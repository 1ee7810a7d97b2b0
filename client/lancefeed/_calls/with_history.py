"""`with_history`."""

from lancefeed._arguments import column_names, integer
from lancefeed._position.chained import Columns, Self
from lancefeed_core.columns.form import Form
from lancefeed_core.query.history import History


def with_history(self: Self, columns: Columns, n: int, *, by: str, order_by: str) -> Self:
    """Gives each row its past: `with_history("item_id", 20, by="user_id", order_by="time")`.

    It adds a ragged `<column>_history` for each column, oldest first. That never holds the row
    itself, a later one or one of the same moment. A filter before the call chooses the rows that
    count, and one after it only the examples.

    Args:
        columns: A stored column, or several.
        n: The most rows that a history holds.
        by: The column that says whose past it is.
        order_by: The column that holds the time.
    """
    if self._chain.form != Form():
        raise ValueError("put with_history() before fill_null(), pad() and as_supervised()")
    names = tuple(column_names(columns))
    clause = History(names, integer("n", n), *column_names([by, order_by]))
    return self._derive(self._chain.with_clause(clause))
