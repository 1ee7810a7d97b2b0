"""A chain as Arrow record batches."""

import weakref
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise

import numpy as np
import pyarrow as pa

from lancefeed._adapters.reading import Chunks, reader_of, sources_of
from lancefeed._position.cursor import Cursor
from lancefeed._position.passes import Pass
from lancefeed._position.run import Run
from lancefeed._reader.stats import Stats
from lancefeed_core.arrays import Indices, running_total
from lancefeed_core.columns.schemas import Columns
from lancefeed_core.columns.taking import safe_to_take
from lancefeed_core.order.located import VALID


def record_batches(run: Run) -> pa.RecordBatchReader:
    chain = run.origin.rest
    form, batch = chain.form, chain.order.batch
    is_padded = (batch and batch.is_padded) or chain.order.added_columns
    if form.fills or form.pads or form.sparse or form.yield_fn or is_padded:
        raise ValueError(
            "to_arrow() gives the rows as they are stored: leave out fill_null(), pad(), "
            "to_sparse(), pad_remainder, boundaries and yield_fn"
        )
    columns, own = Columns(chain.input.schema_message), run.begin()
    run.check_hosts(own.start.whole_chain)
    reader = reader_of(own.start, sources_of(own.start, run.stats), own.start.pass_number)
    return pa.RecordBatchReader.from_batches(columns.typed, _Steps(own, Chunks(reader), columns))


def first_rows(start: Cursor, count: int) -> pa.Table:
    """Reads as few steps as hold that many rows, without the copies that fill a batch up."""
    order, columns = start.rest.order, Columns(start.chain.input.schema_message)
    sizes = order.mixed_sizes(0, min(count, order.end)).sum(axis=1) if count and order.end else []
    steps = min(order.end, int(running_total(np.array(sizes)).searchsorted(count)))
    batches, step = list[pa.RecordBatch](), 0
    sources = sources_of(start, Stats())
    while sum(map(len, batches)) < count and step < order.end:
        steps = max(steps, step + 1)
        with closing(reader_of(start, sources, start.pass_number, steps)) as reader:
            while step < steps:
                more, step_rows = reader.read(step)
                batches += (
                    safe_to_take(b).filter(b[VALID]) if VALID in order.added_columns else b
                    for b in more
                )
                step += len(step_rows)
    typed = (columns.to_typed(batch.select(columns.names)) for batch in batches)
    table = pa.Table.from_batches(typed, columns.typed)[:count]
    return table.replace_schema_metadata(columns.storage.metadata)


class _Steps(Iterator[pa.RecordBatch]):
    """Yields a record batch for each step.

    It is not a generator, which an error or Ctrl-C would end as if the rows had run out.
    """

    def __init__(self, own: Pass, chunks: Chunks, columns: Columns) -> None:
        self._order, self._chunks, self._columns = own.start.rest.order, chunks, columns
        self._progress = own.progress
        weakref.finalize(self, own.progress.close)
        self._ready: list[pa.RecordBatch] = []
        self._given = self._next_step = 0
        weakref.finalize(self, chunks.close)

    def __next__(self) -> pa.RecordBatch:
        while self._given == len(self._ready):
            if self._next_step == self._order.steps:
                self._progress.end()
                raise StopIteration
            batches, step_rows = self._chunks.read(self._next_step)
            ready = self._by_step(batches, step_rows) if self._order.batch else batches
            self._ready, self._given, self._next_step = ready, 0, self._next_step + len(step_rows)
        batch = self._columns.to_typed(self._ready[self._given])
        waiting = len(self._ready) - self._given - 1 if self._order.batch else 0
        self._progress.reach(self._next_step - waiting)
        self._given += 1
        return batch

    def _by_step(self, batches: list[pa.RecordBatch], step_rows: Indices) -> list[pa.RecordBatch]:
        table = pa.Table.from_batches(batches, self._columns.wire)
        return [
            pa.RecordBatch.from_arrays(
                list(map(_whole, table[start:stop].columns)), schema=table.schema
            )
            for start, stop in pairwise(running_total(step_rows).tolist())
        ]


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
