"""`select` and `with_columns`."""

from collections.abc import Mapping, Sequence

from lancefeed._arguments import column_names
from lancefeed._calls.sql import with_fills
from lancefeed._chain.chain import Chain
from lancefeed._position.chained import Columns, Self
from lancefeed_core.query.select import Select


def select(self: Self, columns: Columns | Mapping[str, str]) -> Self:
    """Keeps only some columns, or makes new ones with SQL. The others are never read.

    Args:
        columns: A list of names, with "a.b" for a field of a struct; or `{name: SQL}`. The names
            `_rowid` and `_rowaddr` give Lance's row ids.

    Example:
        >>> feed = lancefeed.Feed("sample/reviews")
        >>> feed.select({"liked": "stars >= 4"}).head(2).to_pydict()
        {'liked': [True, False]}
    """
    return self._derive(selected(self._chain, columns))


def with_columns(self: Self, columns: Mapping[str, str]) -> Self:
    """Adds columns that SQL makes, and keeps the others.

    Args:
        columns: `{name: SQL}`. A column that has one of these names is replaced.

    Example:
        >>> feed = lancefeed.Feed("sample/reviews", columns=["stars"])
        >>> feed.with_columns({"score": "stars * 0.5"}).head(2).to_pydict()
        {'stars': [5, 3], 'score': [2.5, 1.5]}
    """
    if not isinstance(columns, Mapping):
        raise ValueError('with_columns() takes {name: SQL expression}, such as {"n": "a + b"}')
    return self._derive(selected(self._chain, columns, kept=self._chain.storage_schema.names))


def selected(chain: Chain, columns: Columns | Mapping[str, str], kept: Sequence[str] = ()) -> Chain:
    if chain.form.supervised:
        raise ValueError("as_supervised() has chosen the columns: put select() before it")
    names = column_names(columns)
    texts = column_names(columns.values()) if isinstance(columns, Mapping) else None
    select = Select(tuple(zip(names, texts, strict=True))) if texts else Select.of(names)
    if (name := next(filter(chain.form.mentions, select.definitions), None)) is not None:
        raise ValueError(
            f"select() redefines {name!r}: put it before fill_null(), pad() and to_sparse()"
        )
    if kept:
        select = Select(tuple((dict.fromkeys(kept) | dict(select.columns)).items()))
    definitions = select.definitions
    filled = (
        (name, with_fills(chain, sql) if sql and name in definitions else sql)
        for name, sql in select.columns
    )
    return chain.with_clause(Select(tuple(filled)), written=select)
