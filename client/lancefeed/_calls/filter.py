"""`filter`."""

import pyarrow.compute as pc

from lancefeed._calls.sql import types_of, with_fills
from lancefeed._chain.expressions import to_filter
from lancefeed._position.chained import Self
from lancefeed_core.query.filter import Filter


def filter(self: Self, predicate: str | pc.Expression) -> Self:
    """Keeps the rows that match a condition. It runs in storage, on Lance's indexes.

    Args:
        predicate: SQL, or a `pyarrow.compute` expression. After several calls, a row must match
            them all.

    Example:
        >>> feed = lancefeed.Feed("sample/reviews").filter("lang = 'en' AND stars > 3")
        >>> feed.head()["id"].to_pylist()
        [0, 2, 5]
    """
    chain = self._chain
    if isinstance(predicate, pc.Expression):
        clause = to_filter(predicate, chain.storage_schema, lambda names: types_of(chain, names))
    elif isinstance(predicate, str):
        clause = Filter(predicate)
    else:
        raise ValueError(
            f"a filter is a string of Lance SQL or a pyarrow expression, not {predicate!r:.80}"
        )
    sql = with_fills(chain, clause.sql)
    filled = clause if sql == clause.sql else Filter(sql)
    return self._derive(chain.with_clause(filled, written=clause))
