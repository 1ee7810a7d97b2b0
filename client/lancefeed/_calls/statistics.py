"""`summary` and `value_counts`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from lancefeed._arguments import at_least, column_names
from lancefeed._position.chained import Chained, Columns
from lancefeed_core.columns.schemas import rebuilt
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.resample import Resample
from lancefeed_core.order.slice import Slice
from lancefeed_core.query.select import Select
from lancefeed_wire.v1 import lancefeed_pb2 as pb


def summary(self: Chained, columns: Columns | None = None) -> dict[str, dict[str, Any]]:
    """Works out exact statistics of this dataset's rows, on a worker.

    Args:
        columns: A name, or several. The default is all.

    Returns:
        For each column, the `count` of rows that have a value, and the `nulls`. Numbers, times and
        text also have `min` and `max`. Numbers have `mean` and the population's `std` too.

    Example:
        >>> lancefeed.Feed("sample/reviews").summary("age")["age"]
        {'count': 4, 'nulls': 2, 'min': 28, 'max': 52, 'mean': 39.0, 'std': 9.87...}
    """
    names = None if columns is None else column_names(columns)
    return _as_python(statistics_of(self, names)).to_pylist()[0]


def value_counts(
    self: Chained, column: str, *, min_count: int = 1, top: int | None = None
) -> dict[Any, int]:
    """Counts the rows of each value, the most frequent first and ties by value.

    For a column of lists it counts the items. Nulls and NaN are left out.

    Args:
        column: A column of numbers, times or text.
        min_count: Leaves out the values that are rarer.
        top: Keeps only that many values.

    Example:
        >>> lancefeed.Feed("sample/reviews").value_counts("lang")
        {'en': 4, 'de': 2}
    """
    wanted = {"min_count": at_least(0, "min_count", min_count)}
    wanted |= {} if top is None else {"top": at_least(0, "top", top)}
    found = _as_python(statistics_of(self, column_names([column]), wanted))
    counts: dict[Any, int] = {}
    for value, count in zip(found["value"].to_pylist(), found["count"].to_pylist(), strict=True):
        counts[value] = counts.get(value, 0) + count  # Several times may be one in Python.
    return counts


def statistics_of(
    dataset: Chained, names: Sequence[str] | None, counts: dict[str, Any] | None = None
) -> pa.Table:
    """Asks a worker. All hosts get the same, since neither a split nor a position counts."""
    start = dataset._run.origin
    chain = replace(start.whole_chain, split=None)
    if chain.mixture:
        raise ValueError("a mix has no end, and so no statistics: ask each of its sources")
    stages = list(chain.stages)
    while stages and not isinstance(stages[-1], Slice | Resample):
        stages.pop()  # It changes only the order of the rows, or repeats them all.
    chain = replace(chain, stages=tuple(stages))
    if chain.order.steps is None:
        raise ValueError("these rows have no end, and so no statistics: ask before repeat()")
    chain = chain if names is None else chain.with_clause(Select.of(names))
    ((table, clauses, order),) = chain.parts
    table.check_readable()
    first_epoch = start.epoch if any(isinstance(each, Repeat) for each in stages) else 0
    wanted = pb.Statistics(
        order=replace(order, first_epoch=first_epoch).to_proto(),
        epoch=start.epoch - first_epoch,
        fills=[{"name": name, "value": value} for name, value in chain.form.fills.items()],
        counts=counts,
    )
    plan = table.connection.plan(table.query(clauses), is_slow=True, statistics=wanted)
    return pa.ipc.open_stream(plan.statistics).read_all()


def _as_python(table: pa.Table) -> pa.Table:
    """Casts nanoseconds to microseconds. Python's times have no nanoseconds."""

    def coarser(kind: pa.DataType) -> pa.DataType:
        if getattr(kind, "unit", None) != "ns":
            return kind
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz)
        return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")

    return table.cast(pa.schema((f.name, rebuilt(f.type, coarser)) for f in table.schema), False)
