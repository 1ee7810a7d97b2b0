"""`with_context`: rows that hold their neighbours' values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import Indices, distinct_and_places, ranges
from lancefeed_core.columns.schemas import Columns, batch_bytes
from lancefeed_core.messages import quoted, unknown
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.context import Context
from lancefeed_server.cache.disk import key_of
from lancefeed_server.rows.draft import Draft, Renamed
from lancefeed_server.rows.gathered import TooLarge
from lancefeed_server.rows.rows import Rows, Wanted, batch_rows_for
from lancefeed_server.rows.stored import StoredDraft
from lancefeed_server.sql.scope import names_used

Offsets = tuple[int, ...]
_MIN_WINDOW_ROWS = 1024


def window_rows_with(window_rows: int, clause: Context) -> int:
    """Smaller, so that a window still fits in one read. Stored states hold their own."""
    most = max(len(own) for _, own in clause.offsets)
    return min(window_rows, max(_MIN_WINDOW_ROWS, 2 * window_rows // most))


@dataclass(frozen=True)
class ContextDraft(Draft):
    neighbours: StoredDraft  # the rows that count as such
    centres: StoredDraft  # those of them that later filters keep
    clause: Context
    needed: Sequence[str] | None = None

    def filtered(self, clause: Clause, renamed: Renamed) -> Draft:
        used = {renamed.get(name, name).lower() for name in names_used(clause)}
        for name, _ in self.clause.offsets:
            if f"{name}_mask".lower() in used:
                raise ValueError(
                    f"{clause.call} sees stored values, and column {quoted(name + '_mask')} is "
                    "made on the worker: filter on a stored column, such as the frame's index"
                )
        return replace(self, centres=self.centres.filtered(clause, renamed))

    def narrowed(self, names: Sequence[str]) -> Draft:
        return replace(self, needed=names)

    def rows(self) -> Rows:
        return Contextual(self)


class Contextual(Rows):
    def __init__(self, draft: ContextDraft) -> None:
        def neighbours(names: Sequence[str]) -> Rows:
            return draft.neighbours.narrowed(names).rows()

        centres, clause, needed = draft.centres.stored(), draft.clause, draft.needed
        self.inner, self._clause = centres, clause
        self._neighbours = draft.neighbours.stored()
        unsampled = None if clause.spans_samples else draft.neighbours.unsampled
        self._unsampled = unsampled and unsampled.stored()
        self._offsets, names = dict(clause.offsets), centres.columns.names
        for name in self._offsets:
            if name not in names:
                raise ValueError(f"with_context(): {unknown('column', name, names)}")
            if f"{name}_mask" in names:
                raise ValueError(
                    f"with_context() adds {quoted(name + '_mask')}: rename that column"
                )
        names = [n for n in names if needed is None or {n, f"{n}_mask"} & {*needed}]
        self._offsets = {name: own for name, own in self._offsets.items() if name in names}
        alike: dict[Offsets, list[str]] = {}
        for name in names:
            alike.setdefault(self._offsets.get(name, (0,)), []).append(name)
        self._reads = {offsets: neighbours(own) for offsets, own in alike.items()}
        self._by = None if clause.by is None else neighbours([clause.by])
        if self._by and pa.types.is_nested(self._by.columns.wire.types[0]):
            raise ValueError("with_context() goes by a number, a time or a string")
        fields = [
            pa.field(field.name, pa.list_(field.with_name("item"), len(self._offsets[field.name])))
            if field.name in self._offsets
            else field
            for field in map(centres.columns.typed.field, names)
        ]
        masks = [(f"{n}_mask", pa.list_(pa.bool_(), len(own))) for n, own in self._offsets.items()]
        self._columns = Columns.of(pa.schema([*fields, *masks], centres.columns.typed.metadata))

    @property
    def key(self) -> str:
        read = [*self._reads.values(), *([self._by] if self._by else [])]
        return key_of(self._clause, self.inner.key, [rows.key for rows in read])

    @property
    def columns(self) -> Columns:
        return self._columns

    @property
    def window_rows(self) -> int:
        return window_rows_with(self.inner.window_rows, self._clause)

    def takes_any_order(self, count: int) -> bool:
        return True

    def origins(self, numbers: Indices) -> tuple[Indices, Indices]:
        own, low, high = self._bounds(numbers)
        offsets = np.unique(np.concatenate(list(self._reads)))
        drawn = np.clip(own[:, None] + offsets, low[:, None], high[:, None])
        is_new = np.diff(drawn, prepend=-1) > 0
        return np.nonzero(is_new)[0], next(iter(self._reads.values())).places(drawn[is_new])

    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        """Each stored value is read and held once, and copied only as its batch is given."""
        if not len(wanted.numbers):
            return
        own, low, high = self._bounds(wanted.numbers)
        held, room = {}, wanted.limit_bytes
        for offsets, rows in self._reads.items():
            numbers = np.unique(np.clip(own[:, None] + offsets, low[:, None], high[:, None]))
            batches = []
            for batch in rows.read(
                Wanted(numbers, wanted.batch_rows * len(offsets), wanted.gap_rows)
            ):
                batches.append(batch)
                if (room := room - batch_bytes(batch)) < 0:
                    raise TooLarge
            held[offsets] = numbers, pa.concat_batches(batches)
        for first in range(0, len(own), wanted.batch_rows):
            part = slice(first, first + wanted.batch_rows)
            yield self._batch(held, own[part, None], low[part, None], high[part, None])

    def _batch(
        self, held: dict[Offsets, tuple[Indices, pa.RecordBatch]], *bounds: Indices
    ) -> pa.RecordBatch:
        (own, low, high), columns = bounds, {}
        for offsets, (numbers, values) in held.items():
            drawn = np.clip(own + offsets, low, high)
            taken = values.take(numbers.searchsorted(drawn.ravel()))
            for name, column in zip(taken.schema.names, taken.columns, strict=True):
                columns[name] = column
                if name in self._offsets:
                    lists = {name: column, f"{name}_mask": (drawn == own + offsets).ravel()}
                    for key, items in lists.items():
                        columns[key] = pa.FixedSizeListArray.from_arrays(items, len(offsets))
        wire = self.columns.wire
        return pa.RecordBatch.from_arrays([columns[name] for name in wire.names], schema=wire)

    def _bounds(self, numbers: Indices) -> tuple[Indices, Indices, Indices]:
        """Among the neighbours: each row's own number, and the first and last that it may use."""
        distinct, places = distinct_and_places(numbers)
        own = self._neighbours.numbers_at(self.inner.places(distinct))
        last = next(iter(self._reads.values())).count - 1
        if not (self._by or self._unsampled):
            return own[places], np.zeros_like(places), np.full_like(places, last)
        reach = [0, *(offset for offsets in self._reads for offset in offsets)]
        stops = np.minimum(own + max(reach), last) + 1
        starts = np.maximum(own + min(reach), np.append(0, stops[:-1]))
        between = ranges(starts, stops - starts)
        firsts = np.flatnonzero(self._begins_run(between))
        runs = firsts.searchsorted(between.searchsorted(own), "right") - 1
        low, high = between[firsts[runs]], between[np.append(firsts[1:], len(between))[runs] - 1]
        return own[places], low[places], high[places]

    def _begins_run(self, numbers: Indices) -> np.ndarray:
        """For ascending neighbours: whether each does not follow on from the one before."""
        counted = numbers
        if self._unsampled:
            counted = self._unsampled.numbers_at(self._neighbours.places(numbers))
        begins = np.diff(counted, prepend=-2) != 1
        if self._by:
            batches = self._by.read(Wanted(numbers, batch_rows_for(self._by)))
            values = pa.concat_arrays([batch[0] for batch in batches])
            codes = pc.dictionary_encode(values, "encode").indices.to_numpy()
            begins |= np.diff(codes, prepend=-1) != 0
        return begins
