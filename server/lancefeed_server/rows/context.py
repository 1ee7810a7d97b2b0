"""`with_context`: rows that hold their neighbours' values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import Indices, distinct_and_places, ranges
from lancefeed_core.columns.schemas import Columns
from lancefeed_core.messages import quoted, unknown
from lancefeed_core.query.context import Context
from lancefeed_server.cache.keys import key_of
from lancefeed_server.rows.codes import with_one_nan
from lancefeed_server.rows.gathered import TooLarge
from lancefeed_server.rows.lookup import looked_up
from lancefeed_server.rows.rows import Rows, Summary, Wanted, batch_rows_for
from lancefeed_server.rows.stored import StoredRelation
from lancefeed_server.rows.timeline import LOST_ORDER, Ordering
from lancefeed_server.rows.widened import Wrapping, check_not_made, only

Offsets = tuple[int, ...]
_MIN_WINDOW_ROWS = 1024
_INDEX_BYTES_PER_ITEM = 8


def window_rows_with(window_rows: int, clause: Context) -> int:
    """Shrinks a window, so that it still fits in one read with its context.

    Stored states hold their own.
    """
    most = max(len(own) for _, own in clause.offsets)
    return min(window_rows, max(_MIN_WINDOW_ROWS, 2 * window_rows // most))


@dataclass(frozen=True)
class ContextRelation(Wrapping):
    clause: Context
    neighbours: StoredRelation  # the rows that count as such, which later filters leave as they are

    @cached_property
    def outputs(self) -> Columns:
        own, lists, masks = self.before.outputs.typed, [], []
        for name, offsets in self.clause.offsets:
            if name not in own.names:
                raise ValueError(f"with_context(): {unknown('column', name, own.names)}")
            if f"{name}_mask" in own.names:
                raise ValueError(
                    f"with_context() adds {quoted(name + '_mask')}: rename that column"
                )
            lists.append(pa.field(name, pa.list_(own.field(name).with_name("item"), len(offsets))))
            masks.append(pa.field(f"{name}_mask", pa.list_(pa.bool_(), len(offsets))))
        return self._with_fields([*lists, *masks])

    def _name_before(self, name: str, call: str) -> str:
        masks = [f"{column}_mask" for column, _ in self.clause.offsets]
        check_not_made(name, masks, call, "filter on a stored column, such as the frame's index")
        return name

    def holding_values_of(self, name: str) -> Rows:
        if name in dict(self.clause.offsets):
            return self.neighbours.holding_values_of(name)
        return self.before.holding_values_of(name)

    def rows(self) -> Rows:
        return Contextual(self, only(self.outputs, self._wanted(self.outputs.names)))


class Contextual(Rows):
    """A row's *position* is its place in the order in which the rows follow each other."""

    def __init__(self, relation: ContextRelation, columns: Columns) -> None:
        clause, neighbours = relation.clause, relation.neighbours
        self.inner, self._clause, self._columns = relation.numbered.stored(), clause, columns
        # Held-out rows have positions too, since each is an edge.
        unsampled = None if clause.spans_samples else neighbours.unsampled
        self._sampled = neighbours.stored().selection if unsampled else None
        ordered = replace(unsampled or neighbours, is_looked_up=clause.order_by is not None)
        self._ordered, ordering = ordered.stored(), Ordering(ordered, clause.by, clause.order_by)
        is_as_stored = clause.by_place or ordering.is_as_stored
        self._timeline = None if is_as_stored else ordering.timeline()
        self._refusal = "" if clause.by_place or clause.order_by else self._doubt(ordering)
        wanted = {*columns.names}
        self._offsets = {n: own for n, own in clause.offsets if {n, f"{n}_mask"} & wanted}
        alike: dict[Offsets, list[str]] = {}
        for name in relation.before.outputs.names:
            if name in wanted or name in self._offsets:
                alike.setdefault(self._offsets.get(name, (0,)), []).append(name)
        self._reads = {offsets: ordered.narrowed(own).rows() for offsets, own in alike.items()}
        self._by = None if clause.by is None else ordered.narrowed([clause.by]).rows()
        self._key = key_of(
            (clause, columns.names, self.inner.key, neighbours.stored().key, ordering.key),
            [rows.key for rows in self._reads.values()],
        )

    def _doubt(self, ordering: Ordering) -> str:
        """Says why the order of writing does not tell the neighbours."""
        remedy = "Pass order_by= with the column that holds the time"
        if ordering.has_lost_order:
            return f"with_context(): {LOST_ORDER}. {remedy}"
        if row := ordering.first_scattered(self._timeline):
            return (
                f"with_context(): the rows of one {quoted(ordering.by or '')} were not written "
                f"together, as at {row}. {remedy}. For each row's past, use with_history()"
            )
        return ""

    @property
    def key(self) -> str:
        return self._key

    @property
    def summary(self) -> Summary:
        return Summary(refusal=self._refusal)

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
        drawn = np.clip(own + np.unique(np.concatenate(list(self._reads))), low, high)
        is_new = np.diff(drawn, prepend=-1) > 0
        return np.nonzero(is_new)[0], self._ordered.places(self._numbers_at(drawn[is_new]))

    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        """Yields the wanted rows with their neighbours' values.

        Each stored value is read and held once, and copied only as its batch is given.
        """
        if not len(wanted.numbers):
            return
        if len(wanted.numbers) * sum(map(len, self._reads)) * _INDEX_BYTES_PER_ITEM > (
            2 * wanted.limit_bytes
        ):
            raise TooLarge
        (own, low, high), parts = self._bounds(wanted.numbers), list(wanted.batches)
        streams = {}
        for offsets, rows in self._reads.items():
            numbers = self._numbers_at(np.clip(own + offsets, low, high).ravel())
            cuts = [slice(part.start * len(offsets), part.stop * len(offsets)) for part in parts]
            streams[offsets] = looked_up(rows, numbers, cuts, wanted.limit_bytes)
        for part in parts:
            columns: dict[str, pa.Array] = {}
            for offsets, stream in streams.items():
                positions = own[part] + offsets
                is_real = (low[part] <= positions) & (positions <= high[part])
                columns |= self._as_columns(next(stream), is_real)
            wire = self.columns.wire
            yield pa.RecordBatch.from_arrays([columns[name] for name in wire.names], schema=wire)

    def _as_columns(self, values: pa.RecordBatch, is_real: np.ndarray) -> dict[str, pa.Array]:
        columns = dict(zip(values.schema.names, values.columns, strict=True))
        for name in self._offsets.keys() & columns.keys():
            for key, items in {name: columns[name], f"{name}_mask": is_real.ravel()}.items():
                columns[key] = pa.FixedSizeListArray.from_arrays(items, is_real.shape[1])
        return columns

    def _numbers_at(self, positions: Indices) -> Indices:
        return self._timeline.numbers[positions].astype(np.int64) if self._timeline else positions

    def _bounds(self, numbers: Indices) -> Sequence[Indices]:
        """Gives three columns: each row's position, and the first and last that it may use."""
        distinct, places = distinct_and_places(numbers)
        own, last = self._ordered.numbers_at(self.inner.places(distinct)), self._ordered.count - 1
        if self._timeline:
            own, moved = distinct_and_places(self._timeline.positions[own].astype(np.int64))
            places = moved[places]
        low, high = np.zeros_like(own), np.full_like(own, last)
        if self._by or self._sampled:
            reach = [0, *(offset for offsets in self._reads for offset in offsets)]
            stops = np.minimum(own + max(reach), last) + 1
            starts = np.maximum(own + min(reach), np.append(0, stops[:-1]))
            between = ranges(starts, stops - starts)
            firsts = np.flatnonzero(self._begins_run(between))
            runs = firsts.searchsorted(between.searchsorted(own), "right") - 1
            low = between[firsts[runs]]
            high = between[np.append(firsts[1:], len(between))[runs] - 1]
        return [each[places, None] for each in (own, low, high)]

    def _begins_run(self, positions: Indices) -> np.ndarray:
        """Tells for each ascending position whether it does not follow on from the one before."""
        begins, numbers = np.diff(positions, prepend=-2) != 1, self._numbers_at(positions)
        if self._sampled:
            distinct, places = distinct_and_places(numbers)
            is_held_out = ~self._sampled.holds(self._ordered.places(distinct))[places]
            begins |= is_held_out | np.append(False, is_held_out[:-1])
        if self._timeline:
            begins |= np.diff(self._timeline.groups[numbers].astype(np.int64), prepend=-1) != 0
        elif self._by:
            batches = self._by.read(Wanted(numbers, batch_rows_for(self._by)))
            values = with_one_nan(pa.concat_arrays([batch[0] for batch in batches]))
            codes = pc.dictionary_encode(values, "encode").indices.to_numpy()
            begins |= np.diff(codes, prepend=-1) != 0
        return begins
