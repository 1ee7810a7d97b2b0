"""Rows that can be read by their number."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices, distinct_and_places
from lancefeed_core.columns.schemas import Columns
from lancefeed_core.messages import listed_ids
from lancefeed_server.functions.transformation import Transformation
from lancefeed_server.request import progress
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.plan import Plan
from lancefeed_server.storage.row_ids import row_ids
from lancefeed_server.storage.scan import BATCH_BYTES, fragments_holding

_PART_ROWS = 1 << 18
_WIDE_BATCH_ROWS = 2048


@dataclass(frozen=True)
class Wanted:
    """Some rows, and how the caller would like them."""

    numbers: Indices
    batch_rows: int
    gap_rows: int = 0  # that may be read through, and thrown away
    epoch_keys: np.ndarray | None = None  # for each row, if the rows depend on the epoch
    step_starts: Indices = field(default_factory=lambda: np.zeros(0, np.int64))  # among them

    # For whoever puts them in order.
    scan_rows: int = 0  # in a batch from storage, if that may be more than `batch_rows`
    before: int = 0  # the rows that count towards the first batch, but are not wanted
    limit_bytes: float = math.inf
    held: Callable[["Wanted"], pa.RecordBatch | None] | None = None  # from a shared read

    def part(self, start: int, stop: int | None = None) -> "Wanted":
        keys = None if self.epoch_keys is None else self.epoch_keys[start:stop]
        moved: dict[str, Any] = {
            "step_starts": self.step_starts - start,
            "before": self.before + start,
        }
        return replace(self, numbers=self.numbers[start:stop], epoch_keys=keys, **moved)

    @property
    def batches(self) -> Iterator[slice]:
        size = self.batch_rows
        starts = range(-(self.before % size), len(self.numbers), size)
        return (slice(max(0, start), start + size) for start in starts)


@dataclass(frozen=True)
class Summary:
    """What the making of some rows has found out."""

    warnings: tuple[str, ...] = ()
    packed_items: int = 0
    transformation: Transformation | None = None  # all of the query's functions
    row_seconds: float = 0.0  # that they take. It is rounded, so that workers mostly agree
    refusal: str = ""  # why the rows must not be read


class Rows(ABC):
    """Gives rows by their numbers.

    By default, what is said of these rows is what is said of those that they wrap.
    """

    inner: "Rows"

    @abstractmethod
    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        """Yields the wanted rows. The numbers ascend, unless `takes_any_order`."""

    @property
    @abstractmethod
    def key(self) -> str:
        """Returns a key that is equal only for equal values: it covers this clause, and the keys of
        what it reads."""

    @property
    def summary(self) -> Summary:
        return self.inner.summary

    @property
    def uncached(self) -> "Rows":
        return self

    def takes_any_order(self, count: int) -> bool:
        return False

    def holds(self, numbers: Indices) -> bool:
        """Tells whether the store has all these rows, so that reading a few at a time is cheap."""
        return False

    @property
    def plan(self) -> Plan:
        """Returns the plan of the stored rows behind these."""
        return self.inner.plan

    @property
    def count(self) -> int:
        return self.inner.count

    @property
    def columns(self) -> Columns:
        return self.inner.columns

    @property
    def window_rows(self) -> int:
        return self.inner.window_rows

    @property
    def recur(self) -> bool:
        """Tells whether each epoch has the same rows, so that it pays to keep what is made of
        them."""
        return True

    @property
    def steady(self) -> "Rows":
        """Returns the rows under the functions that run for each epoch, which can be read once for
        all."""
        return self

    def places(self, numbers: Indices) -> Indices:
        """Returns what identifies each row whatever the filters are."""
        return self.inner.places(numbers)

    def origins(self, numbers: Indices) -> tuple[Indices, Indices]:
        """Returns, for each stored row that these draw on, which of them does and that row's
        offset."""
        return self.inner.origins(numbers)


def ids_of(rows: Rows, numbers: Indices) -> tuple[Indices, Indices]:
    """Does what `origins` does, with ids in place of offsets."""
    (owners, offsets), snapshot = rows.origins(numbers), rows.plan.snapshot
    distinct, places = distinct_and_places(offsets)
    with reading(snapshot.label):
        return owners, row_ids(snapshot, distinct)[places]


def check_still_stored(rows: Rows, numbers: Indices) -> None:
    """Raises if rows that come from a cache are no longer in storage.

    It goes by the first of them.
    """
    snapshot = rows.plan.snapshot
    snapshot.check_still_stored(fragments_holding(snapshot, rows.places(numbers[:1]))[0])


def named(rows: Rows, numbers: Indices | list[int]) -> str:
    """Names these rows for a message."""
    ids = ids_of(rows, np.array(numbers, np.int64))[1]
    return f"{listed_ids(ids.tolist())} of {rows.plan.snapshot.label}"


def batch_rows_for(rows: Rows) -> int:
    """Returns the batch size for reading one column."""
    if pa.types.is_primitive(rows.columns.wire.types[0]):
        return _PART_ROWS
    return max(_WIDE_BATCH_ROWS, BATCH_BYTES // max(32, rows.plan.snapshot.stored_row_bytes))


def whole_table(rows: Rows) -> Iterator[tuple[Indices, pa.RecordBatch]]:
    """Yields the numbers and the values of all the rows, a part at a time."""
    for first in range(0, rows.count, _PART_ROWS):
        numbers, done = np.arange(first, min(rows.count, first + _PART_ROWS)), 0
        for batch in rows.read(Wanted(numbers, batch_rows_for(rows))):
            yield numbers[done : done + len(batch)], batch
            done += len(batch)
            progress.report((first + done) / rows.count)


def whole_column(rows: Rows) -> Iterator[tuple[Indices, pa.Array]]:
    return ((numbers, batch[0]) for numbers, batch in whole_table(rows))
