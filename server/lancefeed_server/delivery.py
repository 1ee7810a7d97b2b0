"""From steps to record batches: the rows of each piece, read in storage order and then arranged."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lancefeed_server.plan import Plan
from lancefeed_server.selection import Selection
from lancefeed_wire.arrays import Indices, ceil_div
from lancefeed_wire.pieces import CHUNK_BYTES, MAX_BATCH_BYTES, Pieces

_SCAN_BATCH_BYTES = 4 << 20
_GAP_BYTES_PER_COLUMN = 256  # reading through this much costs what starting a new run does
_FIRST_SAMPLE_ROWS, _SAMPLE_ROWS, _SAMPLE_BYTES = 4, 64, 4 << 20


@dataclass(frozen=True)
class Matches:
    """The rows that a plan matches, by rank."""

    plan: Plan
    selection: Selection | None

    @property
    def rows(self) -> int:
        return self.selection.rows if self.selection else self.plan.snapshot.rows

    def read(self, ranks: Indices, batch_rows: int, gap_rows: int = 0) -> Iterator[pa.RecordBatch]:
        offsets = self.selection.offsets(ranks) if self.selection else ranks
        return self.plan.read(offsets, batch_rows, gap_rows)


def measure_row_bytes(matches: Matches) -> int:
    """From rows spread over the dataset. A few come first, in case each is a whole video."""
    widths = list(map(_fixed_width, matches.plan.wire_schema.types))
    if all(widths) or not matches.rows:
        return max(1, sum(widths))

    def sample(rows: int) -> int:
        ranks = np.unique((2 * np.arange(rows) + 1) * matches.rows // (2 * rows))
        return ceil_div(sum(batch.nbytes for batch in matches.read(ranks, rows)), len(ranks))

    first = sample(_FIRST_SAMPLE_ROWS)
    rows = min(_SAMPLE_ROWS, _SAMPLE_BYTES // max(1, first))
    return max(1, sample(rows) if rows > _FIRST_SAMPLE_ROWS else first)


def _fixed_width(kind: pa.DataType) -> int:
    """In bytes; zero if values vary in size."""
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size * _fixed_width(kind.value_type)
    is_fixed = pa.types.is_primitive(kind) or pa.types.is_fixed_size_binary(kind)
    return ceil_div(kind.bit_width, 8) if is_fixed else 0


def deliver(
    matches: Matches, pieces: Pieces, first: int, stop: int, epoch: int
) -> Iterator[pa.RecordBatch]:
    """The rows of steps [first, stop), in record batches of a good size for one message."""
    chunk_rows = pieces.chunk_steps * pieces.order.step_rows
    message_rows = ceil_div(chunk_rows, ceil_div(chunk_rows * pieces.row_bytes, CHUNK_BYTES))
    scan_rows = message_rows * max(1, _SCAN_BATCH_BYTES // (message_rows * pieces.row_bytes))
    gap_rows = _GAP_BYTES_PER_COLUMN * pieces.columns // pieces.row_bytes
    for start, end in pieces.covering(first, stop):
        ranks = pieces.order.ranks(start, end, epoch)
        if (ranks[1:] > ranks[:-1]).all():
            yield from _cut(matches.read(ranks, scan_rows, gap_rows), message_rows)
        else:
            distinct, positions = np.unique(ranks, return_inverse=True)
            held = _gather(matches.read(distinct, scan_rows, gap_rows))
            for row in range(0, len(positions), message_rows):
                yield held.take(positions[row : row + message_rows])


def _cut(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Cuts at multiples of `rows`, so that most chunks come from one record batch."""
    done = 0
    for batch in batches:
        start = 0
        while start < len(batch):
            part = batch.slice(start, rows - done % rows)
            start, done = start + len(part), done + len(part)
            yield part


def _gather(batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.get_total_buffer_size()
        if size > 2 * MAX_BATCH_BYTES - _SCAN_BATCH_BYTES:
            raise ValueError(
                "the rows that are shuffled together take over 2 GiB, far more than a sample "
                "suggested: use a smaller batch, or filter out the largest rows"
            )
    return held[0] if len(held) == 1 else pa.concat_batches(held)
