"""What is left of the documents, when a packed epoch goes on after its table has changed.

It is packed as documents are, so each item still comes once. Stored states depend on this.
"""

from collections.abc import Hashable, Iterator, MutableMapping
from dataclasses import dataclass, replace

import numpy as np

from lancefeed_core.arrays import Indices, ceil_div
from lancefeed_core.order.draws import BLOCK_ROWS, Comb, Totals, in_blocks, in_parts
from lancefeed_core.packing import Group, LengthsOf, Segments
from lancefeed_core.query.pack import Pack
from lancefeed_core.repacking import Repacked

_PART_PIECES = 1 << 18


@dataclass(frozen=True)
class Pieces:
    """Lists in order what is left of documents that have been given in part.

    Places count the marks too.
    """

    documents: Indices
    starts: Indices
    sizes: Indices


class Remnants:
    def __init__(
        self, clause: Pack, counts: np.ndarray, pieces: Pieces, lengths: LengthsOf
    ) -> None:
        """Plans the packing of what is left of the documents.

        `counts` has each document's number of pieces. One that is untouched is one piece.
        """
        blocks, weights = ceil_div(len(counts), BLOCK_ROWS), in_blocks(counts)
        totals = Totals.joined(Totals.of(weights(some)) for some in in_parts(blocks))
        self._comb = Comb(weights, totals, np.array([0, blocks]))
        self._marks, self._pieces, self._lengths = clause.marks, pieces, lengths
        self._packing = clause.packing_with(marks=0)
        self._index = self._packing.index(map(self._sizes, self._in_packing_order()))
        self.count = self._packing.count(self._index)
        self.nbytes = counts.nbytes + self._comb.nbytes + 3 * pieces.sizes.nbytes

    def segments(self, sequences: Indices, kept: MutableMapping[Hashable, Group]) -> Segments:
        found = self._packing.segments(self._index, sequences, self._comb.count, self._sizes, kept)
        documents, is_part, parts = self._at(found.documents)
        starts = found.starts.copy()
        starts[is_part] += self._pieces.starts[parts]
        return replace(found, documents=documents, starts=starts, lengths=self._lengths(documents))

    def _in_packing_order(self) -> Iterator[Indices]:
        count = self._comb.count
        if isinstance(self._packing, Repacked):
            return self._packing.in_windows(count)
        firsts = range(0, count, _PART_PIECES)
        return (np.arange(first, min(count, first + _PART_PIECES)) for first in firsts)

    def _sizes(self, numbers: Indices) -> Indices:
        documents, is_part, parts = self._at(numbers)
        sizes = self._lengths(documents) + self._marks
        sizes[is_part] = self._pieces.sizes[parts]
        return sizes

    def _at(self, numbers: Indices) -> tuple[Indices, np.ndarray, Indices]:
        """Returns their documents, whether they are only parts of those, and which of the pieces if
        so."""
        distinct, places = np.unique(numbers, return_inverse=True)
        documents, turns = (each[places] for each in self._comb.at(distinct, 0))
        first, stop = (self._pieces.documents.searchsorted(documents, s) for s in ("left", "right"))
        return documents, first < stop, (first + turns)[first < stop]
