"""`filter`."""

import pyarrow as pa
import pyarrow.compute as pc

from lancefeed._calls.chained import Self
from lancefeed._chain.chain import Chain
from lancefeed._chain.expressions import to_filter
from lancefeed_core.columns.schemas import read_storage_schema, wire_schema
from lancefeed_core.query.clauses import in_sql
from lancefeed_core.query.filter import Filter
from lancefeed_core.query.select import Select, quote_name


def filter(self: Self, predicate: str | pc.Expression) -> Self:
    """Keeps the rows that match Lance SQL, such as `"lang = 'en' AND stars > 0"`, or a
    `pyarrow.compute` expression."""
    chain = self._chain
    if isinstance(predicate, pc.Expression):
        clause = to_filter(predicate, chain.storage_schema, lambda names: _types_of(chain, names))
    elif isinstance(predicate, str):
        clause = Filter(predicate)
    else:
        raise ValueError(
            f"a filter is a string of Lance SQL or a pyarrow expression, not {predicate!r:.80}"
        )
    return self._derive(chain.with_clause(clause))


def _types_of(chain: Chain, names: list[str]) -> list[pa.DataType]:
    """Of columns as a filter sees them, whether they are selected or not."""
    table = chain.tables[0]
    stored = in_sql(table.clauses)
    for later in reversed(table.clauses[len(stored) :]):
        if isinstance(later, Select):  # which only renames
            sources = {quote_name(name): quote_name(s) for name, s in later.definitions.items()}
            names = [sources.get(name, name) for name in names]
    select = Select(tuple((str(index), name) for index, name in enumerate(names)))
    selects = [each for each in stored if not each.is_filter]
    plan = table.connection.plan(table.query([*selects, select]))
    return wire_schema(read_storage_schema(plan.schema)).types
