"""Rows that can be read by their number."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices
from lancefeed_core.columns.schemas import Columns
from lancefeed_server import progress
from lancefeed_server.query.plan import Plan
from lancefeed_server.query.selection import Selection

_PART_ROWS = 1 << 18
_WIDE_BATCH_ROWS = 2048


class Rows(Protocol):
    @property
    def plan(self) -> Plan:
        """For the stored rows behind these."""

    @property
    def count(self) -> int: ...

    @property
    def columns(self) -> Columns: ...

    @property
    def window_rows(self) -> int: ...

    def places(self, numbers: Indices) -> Indices:
        """For ascending numbers, what identifies each row whatever the filters are."""

    def reads_in_any_order(self, count: int) -> bool:
        """Whether the numbers of that many rows need not ascend."""

    def read(
        self, numbers: Indices, batch_rows: int, gap_rows: int = 0
    ) -> Iterator[pa.RecordBatch]:
        """`numbers` ascend."""


@dataclass(frozen=True)
class Matches:
    """The stored rows that a plan matches."""

    plan: Plan
    selection: Selection | None

    @property
    def count(self) -> int:
        return self.selection.rows if self.selection else self.plan.snapshot.rows

    @property
    def columns(self) -> Columns:
        return self.plan.columns

    @property
    def window_rows(self) -> int:
        return self.plan.snapshot.window_rows

    def places(self, numbers: Indices) -> Indices:
        return self.selection.offsets(numbers) if self.selection else numbers

    def reads_in_any_order(self, count: int) -> bool:
        return False

    def read(
        self, numbers: Indices, batch_rows: int, gap_rows: int = 0
    ) -> Iterator[pa.RecordBatch]:
        return self.plan.read(self.places(numbers), batch_rows, gap_rows)


def whole_column(rows: Rows) -> Iterator[tuple[Indices, pa.Array]]:
    """The numbers and the first column of all the rows, a part at a time."""
    for first in range(0, rows.count, _PART_ROWS):
        numbers, done = np.arange(first, min(rows.count, first + _PART_ROWS)), 0
        is_narrow = pa.types.is_primitive(rows.columns.wire.types[0])
        for batch in rows.read(numbers, _PART_ROWS if is_narrow else _WIDE_BATCH_ROWS):
            yield numbers[done : done + len(batch)], batch[0]
            done += len(batch)
            progress.report((first + done) / rows.count)
