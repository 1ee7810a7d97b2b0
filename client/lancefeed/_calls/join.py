"""`join`."""

import os
from dataclasses import replace

from lancefeed._arguments import column_names
from lancefeed._chain.chain import Chain
from lancefeed._chain.table import Table
from lancefeed._position.chained import Chained, Self
from lancefeed._reader.connection import Connection, FilePath, connect
from lancefeed_core.columns.form import Form
from lancefeed_core.columns.schemas import is_list
from lancefeed_core.query.join import Join, Pin
from lancefeed_wire.v1 import lancefeed_pb2 as pb


def join(
    self: Self,
    other: Chained | FilePath,
    on: str,
    *,
    right_on: str | None = None,
    prefix: str = "",
    missing: str = "raise",
) -> Self:
    """Adds the columns of the row in another table that has this row's key.

    Rows keep their order. A list of keys gives a list of values in each added column.

    Args:
        other: A dataset on the same workers, or its URI. It may have filters, selects and joins of
            its own.
        on: The column that holds the key, of integers or text.
        right_on: The key's name in `other`, if that differs. No key may come twice there.
        prefix: Text to put before the name of each added column.
        missing: What happens if the key is null or `other` lacks it: "raise", "null", or "drop",
            which leaves out the row, or the item of a list.

    Example:
        >>> feed = lancefeed.Feed("sample/clicks").join("sample/items", on="item_id")
        >>> feed.head()["genre"].to_pylist()
        ['crime', 'travel', 'crime', 'travel']
    """
    chain = self._chain
    if chain.form.supervised:
        raise ValueError("as_supervised() has chosen the columns: put join() before it")
    on, right_on, prefix = column_names([on, on if right_on is None else right_on, prefix])
    if chain.form.mentions(on):
        raise ValueError(
            f"join() sees the stored values of {on!r}: put it before fill_null(), pad()"
        )
    schema = chain.storage_schema
    has_lists = on in schema.names and is_list(schema.field(on).type)
    dropping = pb.Join.DROP_ITEM if has_lists else pb.Join.DROP_ROW
    modes = {"raise": pb.Join.RAISE, "null": pb.Join.NULLS, "drop": dropping}
    if not isinstance(missing, str) or missing not in modes:
        raise ValueError(f"missing is 'raise', 'null' or 'drop', not {missing!r}")
    table = _table_of(other, chain.tables[0].connection)
    for own in chain.tables:
        _check_same_workers(own.connection, table.connection)
    plan, is_asked = table.plan, table.asked_version is not None
    pin = Pin(table.connection.uri.name, plan.version, plan.snapshot, plan.identity)
    clause = Join(pin, table.sent_clauses, on, right_on, prefix, modes[missing], is_asked)
    return self._derive(chain.with_clause(clause))


def _table_of(other: Chained | FilePath, own: Connection) -> Table:
    if isinstance(other, str | os.PathLike):
        _check_same_workers(own, theirs := connect(other))
        return Table.open(replace(own, uri=theirs.uri), None)
    if not isinstance(other, Chained):
        raise ValueError(
            f"join() takes a dataset of lancefeed's or its URI, not a {type(other).__name__}: "
            "write that as a table with `lancefeed import`"
        )
    chain: Chain = other._chain
    if chain.stages or chain.form != Form():
        raise ValueError(
            "the other table of a join() may have filters, selects and joins. Call shuffle(), "
            "batch(), fill_null(), pad() and their kind on the result"
        )
    chain.tables[0].check_readable()
    return chain.tables[0]


def _check_same_workers(own: Connection, theirs: Connection) -> None:
    if ({*own.uri.addresses}, own.uri.folder) != ({*theirs.uri.addresses}, theirs.uri.folder):
        raise ValueError(
            f"join() runs on the workers, so they must serve both tables. Give {theirs.uri} the "
            f"same addresses as {own.uri}, or open both by their paths"
        )
    if not theirs.storage_options <= own.storage_options:
        raise ValueError("join() reads both tables with the first one's storage_options")
