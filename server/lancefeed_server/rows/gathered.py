"""Record batches in memory, from which rows are taken in any order with the fewest copies."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import Indices, ranges, running_total
from lancefeed_core.columns.schemas import batch_bytes, is_list, is_number

_LONG_ROW_BYTES = 128

# From some positions, to a function from a part of them to a column's rows there.
Taker = Callable[[np.ndarray], Callable[[slice], pa.Array]]


class TooLarge(Exception):
    """The rows take more than they may."""


class Gathered:
    """Holds rows that were read in one order, and gives them in another.

    Each column is let go as its rows are taken, so it serves once.
    """

    def __init__(self, batches: Iterable[pa.RecordBatch], limit_bytes: float) -> None:
        held, self.nbytes = [], 0
        for batch in batches:
            held.append(batch.columns)
            self.nbytes += batch_bytes(batch)
            if self.nbytes > limit_bytes:
                raise TooLarge
        self._names, columns = batch.schema.names, list(zip(*held, strict=True))
        self._columns = (columns.pop(0) for _ in self._names)
        self._takers = map(_taker, self._columns)

    def joined(self) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays(list(map(pa.concat_arrays, self._columns)), self._names)

    def batches(self, positions: Indices, cuts: Iterable[slice]) -> Iterator[pa.RecordBatch]:
        narrow = positions.astype(np.int32)  # each column reads them all
        columns = [taker(narrow) for taker in self._takers]
        for rows in cuts:
            yield pa.RecordBatch.from_arrays([take(rows) for take in columns], names=self._names)


def side_by_side(
    sources: list[Iterator[pa.RecordBatch]], schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    """Joins the columns of several streams.

    Each source has some columns of the same rows, in batches of its own sizes.
    """
    left: list = [None] * len(sources)
    while all(left := [own or next(more, None) for own, more in zip(left, sources, strict=True)]):
        rows = min(map(len, left))
        found = {name: batch[name][:rows] for batch in left for name in batch.schema.names}
        yield pa.RecordBatch.from_arrays([found[name] for name in schema.names], schema=schema)
        left = [batch[rows:] for batch in left]


def _taker(chunks: tuple[pa.Array, ...]) -> Taker:
    kind = chunks[0].type
    if pa.types.is_primitive(kind):  # all at once, while the column is in the CPU's cache
        column = pa.concat_arrays(chunks)
        return lambda positions: pc.take(column, positions, boundscheck=False).__getitem__
    take = _long_rows_taker(chunks) or partial(_take, pa.concat_arrays(chunks))
    return lambda positions: lambda rows: take(positions[rows])


def _long_rows_taker(chunks: tuple[pa.Array, ...]) -> Callable[[Indices], pa.Array] | None:
    """Views point into the chunks, so each row is copied once: to where it is sent from."""
    kind, count, as_bytes = chunks[0].type, sum(map(len, chunks)), list(map(_as_bytes, chunks))
    if any(each is None for each in as_bytes):
        return None
    if count * _LONG_ROW_BYTES > sum(each.nbytes for each in chunks):
        return None
    _, views, *data = pa.concat_arrays([each.cast(pa.binary_view()) for each in as_bytes]).buffers()
    views = np.frombuffer(views, "V16", count)

    def take(positions: Indices) -> pa.Array:
        buffers = [None, pa.py_buffer(views.take(positions).view(np.uint8)), *data]
        taken = pa.Array.from_buffers(pa.binary_view(), len(positions), buffers)
        return _from_bytes(taken.cast(pa.large_binary()), kind)

    return take


def _as_bytes(array: pa.Array) -> Any:
    """Views each row as a string, without a copy, or returns None if its values do not lie together
    so."""
    kind = array.type
    if array.null_count:
        return None
    if kind in (pa.binary(), pa.string(), pa.large_binary(), pa.large_string()):
        return array.view(pa.binary() if kind in (pa.binary(), pa.string()) else pa.large_binary())
    if not is_list(kind) or not is_number(kind.value_type) or array.values.null_count:
        return None
    if pa.types.is_fixed_size_list(kind):
        offsets = (array.offset + np.arange(len(array) + 1)) * kind.list_size
    else:
        offsets = array.offsets.to_numpy()
    edges = np.add(offsets, array.values.offset, dtype=np.int64) * kind.value_type.byte_width
    buffers = [None, pa.py_buffer(edges), array.values.buffers()[1] or pa.py_buffer(b"")]
    return pa.Array.from_buffers(pa.large_binary(), len(array), buffers)


def _from_bytes(rows: pa.Array, kind: pa.DataType) -> pa.Array:
    _, offsets, data = rows.buffers()
    edges = np.frombuffer(offsets, np.int64, len(rows) + 1)
    is_large = kind in (pa.large_binary(), pa.large_string()) or pa.types.is_large_list(kind)
    width = kind.value_type.byte_width if is_list(kind) else 1
    splits = pa.py_buffer((edges // width).astype(np.int64 if is_large else np.int32))
    if not is_list(kind):
        return pa.Array.from_buffers(kind, len(rows), [None, splits, data])
    values = pa.Array.from_buffers(kind.value_type, int(edges[-1]) // width, [None, data])
    buffers = [None] if pa.types.is_fixed_size_list(kind) else [None, splits]
    return pa.Array.from_buffers(kind, len(rows), buffers, children=[values])


def _take(array: pa.Array, rows: Indices) -> pa.Array:
    """Takes these rows of an array.

    Arrow takes a list's values one by one. Seen as a string, each list is a single copy.
    """
    kind = array.type
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind)) or array.null_count:
        return array.take(rows)
    if (as_bytes := _as_bytes(array)) is not None:
        return _from_bytes(as_bytes.take(rows), kind)
    offsets = array.offsets.to_numpy()
    starts = offsets[rows].astype(np.int64)
    lengths = offsets[rows + 1] - starts
    splits = pa.array(running_total(lengths), array.offsets.type)
    return type(array).from_arrays(splits, _take(array.values, ranges(starts, lengths)), kind)
