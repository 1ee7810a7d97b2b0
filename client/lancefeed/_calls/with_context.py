"""`with_context`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice

from lancefeed._arguments import column_names, integer
from lancefeed._position.chained import Self
from lancefeed_core.columns.form import Form
from lancefeed_core.order.shuffle import with_window
from lancefeed_core.query.context import MAX_OFFSETS, Context


def with_context(
    self: Self,
    offsets: Mapping[str, Iterable[int]],
    *,
    by: str | None = None,
    order_by: str | None = None,
) -> Self:
    """Gives each row the values of its neighbours in time, however the rows are shuffled.

    Each such column gets a new axis. Past the edge of a group the last row stands in, and the bool
    `<column>_mask` is false.

    Args:
        offsets: `{column: offsets}`. So `range(16)` is this row and the next 15, and -1 is the row
            before.
        by: A column. Only rows that have the same value in it are neighbours.
        order_by: The column that holds the time. Without it, rows follow each other as they were
            written.

    Example:
        >>> clicks = lancefeed.Feed("sample/clicks")
        >>> feed = clicks.with_context({"item_id": [0, 1]}, by="user_id", order_by="time")
        >>> feed.head()["item_id"].to_pylist()
        [[1, 2], [2, 3], [3, 3], [2, 2]]
    """
    chain = self._chain
    if not isinstance(offsets, Mapping) or not all(
        isinstance(o, Iterable) for o in offsets.values()
    ):
        raise ValueError('with_context() takes {column: offsets}, such as {"action": range(16)}')
    if chain.form != Form():
        raise ValueError("put with_context() before fill_null(), pad() and as_supervised()")
    listed = (
        tuple(integer("an offset", each) for each in islice(own, MAX_OFFSETS + 1))
        for own in offsets.values()
    )
    pairs = tuple(zip(column_names(offsets), listed, strict=True))
    by, order_by = (None if name is None else column_names([name])[0] for name in (by, order_by))
    clause = Context(pairs, by, order_by=order_by)
    chain = chain.with_clause(clause)
    if chain.mixture or chain.is_sliced or self._run.origin.is_midway:
        return self._derive(chain)
    rows = chain.tables[0].plan.window_rows  # which is smaller, for larger rows
    return self._derive(
        replace(chain, stages=tuple(with_window(stage, rows) for stage in chain.stages))
    )
