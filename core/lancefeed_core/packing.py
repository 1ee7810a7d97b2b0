"""Which documents make up each packed sequence. Stored states depend on this arithmetic."""

from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from lancefeed_core.arrays import Indices, ceil_div, groups, ranges, running_total

MAX_LENGTH = 1 << 24
_GROUP_SEQUENCES, _MAX_GROUP_DOCUMENTS = 256, 1 << 15
_GROUPS_AT_ONCE, _MAX_HELD_DOCUMENTS = 512, 1 << 21
_WINDOW_TOKENS, _MIN_WINDOW_ROWS, _MAX_WINDOW_ROWS = 1 << 23, 1024, 1 << 19

LengthsOf = Callable[[Indices], Indices]  # of documents with ascending numbers


def window_rows_for(length: int) -> int:
    return min(_MAX_WINDOW_ROWS, max(_MIN_WINDOW_ROWS, _WINDOW_TOKENS // length))


@dataclass(frozen=True)
class Segments:
    """Parts of documents, in the order in which they fill some sequences."""

    sequences: Indices  # which of those that were asked for
    documents: Indices
    starts: Indices  # inside the document, with its marks
    sizes: Indices
    lengths: Indices  # of the whole document, without its marks

    def __getitem__(self, part: slice | Indices) -> "Segments":
        return Segments(*(each[part] for each in vars(self).values()))

    @classmethod
    def joined(cls, parts: Iterable["Segments"]) -> "Segments":
        whole = cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))
        return whole[np.argsort(whole.sequences, kind="stable")]


@dataclass(frozen=True)
class Joined:
    """The documents end to end, cut wherever a sequence ends.

    Its index has the items before each block of documents, and then all the items."""

    length: int
    marks: int  # the items that are added to each document
    block: int = 256

    def index(self, lengths: Iterable[Indices]) -> Indices:
        sums, rest = [], np.zeros(0, np.int64)
        for part in lengths:
            sizes = np.append(rest, part + self.marks)
            whole = len(sizes) - len(sizes) % self.block
            sums.append(sizes[:whole].reshape(-1, self.block).sum(axis=1))
            rest = sizes[whole:]
        return running_total(np.concatenate([*sums, [rest.sum()]]))

    def count(self, index: Indices) -> int:
        return ceil_div(int(index[-1]), self.length)

    def segments(
        self, index: Indices, sequences: Indices, documents: int, lengths_of: LengthsOf, _: object
    ) -> Segments:
        """Returns the segments of sequences in any order, given how many documents there are."""
        firsts = sequences * self.length
        stops = np.minimum(firsts + self.length, index[-1])
        low, high = (index.searchsorted(at, "right") - 1 for at in (firsts, stops - 1))
        blocks = np.unique(ranges(low, high + 1 - low))
        numbers = (blocks[:, None] * self.block + np.arange(self.block)).ravel()
        sizes, there = np.zeros_like(numbers), numbers[numbers < documents]
        sizes[: len(there)] = lengths_of(there) + self.marks
        ends = (sizes.reshape(len(blocks), -1).cumsum(1) + index[blocks, None]).ravel()
        numbers, ends, sizes = (each[sizes > 0] for each in (numbers, ends, sizes))
        low, high = ends.searchsorted(firsts, "right"), ends.searchsorted(stops)
        chosen, owners = ranges(low, high + 1 - low), np.repeat(np.arange(len(low)), high + 1 - low)
        begins = ends[chosen] - sizes[chosen]
        start, end = np.maximum(begins, firsts[owners]), np.minimum(ends[chosen], stops[owners])
        return Segments(
            owners, numbers[chosen], start - begins, end - start, sizes[chosen] - self.marks
        )


@dataclass(frozen=True)
class Group:
    """Neighbouring documents that have been packed."""

    order: np.ndarray  # their places in the group, by sequence
    starts: Indices  # of each sequence in that
    lengths: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.order.nbytes + self.starts.nbytes + self.lengths.nbytes


