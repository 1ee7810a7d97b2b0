"""From record batches to blocks."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices
from lancefeed_server.cache.layout import (
    INLINE_BYTES,
    NO_NULLS,
    POINTER_BYTES,
    Layout,
    Node,
    aligned,
    is_large,
    is_string,
)
from lancefeed_server.cache.table_file import Block
from lancefeed_wire.buffers import allocate


class _Buffer(NamedTuple):
    """One of a node's, for several blocks."""

    pointer: int
    data: np.ndarray  # as bytes
    starts: Indices  # of each block's part of them
    stops: Indices
    origins: Indices  # the byte at which each block's readers take that part to start
    flag: int = 0  # for a buffer of nulls, which a block has only if it needs it


def blocks_of(layout: Layout, batch: pa.RecordBatch, numbers: list[int]) -> list[Block]:
    """Lays a batch out as blocks.

    The batch has the rows of those blocks. Only the last may be short.
    """
    edges = np.minimum(np.arange(len(numbers) + 1) * layout.block_rows, len(batch))
    origins = np.zeros(len(numbers), np.int64)
    nodes = zip(layout.columns, batch.columns, strict=True)
    buffers = [each for node, array in nodes for each in _buffers(node, array, edges, origins)]

    fixed = {each.pointer: layout.fixed_places.get(each.number) for each in layout.columns}
    ends = [
        place + aligned(layout.block_rows * c.width)
        for c in layout.columns
        if (place := fixed[c.pointer])
    ]
    sizes = np.full(len(numbers), max([layout.pointers * POINTER_BYTES, *ends]))
    pointers, flags = np.full((len(numbers), layout.pointers), NO_NULLS), np.zeros_like(sizes)
    places = []
    for buffer in buffers:
        lengths = buffer.stops - buffer.starts
        if place := fixed.get(buffer.pointer):
            places.append(np.full_like(sizes, place))
        else:
            places.append(sizes)
            sizes = sizes + (lengths + POINTER_BYTES - 1) // POINTER_BYTES * POINTER_BYTES
        is_there = lengths > 0 if buffer.flag else slice(None)
        pointers[is_there, buffer.pointer] = (places[-1] - buffer.origins)[is_there]
        flags[is_there] |= buffer.flag

    block_edges = np.append(0, np.cumsum(sizes + aligned(INLINE_BYTES)))
    out = allocate(int(block_edges[-1]))
    out[:] = 0  # So that no bytes of another table's stay in the gaps.
    target, header_bytes = out.data, layout.pointers * POINTER_BYTES
    for start, header in zip(block_edges.tolist(), pointers.view(np.uint8), strict=False):
        target[start : start + header_bytes] = header.data
    for buffer, own in zip(buffers, places, strict=True):
        source, spans = buffer.data.data, [block_edges[:-1] + own, buffer.starts, buffer.stops]
        for place, start, stop in zip(*(each.tolist() for each in spans), strict=True):
            target[place : place + stop - start] = source[start:stop]
    parts = zip(numbers, pairwise(block_edges.tolist()), flags.tolist(), strict=True)
    return [Block(number, target[start:stop], own) for number, (start, stop), own in parts]


def _buffers(node: Node, array: pa.Array, edges: Indices, origins: Indices) -> Iterator[_Buffer]:
    """Yields the buffers of one node.

    `edges` cut its items into blocks. Readers know each block's first item by its `origin`.
    """
    kind, count, starts, stops = node.kind, len(array), edges[:-1], edges[1:]
    if array.null_count:
        is_valid = array.is_valid().to_numpy(zero_copy_only=False)
        has_null = np.diff(np.flatnonzero(~is_valid).searchsorted(edges)) > 0
        own_stops = np.where(has_null, stops, starts)
        yield _Buffer(
            node.nulls_pointer, is_valid.view(np.uint8), starts, own_stops, origins, node.flag
        )
    if node.has_offsets:
        width = 8 if is_large(kind) else 4
        offsets = (
            _bytes_of(array, count + 1, width).view(f"<i{width}").astype(np.int64)
            if count
            else np.zeros(1, np.int64)
        )
        first, last = int(offsets[0]), int(offsets[-1])
        offsets -= first
        yield _Buffer(
            node.pointer, offsets.view(np.uint8), 8 * starts, 8 * (stops + 1), 8 * origins
        )
        if is_string(kind):
            items = pa.Array.from_buffers(
                pa.uint8(), last, [None, array.buffers()[2] or pa.py_buffer(b"")]
            )
        else:
            items = array.values
        yield from _buffers(node.children[0], items[first:last], offsets[edges], offsets[starts])
    elif pa.types.is_fixed_size_list(kind):
        size = kind.list_size
        items = array.values.slice(array.offset * size, count * size)
        yield from _buffers(node.children[0], items, edges * size, origins * size)
    elif pa.types.is_struct(kind):
        for at, child in enumerate(node.children):
            yield from _buffers(child, array.field(at), edges, origins)
    else:
        values, width = array.cast(pa.uint8()) if kind == pa.bool_() else array, node.width
        yield _Buffer(
            node.pointer,
            _bytes_of(values, count, width),
            starts * width,
            stops * width,
            origins * width,
        )


def _bytes_of(array: pa.Array, count: int, width: int) -> np.ndarray:
    """Gives that many of its values or its offsets."""
    if not count:
        return np.zeros(0, np.uint8)
    return np.frombuffer(array.buffers()[1], np.uint8, count * width, array.offset * width)
