"""From mapped blocks to record batches, in any order, with one copy and no Python for a row."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices, ranges, running_total
from lancefeed_server.cache.layout import (
    INLINE_BYTES,
    NO_NULLS,
    NUMBER_WIDTHS,
    Layout,
    Node,
    is_large,
    is_string,
)
from lancefeed_server.cache.table_file import Damaged

MAX_BATCH_BYTES = 32 << 20  # of one buffer, unless it is one row's
_WINDOW_BITS = 30  # Arrow's views reach 2 GiB into a buffer, so a mapping is seen as several.


class _Oversized(Exception):
    pass


@dataclass
class _Items:
    """Some runs of one node's items."""

    blocks: Indices  # where the block of each starts in the mapping
    firsts: Indices
    counts: Indices | int = 1
    _indexes: dict[int, Indices] = field(default_factory=dict)

    def __getitem__(self, runs: slice) -> "_Items":
        return _Items(self.blocks[runs], self.firsts[runs])

    @property
    def total(self) -> int:
        return (
            self.counts * len(self.firsts)
            if isinstance(self.counts, int)
            else int(self.counts.sum())
        )

    def singly(self) -> "_Items":
        if isinstance(self.counts, int) and self.counts == 1:
            return self
        counts = np.broadcast_to(self.counts, self.firsts.shape)
        return _Items(np.repeat(self.blocks, counts), ranges(self.firsts, counts))

    def indexes(self, width: int) -> Indices:
        """Serves all the columns of that width that lie at a fixed place."""
        if width not in self._indexes:
            self._indexes[width] = (self.blocks >> width.bit_length() - 1) + self.firsts
        return self._indexes[width]


