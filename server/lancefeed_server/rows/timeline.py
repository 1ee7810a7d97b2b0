"""The order in which rows follow each other: by group, by time, and then as they were written.

Where a row is stored decides nothing.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import Indices, running_total
from lancefeed_core.messages import quoted
from lancefeed_server.cache.keys import key_of
from lancefeed_server.request.cancellation import check_cancelled
from lancefeed_server.rows.classes import in_parts
from lancefeed_server.rows.codes import WORK_BYTES, Coder
from lancefeed_server.rows.rows import Rows, named, whole_column
from lancefeed_server.rows.selected import Stored
from lancefeed_server.rows.stored import StoredRelation
from lancefeed_server.storage.history import has_lost_order_of_writing
from lancefeed_server.storage.plan import Output
from lancefeed_server.storage.row_ids import ids_ascend

_KEPT_BYTES_PER_ROW, _WORK_BYTES_PER_ROW = 12, 28
_LOW_HALF = np.uint64((1 << 32) - 1)
LOST_ORDER = (
    "compaction or an update may have moved rows, and without stable row ids nothing says in which "
    "order they were written"
)


class Timeline(NamedTuple):
    numbers: np.ndarray  # of the rows, in that order
    positions: np.ndarray  # of each row in it
    groups: np.ndarray  # of each row
    group_starts: np.ndarray  # for each group, its first position


@dataclass(frozen=True)
class Ordering:
    """Some rows of a table, and the columns that put them in order."""

    relation: StoredRelation
    by: str | None
    order_by: str | None
    # A row's position is then the first of its moment, and a null is in no group.
    is_for_history: bool = False

    @property
    def key(self) -> str:
        keys = (rows and rows.key for rows in (self._groups, self._times, self._ids))
        return key_of("timeline", self.is_for_history, *keys)

    @property
    def is_as_stored(self) -> bool:
        return self.order_by is None and ids_ascend(self.relation.snapshot)

    @property
    def has_lost_order(self) -> bool:
        resources, snapshot = self.relation.resources, self.relation.snapshot
        return resources.sampled(
            snapshot, "lost order", lambda: has_lost_order_of_writing(snapshot)
        )

    def timeline(self) -> Timeline:
        """Builds the index of each group's rows in time.

        Without `order_by`, it is the order of writing across all the groups.
        """
        resources, count = self.relation.resources, self._ids.count
        work_bytes = _WORK_BYTES_PER_ROW * count + WORK_BYTES
        for flag, needed, most in [
            ("--cache-mib", _KEPT_BYTES_PER_ROW * count, resources.results.kept.capacity_bytes),
            ("--memory-mib", work_bytes - WORK_BYTES, resources.budget.capacity_bytes),
        ]:
            if needed > most or count >> 32:
                raise ValueError(
                    f"putting {count:,} rows in order takes {needed >> 20:,} MiB: filter them "
                    f"first, or have the operator raise {flag}"
                )
        # Here, since their filters must not wait for memory under our lease.
        ids, groups, times = self._ids, self._groups, self._times
        refuses_ties = times is not None and self.has_lost_order

        def make() -> list[np.ndarray]:
            return list(self._built(ids, groups, times, refuses_ties))

        return Timeline(*resources.results.arrays(self.key, work_bytes, make))

    def first_scattered(self, timeline: Timeline | None) -> str:
        """Names a row whose group has been broken off before it, in the order of writing."""
        if (groups := self._groups) is None:
            return ""

        def as_stored() -> list[np.ndarray]:
            last = 0
            for part, codes in Coder(groups).parts():
                if len(back := np.flatnonzero(np.diff(codes, prepend=last) < 0)):
                    return [back[:1] + part.start]
                last = codes[-1]
            return [np.zeros(0, np.int64)]

        def as_written() -> list[np.ndarray]:
            assert timeline
            codes = timeline.groups[timeline.numbers]
            heads = np.flatnonzero(np.append(True, codes[1:] != codes[:-1])[: len(codes)])
            again = np.delete(heads, np.unique(codes[heads], return_index=True)[1])
            return [timeline.numbers[again[:1]].astype(np.int64)]

        work_bytes = WORK_BYTES + (_WORK_BYTES_PER_ROW * groups.count if timeline else 0)
        (found,) = self.relation.resources.results.arrays(
            key_of("scattered", self.key), work_bytes, as_written if timeline else as_stored
        )
        return named(groups, found) if len(found) else ""

    @property
    def _groups(self) -> Stored | None:
        return None if self.by is None else self.relation.narrowed([self.by]).stored()

    @property
    def _times(self) -> Stored | None:
        return None if self.order_by is None else self.relation.narrowed([self.order_by]).stored()

    @property
    def _ids(self) -> Stored:
        return self.relation.columns({"_rowid": Output("_rowid")})

    def _built(
        self, ids: Rows, by: Rows | None, order_by: Rows | None, refuses_ties: bool
    ) -> Timeline:
        numbers = np.arange(ids.count, dtype=np.uint32)
        if not ids_ascend(self.relation.snapshot):
            numbers = _sorted_by(_sortable(ids), numbers)
        moments = None
        if order_by:
            numbers, moments = _by_time(_sortable(order_by), numbers)
        groups, sizes, null_group = _groups_of(by, ids.count)
        if moments is not None:
            numbers, moments = _by_group(groups, numbers, moments)
        positions, starts = np.empty_like(numbers), running_total(sizes).astype(np.uint32)
        latest = 0
        for part in in_parts(numbers):
            check_cancelled()
            own = np.arange(part.start, part.start + len(numbers[part]), dtype=np.uint32)
            if moments is not None:
                is_tied = _equals_last(moments, part) & (starts[groups[numbers[part]]] != own)
                if refuses_ties and is_tied.any():
                    raise self._tied(ids, numbers[part][is_tied][:1])
                if self.is_for_history:
                    own = np.maximum.accumulate(np.where(is_tied, latest, own))
                    latest = own[-1]
            positions[numbers[part]] = own
        if self.is_for_history and null_group is not None:
            positions[groups == null_group] = starts[null_group]
        return Timeline(numbers, positions, groups, starts)

    def _tied(self, rows: Rows, numbers: np.ndarray) -> ValueError:
        return ValueError(
            f"{named(rows, numbers.tolist())} has the same {quoted(self.order_by or '')} as "
            f"another row of its group, and {LOST_ORDER}. Give order_by a column with no ties, or "
            "write the table with `lancefeed import`"
        )


def _sortable(rows: Rows) -> np.ndarray:
    """Gives numbers that sort as the rows' only column does."""
    name, kind = quoted(rows.columns.names[0]), rows.columns.wire.types[0]
    if not pa.types.is_primitive(kind):
        codes, coder = np.empty(rows.count, np.uint32), Coder(rows)
        for part, own in coder.parts():
            codes[part] = own
        if coder.values.null_count:
            at = pc.index(coder.values.is_null(), True).as_py()
            raise _no_time(name, rows, int((codes == at).argmax()))
        return pc.rank(coder.values).to_numpy().astype(np.uint32)[codes]
    plain = kind
    if pa.types.is_temporal(kind):
        plain = pa.int64() if kind.bit_width == 64 else pa.int32()
    found = np.empty(rows.count, pa.array([], plain).to_numpy(zero_copy_only=False).dtype)
    for numbers, column in whole_column(rows):
        if (at := pc.index(pc.is_null(column, nan_is_null=True), True).as_py()) >= 0:
            raise _no_time(name, rows, int(numbers[at]))
        found[numbers[0] : numbers[-1] + 1] = column.view(plain).to_numpy(zero_copy_only=False)
    return found


