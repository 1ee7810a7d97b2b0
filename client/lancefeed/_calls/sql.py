"""What users' SQL sees: the columns as the chain has made them so far."""

import math
from typing import Any

import pyarrow as pa

from lancefeed._chain.chain import Chain
from lancefeed_core.columns.fill import decode
from lancefeed_core.columns.schemas import read_storage_schema, wire_schema
from lancefeed_core.messages import quoted
from lancefeed_core.query.clauses import in_sql
from lancefeed_core.query.description import mentions
from lancefeed_core.query.select import Select, quote_name

_TEXT = (pa.string(), pa.large_string())


def with_fills(chain: Chain, sql: str) -> str:
    """Rewrites SQL so that it sees the values of `fill_null`.

    Nulls are filled only after a worker has run the SQL, so the SQL must fill them itself.
    """
    changed = [*chain.form.fills, *chain.form.pads]
    if not any(mentions(sql, name) or mentions(sql, name.split(".")[0]) for name in changed):
        return sql
    from lancefeed_server.sql.checks import checked, names_in  # here: sqlglot is slow to load

    named = {name.lower(): name for name in names_in(sql)}
    filled = {}
    for name in changed:
        column, _, field = name.partition(".")
        if name.lower() in named:
            filled[name.lower()] = _filled(chain, name)
        elif column.lower() in named and (mentions(sql, field.split(".")[-1]) or "." not in sql):
            raise _unseen(chain, name)
    return checked(sql, lambda name: filled.get(name.lower())) if filled else sql


def types_of(chain: Chain, names: list[str]) -> list[pa.DataType]:
    """Returns the types of quoted columns as a filter sees them, whether they are selected or
    not."""
    table = chain.tables[0]
    stored = in_sql(table.clauses)
    for later in reversed(table.clauses[len(stored) :]):
        if isinstance(later, Select):  # which only renames
            sources = {quote_name(name): quote_name(s) for name, s in later.definitions.items()}
            names = [sources.get(name, name) for name in names]
    select = Select(tuple((str(index), name) for index, name in enumerate(names)))
    selects = [each for each in stored if isinstance(each, Select)]
    plan = table.connection.plan(table.query([*selects, select]))
    return wire_schema(read_storage_schema(plan.schema)).types


def _filled(chain: Chain, name: str) -> str:
    column = quote_name(name)
    if name in chain.form.pads:
        raise _unseen(chain, name)
    (kind,), fill = types_of(chain, [column]), chain.form.fills[name]
    if kind in _TEXT:
        text = fill.decode().replace("'", "''")
        return f"coalesce({column}, '{text}')"
    if pa.types.is_boolean(kind):
        return f"coalesce({column}, {decode(fill, 'bool')})"
    if pa.types.is_integer(kind):
        spelled = str(kind).replace("uint", "UInt").replace("int", "Int")
        return f"coalesce({column}, arrow_cast('{decode(fill, str(kind))}', '{spelled}'))"
    if kind in (pa.float32(), pa.float64()):
        value: Any = float(decode(fill, f"float{kind.bit_width}"))
        number = f"arrow_cast('{'NaN' if math.isnan(value) else value}', 'Float{kind.bit_width}')"
        return f"nanvl(coalesce({column}, {number}), {number})"
    raise _unseen(chain, name)


def _unseen(chain: Chain, name: str) -> ValueError:
    call = "pad()" if name in chain.form.pads else "fill_null()"
    return ValueError(
        f"SQL cannot see what {call} makes of column {quoted(name)}: put the SQL before {call}, "
        "with coalesce() where it needs a value for nulls"
    )
