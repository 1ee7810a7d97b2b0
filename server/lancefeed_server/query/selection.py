"""The rows that match a filter, at about a bit for each row of the dataset or less."""

import array
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from pyroaring import BitMap

from lancefeed_core.arrays import Indices, groups, running_total
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.snapshot import Snapshot

_IO_BUFFER_BYTES = 64 << 20
_BLOCK_BITS = 17
_BYTES_PER_BLOCK = 200  # besides its bits


class Selection:
    """A set of row offsets. A row's number is its place among them.

    It has a bitmap for each block of offsets, since a bitmap takes linear time to find its n-th.
    """

    def __init__(self, matches: Iterable[Indices]) -> None:
        """`matches` holds offsets in any order."""
        blocks: defaultdict[int, BitMap] = defaultdict(BitMap)
        for offsets in map(np.sort, matches):
            for block, part in groups(offsets >> _BLOCK_BITS):
                within = offsets[part] - (block << _BLOCK_BITS)
                blocks[block].update(array.array("I", within.astype(np.uint32).tobytes()))
        self._blocks = sorted(blocks.items())
        self.nbytes = 0
        for _, bitmap in self._blocks:
            bitmap.run_optimize()
            bitmap.shrink_to_fit()
            self.nbytes += len(bitmap.serialize()) + _BYTES_PER_BLOCK
        sizes = np.array([len(bitmap) for _, bitmap in self._blocks], np.int64)
        self._first_numbers = running_total(sizes)
        self.rows = int(self._first_numbers[-1])

    def offsets(self, numbers: Indices) -> Indices:
        """Where the matching rows with these ascending numbers are in the dataset."""
        found = np.empty_like(numbers)
        holders = np.searchsorted(self._first_numbers, numbers, side="right") - 1
        for holder, part in groups(holders):
            block, bitmap = self._blocks[holder]
            within = np.frombuffer(bitmap.to_array(), np.uint32)
            found[part] = within[numbers[part] - self._first_numbers[holder]]
            found[part] += block << _BLOCK_BITS
        return found


def filter_scan(snapshot: Snapshot, predicate: str) -> dict:
    """Scanner options that read only the filter's columns, or its indexes."""
    return {
        "filter": predicate,
        "columns": ["_rowoffset"],
        "use_scalar_index": not snapshot.is_legacy,
        "io_buffer_size": _IO_BUFFER_BYTES,
    }


def matching(snapshot: Snapshot, predicate: str) -> Selection:
    if not snapshot.rows:
        return Selection([])
    with reading(snapshot.label):
        batches = snapshot.dataset.scanner(**filter_scan(snapshot, predicate)).to_batches()
        return Selection(batch[0].to_numpy().view(np.int64) for batch in batches)