def _no_time(name: str, rows: Rows, number: int) -> ValueError:
    return ValueError(
        f"column {name} has no value at {named(rows, [number])}, so that row has no place in the "
        "order: filter() such rows out first"
    )


def _sorted_by(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Sorts the numbers by their values.

    Equal values keep the order that they have in `numbers`.
    """
    values = values[numbers]
    if (values[1:] >= values[:-1]).all():
        return numbers
    order = np.argsort(values, kind="stable")
    del values
    return numbers[order]


def _by_time(times: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives the rows in order of time, and beside each a number that is equal for equal times."""
    numbers, moments, count = _sorted_by(times, numbers), np.empty_like(numbers), 0
    for part in in_parts(numbers):
        own = times[numbers[max(0, part.start - 1) : part.stop]]
        is_later = np.append(np.zeros(0 if part.start else 1, bool), own[1:] != own[:-1])
        moments[part] = count + np.cumsum(is_later)
        count = moments[part][-1]
    return numbers, moments


def _groups_of(rows: Rows | None, count: int) -> tuple[np.ndarray, Indices, int | None]:
    """Gives each row's group, each group's size, and the group of the nulls."""
    groups = np.zeros(count, np.uint32)
    if rows is None:
        return groups, np.array([count]), None
    coder, sizes = Coder(rows), np.zeros(0, np.int64)
    for part, codes in coder.parts():
        groups[part] = codes
        sizes = np.pad(sizes, (0, len(coder.values) - len(sizes)))
        sizes += np.bincount(codes, minlength=len(sizes))
    nulls = np.flatnonzero(pc.is_null(coder.values).to_numpy(zero_copy_only=False))
    return groups, sizes, int(nulls[0]) if len(nulls) else None


def _by_group(groups: np.ndarray, *columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """Sorts by the groups of the rows in the first column, and otherwise keeps the order.

    Sorting plain integers is many times as fast as `argsort`, so each holds its own place.
    """
    tagged = np.empty(len(groups), np.uint64)
    for part in in_parts(tagged):
        own = groups[columns[0][part]].astype(np.uint64) << np.uint64(32)
        tagged[part] = own + np.arange(part.start, part.start + len(own), dtype=np.uint64)
    tagged.sort()
    tagged &= _LOW_HALF
    return tuple(column[tagged.view(np.int64)] for column in columns)


def _equals_last(values: np.ndarray, part: slice) -> np.ndarray:
    own = values[max(0, part.start - 1) : part.stop]
    return np.append(np.zeros(0 if part.start else 1, bool), own[1:] == own[:-1])
