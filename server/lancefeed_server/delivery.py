"""From steps to record batches: the rows of each piece, read in storage order and then arranged."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices, ceil_div
from lancefeed_core.pieces import CHUNK_BYTES, Pieces
from lancefeed_server.arrange import arranged
from lancefeed_server.query.plan import Plan
from lancefeed_server.query.selection import Selection

_SCAN_BATCH_BYTES = 4 << 20
_GAP_BYTES_PER_COLUMN = 256  # reading through this much costs what starting a new run does
_FIRST_SAMPLE_ROWS, _SAMPLE_ROWS, _SAMPLE_BYTES = 4, 64, 4 << 20


@dataclass(frozen=True)
class Matches:
    """The rows that a plan matches, by their number."""

    plan: Plan
    selection: Selection | None

    @property
    def rows(self) -> int:
        return self.selection.rows if self.selection else self.plan.snapshot.rows

    def read(
        self, numbers: Indices, batch_rows: int, gap_rows: int = 0
    ) -> Iterator[pa.RecordBatch]:
        offsets = self.selection.offsets(numbers) if self.selection else numbers
        return self.plan.read(offsets, batch_rows, gap_rows)


def measure_row_bytes(matches: Matches) -> int:
    """From rows spread over the dataset. A few come first, in case each is a whole video."""
    widths = list(map(_fixed_width, matches.plan.wire_schema.types))
    if all(widths) or not matches.rows:
        return max(1, sum(widths))

    def sample(rows: int) -> int:
        numbers = np.unique((2 * np.arange(rows) + 1) * matches.rows // (2 * rows))
        return ceil_div(sum(batch.nbytes for batch in matches.read(numbers, rows)), len(numbers))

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
        numbers = pieces.order.row_numbers(start, end, epoch)
        if (numbers[1:] > numbers[:-1]).all():
            batches = matches.read(numbers, scan_rows, gap_rows)
        else:
            distinct, positions = _sorted(numbers)
            batches = arranged(matches.read(distinct, scan_rows, gap_rows), positions, message_rows)
        yield from _cut(batches, message_rows, start % pieces.chunk_steps * pieces.order.step_rows)


def _sorted(numbers: Indices) -> tuple[Indices, Indices]:
    """As `np.unique` with its inverse, but by a plain sort, which is several times as fast."""
    index_bits = len(numbers).bit_length()
    if int(numbers.max()).bit_length() + index_bits > 63:
        return np.unique(numbers, return_inverse=True)
    tagged = np.sort(numbers << index_bits | np.arange(len(numbers)))
    ascending = tagged >> index_bits
    is_new = np.diff(ascending, prepend=-1) > 0
    positions = np.empty_like(numbers)
    positions[tagged & ((1 << index_bits) - 1)] = np.cumsum(is_new) - 1
    return ascending[is_new], positions


def _cut(batches: Iterable[pa.RecordBatch], rows: int, done: int) -> Iterator[pa.RecordBatch]:
    """Cuts where chunks end, so that the client can use most record batches as they are."""
    for batch in batches:
        start = 0
        while start < len(batch):
            part = batch.slice(start, rows - done % rows)
            start, done = start + len(part), done + len(part)
            yield part
