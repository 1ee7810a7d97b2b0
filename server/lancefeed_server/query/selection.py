"""The rows that match a filter, at about a bit for each row of the dataset or less."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lancefeed_core.arrays import Indices, ceil_div, groups, running_total
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.snapshot import Snapshot

_BLOCK_ROWS = 8192
_BLOCKS_UNPACKED_TOGETHER = 256
_IO_BUFFER_BYTES = 64 << 20


@dataclass(frozen=True, eq=False)
class Selection:
    """A bitmap over row offsets, cut into blocks. Blocks with no match are left out."""

    blocks: Indices
    bits: NDArray[np.uint8]  # one row for each block
    first_ranks: Indices  # of each block, then the total

    @classmethod
    def of(cls, dataset_rows: int, matches: Iterable[Indices]) -> "Selection":
        """`matches` holds each offset once, in any order."""
        counts = np.zeros(ceil_div(dataset_rows, _BLOCK_ROWS), np.int64)
        bits = np.zeros((len(counts), _BLOCK_ROWS // 8), np.uint8)
        for offsets in matches:
            np.add.at(bits.reshape(-1), offsets >> 3, (128 >> (offsets & 7)).astype(np.uint8))
            np.add.at(counts, offsets // _BLOCK_ROWS, 1)
        blocks = np.flatnonzero(counts)
        kept = bits if len(blocks) == len(counts) else bits[blocks]
        return cls(blocks, kept, running_total(counts[blocks]))

    @property
    def rows(self) -> int:
        return int(self.first_ranks[-1])

    @property
    def nbytes(self) -> int:
        return self.blocks.nbytes + self.bits.nbytes + self.first_ranks.nbytes

    def offsets(self, ranks: Indices) -> Indices:
        """Where the matching rows with these ascending ranks are in the dataset."""
        holder = np.searchsorted(self.first_ranks, ranks, side="right") - 1
        is_new = np.diff(holder, prepend=-1) > 0
        touched, nth_touched = holder[is_new], np.cumsum(is_new) - 1
        offsets = np.empty_like(ranks)
        for slab, part in groups(nth_touched // _BLOCKS_UNPACKED_TOGETHER):
            first = slab * _BLOCKS_UNPACKED_TOGETHER
            blocks = touched[first : first + _BLOCKS_UNPACKED_TOGETHER]
            set_bits = np.flatnonzero(np.unpackbits(self.bits[blocks]).view(bool))
            before = running_total(self.first_ranks[blocks + 1] - self.first_ranks[blocks])
            within = ranks[part] - self.first_ranks[holder[part]]
            found = set_bits[before[nth_touched[part] - first] + within]
            offsets[part] = self.blocks[holder[part]] * _BLOCK_ROWS + found % _BLOCK_ROWS
        return offsets


def filter_scan(snapshot: Snapshot, predicate: str) -> dict:
    """Scanner options that read only the filter's columns, or its indexes."""
    return {
        "filter": predicate,
        "columns": ["_rowoffset"],
        "use_scalar_index": not snapshot.is_legacy,
        "io_buffer_size": _IO_BUFFER_BYTES,
    }


def select(snapshot: Snapshot, predicate: str) -> Selection:
    if not snapshot.rows:
        return Selection.of(0, [])
    with reading(snapshot.label):
        batches = snapshot.dataset.scanner(**filter_scan(snapshot, predicate)).to_batches()
        return Selection.of(snapshot.rows, (b[0].to_numpy().view(np.int64) for b in batches))
