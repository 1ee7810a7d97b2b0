"""Puts rows that were read in storage order into the order in which they are delivered."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from lancefeed_core.arrays import ascends, distinct_and_places
from lancefeed_server.rows.gathered import Gathered
from lancefeed_server.rows.rows import Rows, Wanted


@dataclass(frozen=True)
class Arranged(Rows):
    """Gives rows in any order, and any number of times."""

    inner: Rows

    @property
    def key(self) -> str:
        return self.inner.key

    @property
    def steady(self) -> Rows:
        return self.inner

    def takes_any_order(self, count: int) -> bool:
        return True

    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        if wanted.held and (batch := wanted.held(wanted)):
            return iter([batch])
        numbers, scan_rows = wanted.numbers, wanted.scan_rows or wanted.batch_rows
        if self.inner.takes_any_order(len(numbers)) or ascends(numbers):
            plain = Wanted(numbers, scan_rows, wanted.gap_rows, limit_bytes=wanted.limit_bytes)
            return self.inner.read(replace(plain, before=wanted.before))
        distinct, positions = distinct_and_places(numbers)
        limit_bytes = wanted.limit_bytes * len(distinct) / len(numbers)
        batches = self.inner.read(
            Wanted(distinct, scan_rows, wanted.gap_rows, limit_bytes=limit_bytes)
        )
        return Gathered(batches, limit_bytes).batches(positions, wanted.batches)