class Gatherer:
    """A file that changes meanwhile gives wrong values or `Damaged`, but reads nothing outside."""

    def __init__(self, layout: Layout, data: np.ndarray, flags: int) -> None:
        self._layout, self._data, self._flags = layout, data[: len(data) // 8 * 8], flags
        self._words = self._data.view(np.int64)
        self._windows = [
            pa.py_buffer(self._data[start : start + (2 << _WINDOW_BITS) - 1])
            for start in range(0, len(self._data), 1 << _WINDOW_BITS)
        ]
        self._most_bytes = MAX_BATCH_BYTES

    def batches(
        self, blocks: Indices, places: Indices, cuts: Iterable[slice], is_shuffled: bool
    ) -> Iterator[pa.RecordBatch]:
        """Gives the rows at those places of the blocks that start there. A cut with large rows
        comes in several batches."""
        rows, layout, whole = _Items(blocks, places), self._layout, {}
        try:
            if is_shuffled:
                # Each column of numbers is taken at once, while it is in the CPU's cache.
                numbers = (each for each in layout.columns if each.number in layout.fixed_places)
                whole = {each.number: self._array(each, rows) for each in numbers}
            for cut in cuts:
                yield from self._cut(rows, whole, *cut.indices(len(places))[:2])
        except (IndexError, ValueError) as error:
            raise Damaged(f"a block makes no sense: {error}") from None

    def _cut(
        self, rows: _Items, whole: dict[int, pa.Array], start: int, stop: int
    ) -> Iterator[pa.RecordBatch]:
        own = rows[start:stop]
        self._most_bytes = MAX_BATCH_BYTES if stop - start > 1 else len(self._data)
        try:
            columns = [
                whole[each.number].slice(start, stop - start)
                if each.number in whole
                else self._array(each, own)
                for each in self._layout.columns
            ]
        except _Oversized:
            if stop - start == 1:
                raise ValueError("a row is larger than its file") from None
            yield from self._cut(rows, whole, start, middle := (start + stop) // 2)
            yield from self._cut(rows, whole, middle, stop)
        else:
            yield pa.RecordBatch.from_arrays(columns, schema=self._layout.schema)

    def _array(self, node: Node, items: _Items) -> pa.Array:
        kind, count = node.kind, items.total
        if (
            node.number not in self._layout.fixed_places
            and count * max(1, node.width) > self._most_bytes
        ):
            raise _Oversized
        buffers = [self._validity(node, items.singly()) if node.flag & self._flags else None]
        if node.has_offsets:
            items = items.singly()
            words = (self._addresses(node.pointer, items.blocks) >> 3) + items.firsts
            firsts = self._words.take(words)
            counts = self._words.take(words + 1) - firsts
            child = self._array(node.children[0], _Items(items.blocks, firsts, counts))
            offsets = running_total(counts).astype(
                np.int64 if is_large(kind) else np.int32, copy=False
            )
            buffers.append(pa.py_buffer(offsets))
            if is_string(kind):
                return pa.Array.from_buffers(kind, count, [*buffers, child.buffers()[1]])
            return pa.Array.from_buffers(kind, count, buffers, children=[child])
        if not node.width:
            size = kind.list_size if pa.types.is_fixed_size_list(kind) else 1
            inner = _Items(items.blocks, items.firsts * size, items.counts * size)
            children = [self._array(each, inner) for each in node.children]
            return pa.Array.from_buffers(kind, count, buffers, children=children)
        values = self._values(node, items)
        if kind == pa.bool_():
            values = pa.py_buffer(np.packbits(np.frombuffer(values, np.uint8), bitorder="little"))
        return pa.Array.from_buffers(kind, count, [*buffers, values])

    def _values(self, node: Node, items: _Items) -> pa.Buffer:
        width = node.width
        if place := self._layout.fixed_places.get(node.number):
            return pa.py_buffer(self._data[place:].view(f"<u{width}").take(items.indexes(width)))
        starts = self._addresses(node.pointer, items.blocks) + items.firsts * width
        if isinstance(items.counts, int) and items.counts == 1 and width in NUMBER_WIDTHS:
            return pa.py_buffer(self._data.view(f"<u{width}").take(starts // width))
        return self._joined(starts, np.broadcast_to(items.counts * width, starts.shape))

    def _validity(self, node: Node, items: _Items) -> pa.Buffer | None:
        pointers = self._words.take((items.blocks >> 3) + node.nulls_pointer)
        if not len(own := np.flatnonzero(pointers != NO_NULLS)):
            return None
        is_valid = np.ones(len(pointers), np.uint8)
        is_valid[own] = self._data.take((items.blocks + pointers + items.firsts)[own])
        return pa.py_buffer(np.packbits(is_valid, bitorder="little"))

    def _addresses(self, pointer: int, blocks: Indices) -> Indices:
        return blocks + self._words.take((blocks >> 3) + pointer)

    def _joined(self, starts: Indices, sizes: Indices) -> pa.Buffer:
        """Copies those ranges of bytes end to end, as Arrow does when it casts views to strings."""
        if not len(starts):
            return pa.py_buffer(b"")
        end = len(self._data) - INLINE_BYTES
        if (
            min(starts.min(), sizes.min()) < 0
            or sizes.max() >> _WINDOW_BITS
            or (starts > end - sizes).any()
        ):
            raise ValueError("a value lies outside its file")
        views = np.zeros((len(starts), 4), np.int32)
        views[:, 0], views[:, 2], views[:, 3] = (
            sizes,
            starts >> _WINDOW_BITS,
            starts & (1 << _WINDOW_BITS) - 1,
        )
        if len(short := np.flatnonzero(sizes <= INLINE_BYTES)):
            at_any_byte = np.ndarray(end + 1, f"V{INLINE_BYTES}", self._data, strides=1)
            views[short, 1:] = at_any_byte[starts[short]].view(np.int32).reshape(-1, 3)
        buffers = [None, pa.py_buffer(views), *self._windows]
        joined = pa.Array.from_buffers(pa.binary_view(), len(starts), buffers).cast(
            pa.large_binary()
        )
        return joined.buffers()[2]
