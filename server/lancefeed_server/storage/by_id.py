"""A small number for each row of a dataset, which stays with the row from version to version."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from lancefeed_core.arrays import Indices, groups
from lancefeed_server.request.cancellation import check_cancelled
from lancefeed_server.storage import deletions
from lancefeed_server.storage.row_ids import scanned_ids
from lancefeed_server.storage.selection import Selection
from lancefeed_server.storage.snapshot import Snapshot

_BLOCK_BITS = 22
_BLOCK_IDS = 1 << _BLOCK_BITS

Place = slice | np.ndarray
Part = tuple[Place, np.ndarray, Place]  # some rows' numbers, and where their values are


class ById:
    """Holds a number for each row id. It is 0 for a row that it has not been told of."""

    def __init__(self) -> None:
        self._blocks: dict[int, np.ndarray] = {}  # each only as long as it must be
        self._dtype: np.dtype = np.dtype(np.uint8)

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self._blocks.values())

    def get(self, snapshot: Snapshot, selection: Selection | None) -> np.ndarray:
        """Returns the values of the rows that are selected."""
        found = np.zeros(selection.rows if selection else snapshot.rows, self._dtype)
        for rows, block, within in self._parts(snapshot, selection):
            found[rows] = block[within]
        return found

    def put(self, snapshot: Snapshot, selection: Selection | None, values: np.ndarray) -> None:
        self._dtype = np.promote_types(self._dtype, values.dtype)
        for rows, block, within in self._parts(snapshot, selection):
            block[within] = values[rows]

    def _parts(self, snapshot: Snapshot, selection: Selection | None) -> Iterator[Part]:
        done, every = 0, np.arange(len(snapshot.fragments))
        deletions.load(snapshot, every)
        spans = pairwise(snapshot.starts.tolist())
        for index, first, (start, stop) in zip(
            every.tolist(), snapshot.first_ids(every).tolist(), spans, strict=True
        ):
            check_cancelled()
            chosen = selection.mask(start, stop) if selection else None
            if first < 0:
                ids = scanned_ids(snapshot, index)[slice(None) if chosen is None else chosen]
                yield from self._scattered(ids, done) if len(ids) else ()
            else:
                mask = deletions.live_mask(snapshot, index)
                if chosen is not None:
                    mask[mask.copy()] = chosen
                yield from self._counting_up(first, mask, done)
            done += stop - start if chosen is None else int(np.count_nonzero(chosen))

    def _counting_up(self, first: int, mask: np.ndarray, done: int) -> Iterator[Part]:
        """Yields the parts for the ids from that one on where the mask is set."""
        stop = first + len(mask)
        for base in range(first - first % _BLOCK_IDS, stop, _BLOCK_IDS):
            low, high = max(first, base), min(stop, base + _BLOCK_IDS)
            count = int(np.count_nonzero(own := mask[low - first : high - first]))
            values = self._block(base, high - base)[low - base : high - base]
            yield slice(done, done + count), values, slice(None) if count == len(own) else own
            done += count

    def _scattered(self, ids: Indices, done: int) -> Iterator[Part]:
        highs = ids >> _BLOCK_BITS
        order = None if (highs[1:] >= highs[:-1]).all() else np.argsort(highs, kind="stable")
        for high, part in groups(highs if order is None else highs[order]):
            within = ids[part if order is None else order[part]] & (_BLOCK_IDS - 1)
            own = (
                slice(done + part.start, done + part.stop) if order is None else done + order[part]
            )
            yield own, self._block(high << _BLOCK_BITS, int(within.max()) + 1), within

    def _block(self, base: int, size: int) -> np.ndarray:
        block = self._blocks.get(base, np.zeros(0, self._dtype))
        if len(block) < size:
            block = np.pad(block, (0, min(_BLOCK_IDS, max(size, 2 * len(block))) - len(block)))
        self._blocks[base] = block = block.astype(self._dtype, copy=False)
        return block
