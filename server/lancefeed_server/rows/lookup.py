"""Reads the rows that other rows refer to: at random, with repeats, and once for a whole piece."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from lancefeed_core.arrays import Indices, distinct_and_places
from lancefeed_core.columns.schemas import batch_bytes
from lancefeed_server.rows.gathered import Gathered, TooLarge
from lancefeed_server.rows.rows import Rows, Wanted
from lancefeed_server.storage.scan import BATCH_BYTES, GAP_BYTES_PER_COLUMN
from lancefeed_server.storage.sizes import fixed_width


def looked_up(
    rows: Rows, numbers: Indices, cuts: Sequence[slice], limit_bytes: float
) -> Iterator[pa.RecordBatch]:
    """Gives a batch for each of those parts of `numbers`."""
    if not len(numbers):
        return iter([pa.RecordBatch.from_pylist([], rows.columns.wire)] * len(cuts))
    if rows.holds(numbers):
        return (_in_one_batch(rows, numbers[cut], limit_bytes) for cut in cuts)
    distinct, positions = distinct_and_places(numbers)
    widths = list(map(fixed_width, rows.columns.wire.types))
    row_bytes = max(1, sum(widths), 0 if all(widths) else rows.plan.snapshot.stored_row_bytes)
    gap_rows = GAP_BYTES_PER_COLUMN * len(widths) // row_bytes
    wanted = Wanted(distinct, max(1, BATCH_BYTES // row_bytes), gap_rows, limit_bytes=limit_bytes)
    return Gathered(rows.read(wanted), limit_bytes).batches(positions, cuts)


def _in_one_batch(rows: Rows, numbers: Indices, limit_bytes: float) -> pa.RecordBatch:
    batches = list[pa.RecordBatch]()
    for batch in rows.read(Wanted(numbers, max(1, len(numbers)), limit_bytes=limit_bytes)):
        batches.append(batch)
        if sum(map(batch_bytes, batches)) > limit_bytes:
            raise TooLarge
    if len(batches) == 1:
        return batches[0]
    return pa.concat_batches(batches or [pa.RecordBatch.from_pylist([], rows.columns.wire)])
