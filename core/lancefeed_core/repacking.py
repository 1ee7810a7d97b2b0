"""Packings of shuffled documents: another for each epoch, and all of one length.

The documents are shuffled once, and cut into groups. That is all that is planned. A packing then
gives the groups a new order, packs each anew, and jumbles the sequences of neighbouring groups.

Stored states depend on these constants and this arithmetic.
"""

from collections.abc import Hashable, Iterable, Iterator, MutableMapping
from dataclasses import dataclass, replace

import numpy as np

from lancefeed_core.arrays import Indices, groups, ranges, running_total
from lancefeed_core.order.anew import PACKING_STRIDE
from lancefeed_core.order.permutation import derive_key, draws_below, uniform_permutation
from lancefeed_core.order.split import Split
from lancefeed_core.order.stage import Level, Table
from lancefeed_core.order.stratified import Stratified
from lancefeed_core.order.windows import MAX_WINDOW_ROWS
from lancefeed_core.packing import Group, Joined, LengthsOf, Segments, Whole

GROUP_DOCUMENTS = 4096  # where they are cut wherever a sequence ends
_JUMBLED_SEQUENCES = 4096
_TRIES, _SEQUENCES_FOR_A_SPARE = 8, 16
_LEAST_WEIGHT, _MOST_WEIGHT = 256, 1024


@dataclass(frozen=True)
class Jumbled(Whole):
    """First fit, with the longer documents only roughly first, so that each key packs them
    otherwise. Key 0 decides how many sequences a group has, and stands in where no other fits."""

    key: int = 0

    def sequences_in(self, lengths: Indices, edges: Indices) -> Indices:
        needed = super().sequences_in(lengths, edges)
        documents = np.diff(running_total(np.sign(self.sizes(lengths)))[edges])
        return np.minimum(documents, needed + (needed >= _SEQUENCES_FOR_A_SPARE))

    def packed_into(self, counts: Indices, lengths: Indices, edges: Indices) -> list[Group]:
        found: dict[int, Group] = {}
        for key in [*(derive_key(self.key, each) for each in range(_TRIES)), 0]:
            if left := [at for at in range(len(counts)) if at not in found]:
                sizes = np.diff(edges)[left]
                own = lengths[ranges(edges[left], sizes)], running_total(sizes)
                for at, group in zip(left, replace(self, key=key).packed(*own), strict=True):
                    if len(group.starts) - 1 <= counts[at]:
                        found[at] = _cut_into(group, counts[at])
        return [found[at] for at in range(len(counts))]

    def weights(self, documents: int) -> Indices:
        return _LEAST_WEIGHT + draws_below(
            np.full(documents, _MOST_WEIGHT - _LEAST_WEIGHT), self.key
        )


def _cut_into(group: Group, sequences: int) -> Group:
    inside = np.setdiff1d(np.arange(len(group.order)), group.starts)
    return replace(
        group, starts=np.union1d(group.starts, inside[: sequences + 1 - len(group.starts)])
    )


@dataclass(frozen=True)
class Repacked:
    """Packs the documents anew for each epoch.

    Its index is that of the packing, over the documents as they are shuffled.
    """

    packing: Joined | Jumbled
    seed: int

    def shuffled(self, places: Indices, documents: int) -> Indices:
        return self._shuffle(documents).locate(places, 0).numbers

    def in_windows(self, documents: int) -> Iterator[Indices]:
        """Returns all the shuffled documents, in parts that are cheap to read."""
        done = 0
        while done < documents:
            stop = self._shuffle(documents).window_span(done, 1)[1]
            yield self.shuffled(np.arange(done, done := stop), documents)

    def _shuffle(self, documents: int) -> Level:
        shuffle = Stratified(self.seed, False, False, MAX_WINDOW_ROWS)
        return Level(shuffle, Table(documents), (), Split())

    def index(self, lengths: Iterable[Indices]) -> Indices:
        return self.packing.index(lengths)

    def count(self, index: Indices) -> int:
        return self.packing.count(index)

    def segments(
        self,
        index: Indices,
        sequences: Indices,
        documents: int,
        lengths_of: LengthsOf,
        kept: MutableMapping[Hashable, Group],
    ) -> Segments:
        def in_packing(key: int, own: Indices) -> Segments:
            packing, own = self.packing, _jumbled(own, self.count(index), key)
            if isinstance(packing, Jumbled):
                packing, own_index, own = replace(packing, key=key), index, _moved(own, index, key)
            else:
                own_index = running_total(np.diff(index)[_group_order(len(index) - 2, key)])

            def numbers(places: Indices) -> Indices:
                is_moved = isinstance(packing, Joined)
                return self.shuffled(
                    _dealt(places, documents, key) if is_moved else places, documents
                )

            found = packing.segments(
                own_index, own, documents, lambda p: lengths_of(numbers(p)), kept
            )
            return replace(found, documents=numbers(found.documents))

        packings, own = np.divmod(sequences, PACKING_STRIDE)
        parts, by_packing = [], np.argsort(packings, kind="stable")
        for packing, part in groups(packings[by_packing]):
            found = in_packing(derive_key(self.seed, packing), own[by_packing[part]])
            parts.append(replace(found, sequences=by_packing[part][found.sequences]))
        return Segments.joined(parts)


def _jumbled(numbers: Indices, count: int, key: int) -> Indices:
    return _within(numbers, count, _JUMBLED_SEQUENCES, derive_key(key, "sequences"))


def _moved(sequences: Indices, index: Indices, key: int) -> Indices:
    """Maps sequences from their numbers in this packing's order of groups to those in the index."""
    order = uniform_permutation(len(index) - 1, key)
    starts = running_total(np.diff(index[:, 1])[order])
    holders = starts.searchsorted(sequences, "right") - 1
    return index[order[holders], 1] + sequences - starts[holders]


def _group_order(whole_groups: int, key: int) -> Indices:
    """Shuffles the groups. The short one stays last."""
    return np.append(uniform_permutation(whole_groups, key), whole_groups)


def _dealt(places: Indices, documents: int, key: int) -> Indices:
    """Maps documents from their places in this packing to those in the index."""
    places = _within(places, documents, GROUP_DOCUMENTS, derive_key(key, "documents"))
    holders, within = np.divmod(places, GROUP_DOCUMENTS)
    return _group_order(documents // GROUP_DOCUMENTS, key)[holders] * GROUP_DOCUMENTS + within


def _within(numbers: Indices, count: int, size: int, key: int) -> Indices:
    """Permutes each `size` of `range(count)` among themselves."""
    holders, within = np.divmod(numbers, size)
    orders = np.append(uniform_permutation(size, key), uniform_permutation(count % size, key))
    return holders * size + orders[within + size * (holders == count // size)]