@dataclass(frozen=True)
class Whole:
    """No document that fits is cut. Each group of neighbours is packed first-fit, longest first.
    After a group's packed sequences come those that its split documents fill by themselves.

    Its index has a line for each group, with its first document and its first sequence, and then a
    line with the totals. A group is packed again whenever it is needed."""

    length: int
    marks: int
    overlong: str  # "drop", "split", or else cut to fit

    def index(self, lengths: Iterable[Indices]) -> Indices:
        counts = [np.zeros((1, 2), np.int64)]
        for some, edges in self._in_groups(lengths):
            sequences = self.sequences_in(some, edges) + self._filled_in(some, edges)
            counts.append(np.stack([np.diff(edges), sequences], axis=1))
        return np.concatenate(counts).cumsum(axis=0)

    def count(self, index: Indices) -> int:
        return int(index[-1, 1])

    def segments(
        self,
        index: Indices,
        sequences: Indices,
        _: int,
        lengths_of: LengthsOf,
        kept: MutableMapping[Hashable, Group],
    ) -> Segments:
        holders = index[:, 1].searchsorted(sequences, "right") - 1
        found = {number: kept.get((self, number)) for number in np.unique(holders).tolist()}
        missing = np.array([number for number, group in found.items() if not group], np.int64)
        for first in range(0, len(missing), _GROUPS_AT_ONCE):
            some = missing[first : first + _GROUPS_AT_ONCE]
            sizes, counts = (index[some + 1] - index[some]).T
            lengths, edges = lengths_of(ranges(index[some, 0], sizes)), running_total(sizes)
            packed = self.packed_into(counts - self._filled_in(lengths, edges), lengths, edges)
            for number, group in zip(some.tolist(), packed, strict=True):
                found[number] = kept[self, number] = group
        parts, by_group = [], np.argsort(holders, kind="stable")
        for number, part in groups(holders[by_group]):
            (first_document, first_sequence), asked = index[number], by_group[part]
            own, places, *rest = self._in_group(found[number], sequences[asked] - first_sequence)
            parts.append(Segments(asked[own], first_document + places, *rest))
        return Segments.joined(parts)

    def sequences_in(self, lengths: Indices, edges: Indices) -> Indices:
        """Counts the sequences of each group, without those that split documents fill."""
        return np.array([len(group.starts) - 1 for group in self.packed(lengths, edges)])

    def packed_into(self, counts: Indices, lengths: Indices, edges: Indices) -> list[Group]:
        """Packs each group into as many sequences as `sequences_in` gave."""
        return self.packed(lengths, edges)

    def weights(self, documents: int) -> Indices | None:
        """Returns for each place in a group what its size is multiplied by to decide its turn."""
        return None

    def sizes(self, lengths: Indices) -> Indices:
        """Returns what is packed of each document."""
        sizes = lengths + self.marks
        if self.overlong == "split":
            return sizes - self._filled(lengths) * self.length
        return np.where(sizes > self.length, 0 if self.overlong == "drop" else self.length, sizes)

    def _filled(self, lengths: Indices) -> Indices:
        """Returns the sequences that each document fills by itself, before its last part."""
        filled = np.maximum(0, lengths + self.marks - 1) // self.length
        return filled if self.overlong == "split" else np.zeros_like(filled)

    def _filled_in(self, lengths: Indices, edges: Indices) -> Indices:
        return np.add.reduceat(self._filled(lengths), edges[:-1])

    def _in_group(self, group: Group | None, sequences: Indices) -> list[Indices]:
        assert group
        beyond = sequences - (len(group.starts) - 1)
        packed, filled = np.flatnonzero(beyond < 0), np.flatnonzero(beyond >= 0)
        starts = group.starts[sequences[packed]]
        counts = group.starts[sequences[packed] + 1] - starts
        places = group.order[ranges(starts, counts)].astype(np.int64)
        owners, own = np.repeat(packed, counts), group.lengths.astype(np.int64)
        lengths = own[places]
        found = [owners, places, self._filled(lengths) * self.length, self.sizes(lengths), lengths]
        if not len(filled):
            return found
        before = running_total(self._filled(own))
        places = before.searchsorted(beyond[filled], "right") - 1
        starts = (beyond[filled] - before[places]) * self.length
        more = [filled, places, starts, np.full_like(filled, self.length), own[places]]
        return list(map(np.concatenate, zip(found, more, strict=True)))

    def _in_groups(self, lengths: Iterable[Indices]) -> Iterator[tuple[Indices, Indices]]:
        """Yields the lengths again, a few whole groups at a time, and where those begin and end."""
        held, enough = np.zeros(0, np.int64), _GROUPS_AT_ONCE * _GROUP_SEQUENCES * self.length
        for part in chain(lengths, [None]):
            held = held if part is None else np.append(held, part)
            if part is not None and len(held) < _MAX_HELD_DOCUMENTS and held.sum() < enough:
                continue
            before, edges = running_total(self.sizes(held)), [0]
            while (start := edges[-1]) < len(held):
                full = before.searchsorted(before[start] + _GROUP_SEQUENCES * self.length, "right")
                stop = min(int(full) - 1, start + _MAX_GROUP_DOCUMENTS)
                if stop == len(held) and part is not None:
                    break  # the next documents may belong to it
                edges.append(stop)
            for first in range(0, len(edges) - 1, _GROUPS_AT_ONCE):
                some = np.array(edges[first : first + _GROUPS_AT_ONCE + 1])
                yield held[some[0] : some[-1]], some - some[0]
            held = held[edges[-1] :]

    def packed(self, lengths: Indices, edges: Indices) -> list[Group]:
        sizes = self.sizes(lengths)
        order, counts = _first_fit(
            sizes, edges, self.length, self.weights(int(np.diff(edges).max()))
        )
        starts, kept = running_total(counts), running_total(np.sign(sizes))[edges]
        firsts, narrow = (
            starts.searchsorted(kept),
            lengths.astype(np.min_scalar_type(lengths.max())),
        )
        return [
            Group(
                (order[kept[at] : kept[at + 1]] - edges[at]).astype(np.uint16),
                starts[firsts[at] : firsts[at + 1] + 1] - kept[at],
                narrow[edges[at] : edges[at + 1]].copy(),
            )
            for at in range(len(edges) - 1)
        ]


def _first_fit(
    sizes: np.ndarray, edges: Indices, length: int, weights: Indices | None
) -> tuple[Indices, Indices]:
    """Returns the documents by sequence, and how many each sequence has.

    The groups go side by side.
    """
    counts = np.diff(edges)
    groups, most = np.arange(len(counts)), int(counts.max())
    is_there = np.arange(most) < counts[:, None]
    table = np.zeros(is_there.shape, np.int16 if length < 1 << 15 else np.int32)
    table[is_there] = sizes
    longest_first = np.argsort(
        -table if weights is None else table * -weights, axis=1, kind="stable"
    )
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
