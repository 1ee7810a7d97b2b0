"""Puts rows that were read in storage order into the order in which they are delivered."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import (
    Indices,
    ascends,
    distinct_and_places,
    ranges,
    running_total,
)
from lancefeed_core.columns.schemas import batch_bytes, is_list, is_number
from lancefeed_server.cache.disk import RowFiles
from lancefeed_server.rows.rows import Rows, TooLarge, Wanted

_LONG_ROW_BYTES = 128


@dataclass(frozen=True)
class Arranged(Rows):
    """Gives rows in any order, and any number of times."""

    inner: Rows

    @property
    def key(self) -> str:
        return self.inner.key

    @property
    def steady(self) -> Rows:
        return self.inner

    def takes_any_order(self, count: int) -> bool:
        return True

    def files(self, numbers: Indices) -> RowFiles | None:
        return self.inner.files(numbers)

    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        if wanted.held and (batch := wanted.held(wanted)):
            return iter([batch])
        numbers, scan_rows = wanted.numbers, wanted.scan_rows or wanted.batch_rows
        if self.inner.takes_any_order(len(numbers)) or ascends(numbers):
            limit_bytes = wanted.limit_bytes
            return self.inner.read(
                Wanted(numbers, scan_rows, wanted.gap_rows, limit_bytes=limit_bytes)
            )
        distinct, positions = distinct_and_places(numbers)
        batches = self.inner.read(Wanted(distinct, scan_rows, wanted.gap_rows))
        limit_bytes = wanted.limit_bytes * len(distinct) / len(numbers)
        return _arranged(batches, positions, wanted.batches, limit_bytes)


def _arranged(
    batches: Iterable[pa.RecordBatch], positions: Indices, cuts: Iterable[slice], limit_bytes: float
) -> Iterator[pa.RecordBatch]:
    """The rows at `positions` of all the batches."""
    names, parts = gather(batches, limit_bytes)
    takers = [_taker(parts.pop(0), positions) for _ in names]
    for rows in cuts:
        yield pa.RecordBatch.from_arrays([take(rows) for take in takers], names=names)


def _taker(chunks: list[pa.Array], positions: Indices) -> Callable[[slice], pa.Array]:
    """A function from a part of the positions to the column's rows at them."""
    kind = chunks[0].type
    if pa.types.is_primitive(kind):  # all at once, while the column is in the CPU's cache
        return pc.take(pa.concat_arrays(chunks), positions, boundscheck=False).__getitem__
    as_bytes = list(map(_as_bytes, chunks))
    if any(each is None for each in as_bytes) or sum(map(len, chunks)) * _LONG_ROW_BYTES > sum(
        c.nbytes for c in chunks
    ):
        column = pa.concat_arrays(chunks)
        return lambda rows: _take(column, positions[rows])
    # Views point into the chunks, so each row is copied once: to where it is sent from.
    _, views, *data = pa.concat_arrays([each.cast(pa.binary_view()) for each in as_bytes]).buffers()
    views = np.frombuffer(views, "V16", sum(map(len, chunks)))

    def take(rows: slice) -> pa.Array:
        chosen = views.take(positions[rows])
        buffers = [None, pa.py_buffer(chosen.view(np.uint8)), *data]
        taken = pa.Array.from_buffers(pa.binary_view(), len(chosen), buffers)
        return _from_bytes(taken.cast(pa.large_binary()), kind)

    return take


def _as_bytes(array: pa.Array) -> Any:
    """Each row as a string, without a copy; None if its values do not lie together so."""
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


def gather(
    batches: Iterable[pa.RecordBatch], limit_bytes: float
) -> tuple[list[str], list[list[pa.Array]]]:
    held, size = [], 0
    for batch in batches:
        held.append(batch.columns)
        size += batch_bytes(batch)
        if size > limit_bytes:
            raise TooLarge
    return batch.schema.names, list(map(list, zip(*held, strict=True)))


def _take(array: pa.Array, rows: Indices) -> pa.Array:
    """Arrow takes a list's values one by one. Seen as a string, each list is a single copy."""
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
