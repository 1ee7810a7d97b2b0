"""A small number for each row of a dataset, which stays with the row from version to version."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from lancefeed_core.arrays import Indices, groups
from lancefeed_server.request.cancellation import check_cancelled
from lancefeed_server.storage.row_ids import fragment_ids
from lancefeed_server.storage.selection import Selection
from lancefeed_server.storage.snapshot import Snapshot

_BLOCK_BITS = 22
_BLOCK_IDS = 1 << _BLOCK_BITS

Place = slice | Indices


class ById:
    """It is 0 for a row that it has not been told of."""

    def __init__(self) -> None:
        self._blocks: dict[int, np.ndarray] = {}  # each only as long as it must be
        self._dtype: np.dtype = np.dtype(np.uint8)

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self._blocks.values())

    def get(self, snapshot: Snapshot, selection: Selection | None) -> np.ndarray:
        """For the rows that are selected."""
        found = np.zeros(selection.rows if selection else snapshot.rows, self._dtype)
        for rows, block, within in self._parts(snapshot, selection):
            found[rows] = block[within]
        return found

    def put(self, snapshot: Snapshot, selection: Selection | None, values: np.ndarray) -> None:
        self._dtype = np.promote_types(self._dtype, values.dtype)
        for rows, block, within in self._parts(snapshot, selection):
            block[within] = values[rows]

    def _parts(
        self, snapshot: Snapshot, selection: Selection | None
    ) -> Iterator[tuple[Place, np.ndarray, Place]]:
        """Some of the rows' numbers, and where their values are."""
        done = 0
        for index, (start, stop) in enumerate(pairwise(snapshot.starts.tolist())):
            check_cancelled()
            ids = fragment_ids(snapshot, index)
            if selection and not (mask := selection.mask(start, stop)).all():
                kept = np.flatnonzero(mask)
                ids = kept + ids.start if isinstance(ids, range) else ids[kept]
            yield from self._in_blocks(ids, done) if len(ids) else ()
            done += len(ids)

    def _in_blocks(
        self, ids: range | Indices, done: int
    ) -> Iterator[tuple[Place, np.ndarray, Place]]:
        if isinstance(ids, range):
            for base in range(ids.start - ids.start % _BLOCK_IDS, ids.stop, _BLOCK_IDS):
                low, high = max(ids.start, base), min(ids.stop, base + _BLOCK_IDS)
                rows = slice(done + low - ids.start, done + high - ids.start)
                yield rows, self._block(base, high - base), slice(low - base, high - base)
            return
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
