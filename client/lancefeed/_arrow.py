"""A chain as Arrow record batches."""

from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise

import pyarrow as pa

from lancefeed._chain import Chain
from lancefeed._reader.mixing import MixReader
from lancefeed._reader.read_ahead import Reader
from lancefeed._reader.stats import Stats
from lancefeed._reading import reader_of, sources_of
from lancefeed_core.arrays import running_total
from lancefeed_core.columns.schemas import Columns


def record_batches(chain: Chain, pass_number: int, stats: Stats) -> pa.RecordBatchReader:
    form, batch = chain.form, chain.order.batch
    is_padded = (batch and batch.is_padded) or chain.order.added_columns
    if form.fills or form.pads or form.sparse or form.yield_fn or is_padded:
        raise ValueError(
            "to_arrow() gives the rows as they are stored: leave out fill_null(), pad(), "
            "to_sparse(), pad_remainder, boundaries and yield_fn"
        )
    columns = Columns(chain.plan.schema)
    reader = reader_of(chain, sources_of(chain, columns.wire, stats), pass_number)
    steps = _steps(chain, reader, columns.wire)
    return pa.RecordBatchReader.from_batches(columns.typed, map(columns.to_typed, steps))


def _steps(chain: Chain, reader: Reader | MixReader, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    step = 0
    with closing(reader):
        while step != chain.order.steps:
            batches, step_rows = reader.read(step)
            step += len(step_rows)
            if not chain.order.batch:
                yield from batches
                continue
            table = pa.Table.from_batches(batches, schema)
            for start, stop in pairwise(running_total(step_rows).tolist()):
                columns = [_whole(column) for column in table[start:stop].columns]
                yield pa.RecordBatch.from_arrays(columns, schema=schema)


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
