"""Rows that were read once for all the splits of a piece, and are kept until each has come."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from cachetools import TTLCache

from lancefeed_core.arrays import Indices
from lancefeed_server.cache.once import Entry, Held
from lancefeed_server.request.admission import Budget
from lancefeed_server.rows.gathered import Gathered, TooLarge
from lancefeed_server.rows.rows import Rows, Wanted
from lancefeed_server.storage.scan import SCANNER_BYTES

_KEEP_IF_WANTED_SECONDS, _KEEP_SECONDS = 2.0, 25.0
_MAX_ASKERS = 4096
_ESTIMATE_MARGIN = 1.25
_MIN_BYTES = 8 << 20


@dataclass
class _Read:
    numbers: Indices
    batch: pa.RecordBatch | None  # None if the rows are too large or one is faulty
    takers_left: int


class SharedReads:
    """Reads a piece once for all the hosts that need it.

    It only saves reading: whoever does not find their rows here reads them alone.
    """

    def __init__(self, budget: Budget) -> None:
        self.held: Held[_Read] = Held()
        self._budget = budget
        self._first_askers: TTLCache[int, int] = TTLCache(_MAX_ASKERS, _KEEP_SECONDS)

    def is_wanted_by_another(self, key: Hashable, asker: Hashable) -> bool:
        with self.held.lock:
            first = self._first_askers.setdefault(hash(key), hash(asker))
            return first != hash(asker) or bool(self.held.find(key))

    def load(
        self,
        key: Hashable,
        takers: int,
        expected_bytes: int,
        rows: Rows,
        of_all: Callable[[], Wanted],
    ) -> bool:
        """Says whether the rows are held. The caller must hold no lease, since this may wait."""
        allowance = max(_MIN_BYTES, int(expected_bytes * _ESTIMATE_MARGIN))

        def read(memory_bytes: int) -> tuple[_Read, int]:
            wanted = of_all()
            batch = _joined(rows, wanted, min(allowance, memory_bytes // 2))
            if batch is None:
                return _Read(wanted.numbers[:0].copy(), None, 0), 0
            size = batch.get_total_buffer_size() + wanted.numbers.nbytes
            return _Read(wanted.numbers, batch, takers), size

        while True:
            entry, is_new = self.held.claim(key)
            if is_new:
                self.held.fill_under(
                    entry, partial(self._budget.reserve, SCANNER_BYTES + 2 * allowance), read
                )
            if found := entry.wait():
                self._keep(entry, found)
                return found.batch is not None

    def take(self, key: Hashable, wanted: Wanted) -> pa.RecordBatch | None:
        entry = self.held.find(key)
        if not entry or not (found := entry.value()) or found.batch is None:
            return None
        places = np.minimum(found.numbers.searchsorted(wanted.numbers), len(found.numbers) - 1)
        if (found.numbers[places] != wanted.numbers).any():
            return None
        batch = found.batch.take(places)
        if batch.get_total_buffer_size() > wanted.limit_bytes + SCANNER_BYTES:
            raise TooLarge
        found.takers_left -= 1
        self._keep(entry, found)
        return batch

    def _keep(self, entry: Entry[_Read], found: _Read) -> None:
        patience = _KEEP_IF_WANTED_SECONDS if found.takers_left > 0 else 0
        self.held.keep(entry, patience, _KEEP_SECONDS)


def _joined(rows: Rows, wanted: Wanted, limit_bytes: int) -> pa.RecordBatch | None:
    if not len(wanted.numbers):
        return None
    try:
        return Gathered(rows.read(wanted), limit_bytes).joined()
    except ConnectionError:
        raise
    except (TooLarge, OSError, ValueError):  # a fault is for the step that has its row to report
        return None
