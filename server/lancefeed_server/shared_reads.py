"""Rows that were read once for all the splits of a piece, and are kept until each has come."""

import threading
from collections.abc import Hashable, Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa
from cachetools import TTLCache

from lancefeed_core.arrays import Indices
from lancefeed_server.arrange import TooLarge, gather
from lancefeed_server.cancellation import check_cancelled
from lancefeed_server.serving.admission import Budget, Lease
from lancefeed_server.storage.scan import SCANNER_BYTES

_KEEP_IF_WANTED_SECONDS, _KEEP_SECONDS = 2.0, 25.0
_POLL_SECONDS = 0.2
_MAX_ASKERS = 4096
_ESTIMATE_MARGIN = 1.25
_MIN_BYTES = 8 << 20


class Read(Protocol):
    def __call__(self) -> tuple[Indices, Iterable[pa.RecordBatch]]:
        """Ascending row numbers, and those rows."""


@dataclass(frozen=True)
class _Rows:
    numbers: Indices
    batch: pa.RecordBatch


@dataclass(eq=False)
class _Entry:
    takers_left: int
    is_loaded: Future = field(default_factory=Future)
    rows: _Rows | None = None  # None if they are too large or one is faulty
    lease: Lease | None = None


class SharedReads:
    """It only saves reading: whoever does not find their rows here reads them alone."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._entries: dict[Hashable, _Entry] = {}
        self._first_askers: TTLCache[int, int] = TTLCache(_MAX_ASKERS, _KEEP_SECONDS)
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        return sum(entry.lease.size for entry in list(self._entries.values()) if entry.lease)

    def is_wanted_by_another(self, key: Hashable, asker: Hashable) -> bool:
        with self._lock:
            return (
                self._first_askers.setdefault(hash(key), hash(asker)) != hash(asker)
                or key in self._entries
            )

    def load(self, key: Hashable, takers: int, expected_bytes: int, read: Read) -> bool:
        """Says whether the rows are held. The caller must hold no lease, since this may wait."""
        while True:
            new = _Entry(takers)
            with self._lock:
                entry = self._entries.setdefault(key, new)
            if entry is new:
                self._fill(key, entry, expected_bytes, read)
            while not wait([entry.is_loaded], _POLL_SECONDS).done:
                check_cancelled()
            if entry.is_loaded.result():
                self._keep(key, entry)
                return entry.rows is not None

    def take(self, key: Hashable, numbers: Indices, limit_bytes: float) -> pa.RecordBatch | None:
        entry = self._entries.get(key)
        if not entry or not (rows := entry.rows):
            return None
        places = np.minimum(rows.numbers.searchsorted(numbers), len(rows.numbers) - 1)
        if (rows.numbers[places] != numbers).any():
            return None
        batch = rows.batch.take(places)
        if batch.get_total_buffer_size() > limit_bytes:
            raise TooLarge
        entry.takers_left -= 1
        self._keep(key, entry)
        return batch

    def _keep(self, key: Hashable, entry: _Entry) -> None:
        if entry.lease and not entry.lease.was_taken_back:
            patience = _KEEP_IF_WANTED_SECONDS if entry.takers_left > 0 and entry.rows else 0
            entry.lease.offer(partial(self._drop, key, entry), patience, _KEEP_SECONDS)

    def _drop(self, key: Hashable, entry: _Entry) -> None:
        with self._lock:
            entry.rows = None
            if self._entries.get(key) is entry:
                del self._entries[key]

    def _fill(self, key: Hashable, entry: _Entry, expected_bytes: int, read: Read) -> None:
        """If it fails in a way that may pass, whoever waits for it tries for themselves."""
        allowance, lease = max(_MIN_BYTES, int(expected_bytes * _ESTIMATE_MARGIN)), None
        try:
            lease = self._budget.reserve(SCANNER_BYTES + 2 * allowance)
            entry.rows = _joined(read, min(allowance, lease.size // 2))
        except BaseException:
            self._drop(key, entry)
            entry.is_loaded.set_result(False)
            if lease:
                lease.resize(0)
            raise
        rows = entry.rows
        lease.resize(rows.batch.get_total_buffer_size() + rows.numbers.nbytes if rows else 0)
        entry.lease = lease
        entry.is_loaded.set_result(True)


def _joined(read: Read, limit_bytes: int) -> _Rows | None:
    try:
        numbers, batches = read()
        if not len(numbers):
            return None
        names, parts = gather(batches, limit_bytes)
        columns = [pa.concat_arrays(parts.pop(0)) for _ in names]
    except ConnectionError:
        raise
    except (TooLarge, OSError, ValueError):  # a fault is for the step that has its row to report
        return None
    return _Rows(numbers, pa.RecordBatch.from_arrays(columns, names=names))
