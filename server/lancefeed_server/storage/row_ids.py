"""From rows' offsets to their ids, and to the lists of ids that limit a scan."""

import array
import struct
from collections import defaultdict

import numpy as np
from pyroaring import BitMap

from lancefeed_core.arrays import Indices, ascends, groups
from lancefeed_server.storage import deletions
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.snapshot import Snapshot

_LONG_RUN_ROWS = 16


def row_ids(snapshot: Snapshot, offsets: Indices) -> Indices:
    """Returns the ids of the rows at ascending offsets."""
    edges = offsets.searchsorted(snapshot.starts)
    holders = np.flatnonzero(np.diff(edges))
    firsts, counts = snapshot.first_ids(holders), np.diff(edges)[holders]
    ids = offsets - np.repeat(snapshot.starts[holders], counts)
    deletions.load(snapshot, marked := holders[snapshot.has_deletions[holders] & (firsts >= 0)])
    for index in marked.tolist():
        own = slice(edges[index], edges[index + 1])
        ids[own] = deletions.stored_places(snapshot, index, ids[own])
    ids += np.repeat(firsts, counts)
    if len(unknown := np.flatnonzero(np.repeat(firsts < 0, counts))):
        taken = snapshot.dataset.take(offsets[unknown], columns=["_rowid"])
        ids[unknown] = taken[0].to_numpy().view(np.int64)
    return ids


def ids_ascend(snapshot: Snapshot) -> bool:
    """Tells whether the manifest shows that rows are stored in the order of their ids."""
    firsts = snapshot.first_ids(np.arange(len(snapshot.fragments)))
    return bool((firsts >= 0).all()) and ascends(firsts)


def scanned_ids(snapshot: Snapshot, index: int) -> Indices:
    """Scans the ids of all a fragment's live rows."""
    with reading(snapshot.label):
        scanner = snapshot.dataset.scanner(
            columns=[], with_row_id=True, fragments=[snapshot.fragments[index]], batch_size=1 << 18
        )
        return scanner.to_table()[0].to_numpy().view(np.int64)


def allowlist(snapshot: Snapshot, offsets: Indices) -> bytes:
    """Builds Lance's serialized row set: a roaring bitmap of the low halves for each high half."""
    bitmaps = _by_runs(snapshot, offsets) or _by_rows(snapshot, offsets)
    encoded = [struct.pack("<I", len(bitmaps))]
    for high, lows in sorted(bitmaps.items()):
        bitmap = lows.serialize()
        encoded += [struct.pack("<II", high, len(bitmap)), bitmap]
    return b"".join(encoded)


def _by_runs(snapshot: Snapshot, offsets: Indices) -> dict[int, BitMap]:
    """Builds the bitmaps from ranges, if the rows lie in long runs and their ids follow from their
    offsets."""
    cuts = np.flatnonzero(np.diff(offsets) != 1) + 1
    if len(cuts) * _LONG_RUN_ROWS > len(offsets):
        return {}
    borders = np.searchsorted(offsets, snapshot.starts)
    holders = np.flatnonzero(np.diff(borders))
    if snapshot.has_deletions[holders].any() or (snapshot.first_ids(holders) < 0).any():
        return {}
    edges = np.union1d(cuts, borders)
    bitmaps: dict[int, BitMap] = defaultdict(BitMap)
    firsts = row_ids(snapshot, offsets[edges[:-1]])
    for first, rows in zip(firsts.tolist(), np.diff(edges).tolist(), strict=True):
        high, low = divmod(first, 1 << 32)
        bitmaps[high].add_range(low, min(1 << 32, low + rows))
        if low + rows > 1 << 32:
            bitmaps[high + 1].add_range(0, low + rows - (1 << 32))
    return bitmaps


def _by_rows(snapshot: Snapshot, offsets: Indices) -> dict[int, BitMap]:
    ids = np.sort(row_ids(snapshot, offsets))
    return {
        high: BitMap(array.array("I", ids[part].astype(np.uint32).tobytes()))
        for high, part in groups(ids >> 32)
    }
