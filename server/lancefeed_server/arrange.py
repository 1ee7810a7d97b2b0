"""Puts rows that were read in storage order into the order in which they are delivered."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices, ranges, running_total


class TooLarge(Exception):
    """The rows take more than they may."""


def arranged(
    batches: Iterable[pa.RecordBatch], positions: Indices, batch_rows: int, limit_bytes: float
) -> Iterator[pa.RecordBatch]:
    """The rows at `positions` of all the batches."""
    names, parts = _gather(batches, limit_bytes)
    columns, is_narrow = [], []
    while parts:
        column = pa.concat_arrays(parts.pop(0))
        # A column of single numbers fits the CPU's cache, so it is best done whole, and now.
        is_narrow.append(pa.types.is_primitive(column.type))
        columns.append(column.take(positions) if is_narrow[-1] else column)
    for start in range(0, len(positions), batch_rows):
        wanted = positions[start : start + batch_rows]
        taken = [
            column.slice(start, batch_rows) if is_done else _take(column, wanted)
            for column, is_done in zip(columns, is_narrow, strict=True)
        ]
        yield pa.RecordBatch.from_arrays(taken, names=names)


def _gather(
    batches: Iterable[pa.RecordBatch], limit_bytes: float
) -> tuple[list[str], list[list[pa.Array]]]:
    held, size = [], 0
    for batch in batches:
        held.append(batch.columns)
        size += batch.nbytes
        if size > limit_bytes:
            raise TooLarge
    return batch.schema.names, list(map(list, zip(*held, strict=True)))


def _take(array: pa.Array, rows: Indices) -> pa.Array:
    """Arrow takes a list's values one by one. Seen as a string, each list is a single copy."""
    kind = array.type
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind)) or array.null_count:
        return array.take(rows)
    offsets, values = array.offsets.to_numpy(), array.values
    starts = offsets[rows].astype(np.int64)
    lengths = offsets[rows + 1] - starts
    splits = running_total(lengths)
    if not splits[-1] or values.null_count or not _is_number(values.type):
        taken = _take(values, ranges(starts, lengths))
    else:
        edges = np.add(offsets, values.offset, dtype=np.int64) * values.type.byte_width
        buffers = [None, pa.py_buffer(edges), values.buffers()[1]]
        data = pa.Array.from_buffers(pa.large_binary(), len(array), buffers).take(rows).buffers()[2]
        taken = pa.Array.from_buffers(values.type, int(splits[-1]), [None, data])
    return type(array).from_arrays(pa.array(splits, array.offsets.type), taken, kind)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)
