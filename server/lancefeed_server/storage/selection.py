"""The rows that match a filter, at about a bit for each row of the dataset or less."""

import array
import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import itemgetter

import numpy as np
from pyroaring import BitMap

from lancefeed_core.arrays import Indices, groups, running_total
from lancefeed_server.request.cancellation import check_cancelled
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.row_ids import allowlist
from lancefeed_server.storage.scan import BATCH_BYTES, bounded
from lancefeed_server.storage.sizes import Sizes
from lancefeed_server.storage.snapshot import Snapshot

_ROWS_PER_SCAN = 4 << 20
_MAX_BATCH_ROWS = 16384
_BLOCK_BITS = 17
_BYTES_PER_BLOCK = 200  # besides its bits


class Selection:
    """A set of row offsets. A row's number is its place among them.

    It has a bitmap for each block of offsets, since a bitmap takes linear time to find its n-th.
    """

    def __init__(self, matches: Iterable[Indices]) -> None:
        """Collects the offsets of the matching rows, which may come in any order."""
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

    def within(self, other: "Selection") -> "Selection":
        others = dict(other._blocks)
        return Selection(
            np.frombuffer((bitmap & others[block]).to_array(), np.uint32).astype(np.int64)
            + (block << _BLOCK_BITS)
            for block, bitmap in self._blocks
            if block in others
        )

    def mask(self, start: int, stop: int) -> np.ndarray:
        """Returns which of the rows at offsets [start, stop) match."""
        found = np.zeros(stop - start, bool)
        first = bisect.bisect_left(self._blocks, start >> _BLOCK_BITS, key=itemgetter(0))
        for block, bitmap in self._blocks[first:]:
            if (base := block << _BLOCK_BITS) >= stop:
                break
            within = np.frombuffer(bitmap.to_array(), np.uint32)
            low, high = within.searchsorted(
                np.clip([start - base, stop - base], 0, None).astype(np.uint32)
            )
            found[within[low:high] + np.int64(base - start)] = True
        return found

    def offsets(self, numbers: Indices) -> Indices:
        """Returns where the matching rows with these ascending numbers are in the dataset."""
        found = np.empty_like(numbers)
        holders = np.searchsorted(self._first_numbers, numbers, side="right") - 1
        for holder, part in groups(holders):
            block, bitmap = self._blocks[holder]
            within = np.frombuffer(bitmap.to_array(), np.uint32)
            found[part] = within[numbers[part] - self._first_numbers[holder]]
            found[part] += block << _BLOCK_BITS
        return found

    def holds(self, offsets: Indices) -> np.ndarray:
        """Tells whether each of these ascending offsets matches."""
        found, bitmaps = np.zeros(len(offsets), bool), dict(self._blocks)
        for block, part in groups(offsets >> _BLOCK_BITS):
            if block in bitmaps:
                within = np.frombuffer(bitmaps[block].to_array(), np.uint32)
                found[part] = np.isin(offsets[part] - (block << _BLOCK_BITS), within, kind="table")
        return found

    def numbers(self, offsets: Indices) -> Indices:
        """Returns the numbers of the matching rows at these ascending offsets."""
        found, blocks = np.empty_like(offsets), np.array([block for block, _ in self._blocks])
        for holder, part in groups(blocks.searchsorted(offsets >> _BLOCK_BITS)):
            block, bitmap = self._blocks[holder]
            within = np.frombuffer(bitmap.to_array(), np.uint32)
            found[part] = within.searchsorted(offsets[part] - (block << _BLOCK_BITS))
            found[part] += self._first_numbers[holder]
        return found


def filter_scan(snapshot: Snapshot, predicate: str) -> dict:
    """Returns scanner options that read only the filter's columns, or its indexes."""
    return {
        "filter": predicate,
        "columns": ["_rowoffset"],
        "use_scalar_index": not snapshot.is_legacy,
        **bounded(snapshot, snapshot.rows // max(1, len(snapshot.fragments))),
    }


def matching(snapshot: Snapshot, predicate: str) -> Selection:
    return Selection(_matching_offsets(snapshot, predicate) if snapshot.rows else [])


def _matching_offsets(snapshot: Snapshot, predicate: str) -> Iterator[Indices]:
    for options in _filter_scans(snapshot, predicate):
        check_cancelled()
        with reading(snapshot.label):
            for batch in snapshot.dataset.scanner(**options).to_batches():
                check_cancelled()
                yield batch[0].to_numpy().view(np.int64)


def _filter_scans(snapshot: Snapshot, predicate: str) -> Iterator[dict]:
    """Yields the scans that evaluate a filter.

    Without an index, each takes a few fragments, since a scan that finds nothing cannot be stopped.
    """
    options = filter_scan(snapshot, predicate)
    with reading(snapshot.label):
        plan = snapshot.dataset.scanner(**options).explain_plan()
    if snapshot.is_legacy or ("ScalarIndexQuery" in plan and "refine_filter=--" in plan):
        yield options
        return
    sizes = Sizes(snapshot, snapshot.mentioned_in(predicate))
    for _, group in groups(snapshot.starts[:-1] // _ROWS_PER_SCAN):
        fragments = range(group.start, group.stop)
        sizes.survey(fragments)
        batch_rows = min(_MAX_BATCH_ROWS, BATCH_BYTES // sizes.row_bytes(fragments) + 1)
        options["batch_size"] = sizes.batch_rows(fragments, batch_rows)
        if small := [snapshot.fragments[i] for i in fragments if not sizes.is_large(i)]:
            yield options | {"fragments": small}
        for index in filter(sizes.is_large, fragments):
            for offsets in sizes.cut(np.arange(*snapshot.starts[index : index + 2])):
                with reading(snapshot.label):
                    rows = {"row_addr_allowlist": allowlist(snapshot, offsets)}
                yield options | rows | {"fragments": [snapshot.fragments[index]]}
