"""Which documents make up each packed sequence. Stored states depend on this arithmetic."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lancefeed_core.arrays import Indices, ceil_div, ranges, running_total

MAX_LENGTH = 1 << 24
_BLOCK_DOCUMENTS = 64
_GROUP_SEQUENCES, _MAX_GROUP_DOCUMENTS = 256, 1 << 15
_GROUPS_AT_ONCE = 512
_WINDOW_TOKENS, _MIN_WINDOW_ROWS, _MAX_WINDOW_ROWS = 1 << 23, 1024, 1 << 19


def window_rows_for(length: int) -> int:
    return min(_MAX_WINDOW_ROWS, max(_MIN_WINDOW_ROWS, _WINDOW_TOKENS // length))


@dataclass(frozen=True)
class Segments:
    """Parts of documents, in the order in which they fill some sequences."""

    sequences: Indices  # which of those that were asked for
    documents: Indices
    starts: Indices  # inside the document
    sizes: Indices


class Packing(Protocol):
    count: int
    nbytes: int

    def segments(self, sequences: Indices) -> Segments:
        """Of sequences in any order."""


class Joined:
    """The documents end to end, cut wherever a sequence ends."""

    def __init__(self, lengths: np.ndarray, extra: int, length: int) -> None:
        """Each document takes its length and `extra` more."""
        self._lengths, self._extra, self._length = lengths, extra, length
        firsts = np.arange(0, len(lengths), _BLOCK_DOCUMENTS)
        sums = np.add.reduceat(lengths, firsts, dtype=np.int64) if len(firsts) else firsts
        self._block_starts = running_total(sums + extra * np.diff(firsts, append=len(lengths)))
        self.count = ceil_div(int(self._block_starts[-1]), length)
        self.nbytes = self._block_starts.nbytes

    def segments(self, sequences: Indices) -> Segments:
        firsts = sequences * self._length
        stops = np.minimum(firsts + self._length, self._block_starts[-1])
        low, high = (self._block_starts.searchsorted(at, "right") - 1 for at in (firsts, stops - 1))
        blocks = np.unique(ranges(low, high + 1 - low))
        documents = (blocks[:, None] * _BLOCK_DOCUMENTS + np.arange(_BLOCK_DOCUMENTS)).ravel()
        sizes = self._lengths.take(documents, mode="clip").astype(np.int64) + self._extra
        sizes[documents >= len(self._lengths)] = 0
        ends = (sizes.reshape(len(blocks), -1).cumsum(1) + self._block_starts[blocks, None]).ravel()
        documents, ends, sizes = (each[sizes > 0] for each in (documents, ends, sizes))
        low, high = ends.searchsorted(firsts, "right"), ends.searchsorted(stops)
        chosen, owners = ranges(low, high + 1 - low), np.repeat(np.arange(len(low)), high + 1 - low)
        begins = ends[chosen] - sizes[chosen]
        start, end = np.maximum(begins, firsts[owners]), np.minimum(ends[chosen], stops[owners])
        return Segments(owners, documents[chosen], start - begins, end - start)


class Whole:
    """No document is cut. Each group of neighbours is packed first-fit, the longest first."""

    def __init__(self, sizes: np.ndarray, length: int) -> None:
        """A size is at most `length`. Documents of size 0 are left out."""
        self._sizes = sizes
        edges = _group_edges(sizes, length)
        orders, counts = [np.zeros(0, np.uint32)], [np.zeros(0, np.int64)]
        for first in range(0, len(edges) - 1, _GROUPS_AT_ONCE):
            some = edges[first : first + _GROUPS_AT_ONCE + 1]
            order, count = _first_fit(sizes[some[0] : some[-1]], some - some[0], length)
            orders.append((order + some[0]).astype(np.min_scalar_type(len(sizes))))
            counts.append(count)
        self._order, self._starts = np.concatenate(orders), running_total(np.concatenate(counts))
        self.count = len(self._starts) - 1
        self.nbytes = self._order.nbytes + self._starts.nbytes + sizes.nbytes

    def segments(self, sequences: Indices) -> Segments:
        counts = self._starts[sequences + 1] - self._starts[sequences]
        documents = self._order[ranges(self._starts[sequences], counts)].astype(np.int64)
        owners = np.repeat(np.arange(len(sequences)), counts)
        return Segments(
            owners, documents, np.zeros_like(owners), self._sizes[documents].astype(np.int64)
        )


def _group_edges(sizes: np.ndarray, length: int) -> Indices:
    edges = [0]
    while (start := edges[-1]) < len(sizes):
        ends = sizes[start : start + _MAX_GROUP_DOCUMENTS].cumsum(dtype=np.int64)
        edges.append(start + int(ends.searchsorted(_GROUP_SEQUENCES * length, "right")))
    return np.array(edges)


def _first_fit(sizes: np.ndarray, edges: Indices, length: int) -> tuple[Indices, Indices]:
    """The documents by sequence, and how many each sequence has. The groups go side by side."""
    counts = np.diff(edges)
    groups, most = np.arange(len(counts)), int(counts.max())
    is_there = np.arange(most) < counts[:, None]
    table = np.zeros(is_there.shape, np.int16 if length < 1 << 15 else np.int32)
    table[is_there] = sizes
    longest_first = np.argsort(-table, axis=1, kind="stable")
    turns = np.take_along_axis(table, longest_first, 1).T.copy()
    # First fit leaves at most one sequence half empty.
    room = np.full((len(counts), 2 * _GROUP_SEQUENCES + 2), length, table.dtype)
    places, used = np.zeros(turns.shape, np.int16), 1
    for turn, size in enumerate(turns):
        places[turn] = place = (room[:, : used + 1] >= size[:, None]).argmax(1)
        room[groups, place] -= size
        used = max(used, int(place.max()) + 1)
    sequences = np.empty(table.shape, np.int16)
    np.put_along_axis(sequences, longest_first, places.T, 1)
    by_sequence = np.argsort(sequences, axis=1, kind="stable")
    is_kept = np.take_along_axis(table, by_sequence, 1) > 0
    per_sequence = np.bincount((sequences + groups[:, None] * used)[table > 0])
    return (by_sequence + edges[:-1, None])[is_kept], per_sequence[per_sequence > 0]
