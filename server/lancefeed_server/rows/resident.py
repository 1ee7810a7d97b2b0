"""Small tables that are read again and again, kept decoded in memory that nobody else wants."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from cachetools import LRUCache

from lancefeed_core.arrays import Indices
from lancefeed_core.columns.schemas import batch_bytes
from lancefeed_server.cache.disk import RowFiles
from lancefeed_server.cache.once import Held
from lancefeed_server.request.admission import Budget
from lancefeed_server.rows.gathered import Gathered, TooLarge
from lancefeed_server.rows.rows import Rows, Wanted, check_still_stored
from lancefeed_server.storage.scan import BATCH_BYTES

_MIN_READ_BYTES = 32 << 20  # until then, scanning has cost next to nothing
_KEEP_SECONDS = 600.0
_REMEMBERED_TABLES = 4096
_ESTIMATE_MARGIN = 1.25


class Policy(NamedTuple):
    """When a table comes in: once reading it from storage has cost about what loading it does."""

    reads_first: float  # times its rows
    share_of_memory: float  # for all the tables together


SCANNED = Policy(1.25, 1 / 8)  # One epoch may read some rows twice, as neighbours.
LOOKED_UP = Policy(1 / 64, 2 / 5)  # A row that is read at random costs as much as many in a scan.


class Residents:
    """A peek or a single epoch pays nothing for them, and no run pays as much as double."""

    def __init__(self, budget: Budget) -> None:
        self.held: Held[Gathered] = Held()
        self._budget = budget
        self._read: LRUCache[str, tuple[float, int]] = LRUCache(_REMEMBERED_TABLES)

    def note(self, rows: Rows, batch: pa.RecordBatch) -> None:
        with self.held.lock:
            count, size = self._read.get(rows.key, (0, 0))
            self._read[rows.key] = count + len(batch), size + batch_bytes(batch)

    def find(self, rows: Rows, policy: Policy) -> Gathered | None:
        if not self.held.find(rows.key):
            self._admit(rows, policy)
        if not (entry := self.held.find(rows.key)):
            return None
        self.held.keep(entry, 0, _KEEP_SECONDS)
        return entry.value()

    def _admit(self, rows: Rows, policy: Policy) -> None:
        with self.held.lock:
            count, size = self._read.get(rows.key, (0, 0))
        is_cheap = count <= 0 or (policy is SCANNED and size < _MIN_READ_BYTES)
        if is_cheap or count < policy.reads_first * rows.count or rows.plan.sizes.is_uneven:
            return
        self._budget.take_back_overdue()
        expected = int(size * rows.count / count) + 1
        with self.held.lock:
            # One at a time, since a table counts towards the share only once it has come.
            if self.held.find(rows.key) or not all(e.loaded.done() for e in self.held.entries):
                return
            if self.held.nbytes + expected > self._budget.capacity_bytes * policy.share_of_memory:
                return
            if not (lease := self._budget.reserve_if_idle(2 * expected)):
                return
            entry, _ = self.held.claim(rows.key)

        def load(_: int) -> tuple[Gathered, int]:
            wanted = Wanted(np.arange(rows.count), max(1, BATCH_BYTES * rows.count // expected))
            table = Gathered(rows.read(wanted), expected * _ESTIMATE_MARGIN + BATCH_BYTES)
            return table.for_many_uses(), table.nbytes

        next_count = 0.0
        try:
            self.held.fill_under(entry, lambda: lease, load)
        except ConnectionError:
            raise
        except (TooLarge, OSError, ValueError):  # a fault is for its own step to report
            next_count = -math.inf
        finally:
            with self.held.lock:
                self._read[rows.key] = next_count, 0


@dataclass(frozen=True)
class Resident(Rows):
    inner: Rows
    residents: Residents
    policy: Policy

    @property
    def key(self) -> str:
        return self.inner.key

    @property
    def uncached(self) -> Rows:
        return self.inner.uncached

    def takes_any_order(self, count: int) -> bool:
        return self.inner.takes_any_order(count)

    def files(self, numbers: Indices) -> RowFiles | None:
        return self.inner.files(numbers)

    def in_memory(self, numbers: Indices) -> Gathered | None:
        if not len(numbers) or not (table := self.residents.find(self.inner, self.policy)):
            return None
        check_still_stored(self, numbers)
        return table

    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        if table := self.in_memory(wanted.numbers):
            yield from table.batches(wanted.numbers, wanted.batches)
            return
        for batch in self.inner.read(wanted):
            self.residents.note(self.inner, batch)
            yield batch
