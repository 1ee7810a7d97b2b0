"""`write_columns`."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lancefeed._arguments import at_least, column_names
from lancefeed._chain.chain import Chain
from lancefeed._chain.identity import described, files_id
from lancefeed._chain.table import Table
from lancefeed._position.chained import Chained, Columns
from lancefeed._position.cursor import Cursor
from lancefeed._position.run import Run
from lancefeed._reader.connection import FilePath
from lancefeed_core.arrays import Indices, running_total
from lancefeed_core.columns.schemas import read_storage_schema
from lancefeed_core.messages import quoted
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.classed import Classed
from lancefeed_core.order.shuffle import Shuffling
from lancefeed_core.query.clauses import row_deciding
from lancefeed_core.query.filter import Filter
from lancefeed_core.query.pack import Pack
from lancefeed_core.query.select import Select
from lancefeed_wire.v1 import lancefeed_pb2 as pb

if TYPE_CHECKING:
    from lancefeed_server.writing.columns.destination import Destination

_IS_WANTED = "_lancefeed_wanted"
_ROWS_PER_CALL = 1 << 18


def write_columns(
    self: Chained,
    columns: Columns,
    function: Callable[[Any], Any],
    *,
    to: FilePath | None = None,
    version: int = 1,
) -> int:
    """Calls a function on each batch, and stores its results in the table, beside their rows.

    It reads only the rows that have no value yet. It commits as it goes, so it can be killed and
    run again. After `split`, each host does its own part.

    Args:
        columns: The name of the new column, or several names.
        function: Takes a batch as this dataset yields it. Returns an array with a value for each
            row, or a dict of those for several columns.
        to: The table's path or URL. Only a `grpc://` dataset needs it, since workers never write.
        version: Raise it to work all the values out anew. Readers get the old ones until all are
            there.

    Returns:
        The number of rows that it has written.

    Example:
        >>> items = lancefeed.Feed("sample/items").batch(1024)
        >>> items.write_columns("price_in_cents", lambda batch: batch["price"] * 100)
        3
        >>> lancefeed.Feed("sample/items").head()["price_in_cents"].to_pylist()
        [900, 1200, 700]
    """
    # Here, since they load Lance.
    from lancefeed_server.writing.columns.batches import Step, write_steps
    from lancefeed_server.writing.columns.definition import Definition
    from lancefeed_server.writing.columns.destination import Destination, Location
    from lancefeed_server.writing.columns.filling import Pass, fill

    chain, names = self._run.origin.whole_chain, sorted({*column_names(columns)})
    if not names or not callable(function):
        raise ValueError('write_columns() takes names and a function, as in ("score", model)')
    _check_rows_are_the_tables(chain)
    (table,), functions = chain.tables, json.loads(json.dumps(described(chain).transforms))
    called = getattr(function, "__name__", type(function).__name__)
    command = f"write_columns({', '.join(map(repr, names))}, {called})"
    wanted = Definition("write_columns", names, functions, at_least(0, "version", version), command)
    location = Location(_location_of(table, to), dict(table.connection.storage_options))
    _opened_at(destination := Destination(location, wanted), table)

    def compute(own: Pass) -> None:
        unfilled = _unfilled(chain, destination)
        if rows := unfilled.tables[0].plan.rows:
            start = Cursor(unfilled, self._run.origin.epoch)
            dataset: Any = self._with(Run(start, is_stated=True, stats=self._run.stats))
            with closing(iter(dataset)) as elements:
                steps = map(Step, elements, _offsets_by_step(start))
                write_steps(own, steps, rows, function)

    is_shared = chain.order.split.count > 1
    is_filtered = any(each.is_filter for each in table.clauses)
    return fill(destination, compute, is_shared, is_filtered)


def _check_rows_are_the_tables(chain: Chain) -> None:
    table, batch = chain.tables[0], chain.order.batch
    others = [each for each in chain.stages if not isinstance(each, Shuffling | Batch)]
    if chain.mixture or others or any(isinstance(each, Pack) for each in table.clauses):
        raise ValueError(
            "write_columns() needs each of the table's rows once, so it cannot follow pack(), "
            "mix(), resample(), repeat(), take(), skip() or shard(). Choose rows with filter(), "
            "and share them among hosts with split()"
        )
    if not batch:
        raise ValueError("write_columns() calls its function on batches: call batch() first")
    if batch.remainder == pb.Batch.DROP:
        raise ValueError("drop_remainder would leave rows without a value: pass pad_remainder=True")
    if table.asked_version is not None or table.plan.branch:
        raise ValueError(
            "write_columns() fills the latest version of a table's main branch: open it without "
            "version= or a branch"
        )
    table.check_readable()


def _location_of(table: Table, to: FilePath | None) -> str:
    from lancefeed_server.storage.root import normal_location

    uri = table.connection.uri
    if to is None and uri.workers:
        raise ValueError("workers never write, so pass the table's own path or URL as to=")
    location = normal_location(uri.name if to is None else os.fspath(to))
    is_short = not os.path.exists(location) and os.path.exists(f"{location}.lance")
    return f"{location}.lance" if is_short else location


def _opened_at(destination: "Destination", table: Table) -> Table:
    """Opens the workers' table at the destination's version, and checks that they are one."""
    snapshot = destination.snapshot
    with suppress(FileNotFoundError):
        opened = Table.open(table.connection, snapshot.dataset.version)
        if files_id(opened.plan.snapshot) == snapshot.id:
            return opened
    raise ValueError(f"{quoted(snapshot.location)} is not the table that {table.connection.uri} is")


def _unfilled(chain: Chain, destination: "Destination") -> Chain:
    """Makes the chain anew: over this host's rows that lack a value, and without those columns.

    A host's rows go by their ids, since the others may have filled some before this one began.
    """
    (table,), batch, split = chain.tables, chain.order.batching[0], chain.order.split
    own, names = replace(batch, rows=batch.rows // split.count), destination.wanted.columns
    if isinstance(own, Classed):
        own = replace(own, budget=own.budget and max(1, own.budget // split.count))
    share = f"CAST(_rowid AS BIGINT) / {own.rows} % {split.count} = {split.index}"
    tests = [*filter(None, [destination.is_blank_sql]), *([share] if split.count > 1 else [])]
    stored = read_storage_schema(table.connection.plan(table.query([])).schema).names
    # A later filter still sees a name that is no longer selected, whatever else has been renamed.
    first = [Select(((_IS_WANTED, " AND ".join(tests)),))] if tests else []
    first += [Select.of([name for name in stored if name not in names])]
    made = _opened_at(destination, table)
    for clause in (*first, *table.sent_clauses):
        if isinstance(clause, Select) and clause not in first:
            there = {*read_storage_schema(made.plan.schema).names, *clause.definitions}
            clause = Select(tuple(c for c in clause.columns if c[0] in there or c[0] not in names))
        made = made.with_clause(clause)
    read = {name for part in chain.form.supervised for name in column_names(part)}
    for name in (read & {*names}) - {*read_storage_schema(made.plan.schema).names}:
        raise ValueError(f"column {quoted(name)} is being written, so it cannot be read as well")
    made = made.with_clause(Filter(_IS_WANTED)) if tests else made
    before_batch = chain.clauses_before_batch + len(first)
    return Chain(made, (own,), form=chain.form, clauses_before_batch=before_batch)


def _offsets_by_step(start: Cursor) -> Iterator[Indices]:
    ((table, clauses, order),) = start.parts
    batch, query = order.batching[0], table.query(row_deciding(clauses))
    steps = max(1, _ROWS_PER_CALL // order.step_rows)
    for first in range(0, order.end, steps):
        stop = min(order.end, first + steps)
        wanted = {"order": order.to_proto(), "first_step": first, "stop_step": stop}
        answer = table.connection.plan(query, offsets_of=wanted | {"epoch": start.pass_number})
        ends = running_total(order.split_sizes(first, stop).sum(axis=1))[1:-1]
        for own in np.split(np.frombuffer(answer.offsets, "<i8"), ends):
            padding = batch.rows - len(own) if batch.is_padded else 0
            yield np.append(own, np.full(padding, -1)) if padding else own
