"""`pack`: rows that are sequences, cut from lists."""

import json
from collections.abc import Callable, Hashable, Iterator, MutableMapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from lancefeed_core import packing
from lancefeed_core.arrays import Indices, groups, ranges, running_total
from lancefeed_core.columns.schemas import Columns, is_list
from lancefeed_core.messages import quoted
from lancefeed_core.order.anew import PACKING_STRIDE
from lancefeed_core.query.pack import Pack
from lancefeed_server.cache.keys import key_of
from lancefeed_server.request.timing import note_masked
from lancefeed_server.rows.carried import carried_field, carried_lists
from lancefeed_server.rows.lengths import Lengths, lengths_in
from lancefeed_server.rows.rest import Rest, RestOfPack
from lancefeed_server.rows.rows import Rows, Summary, Wanted, ids_of, named
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_ADDED = ("segment_ids", "positions")
_DOCUMENT_BATCH_ROWS = 4096
_REMEMBERED = 2048
_PART_TOKENS = 1 << 23  # of the documents that are held together


@lru_cache(_REMEMBERED)
def packed_columns(documents: Columns, clause: Pack, carried: Columns | None) -> Columns:
    fields = []
    for field in documents.wire:
        if not is_list(field.type) or not pa.types.is_primitive(field.type.value_type):
            raise ValueError(
                f"pack() takes lists of numbers, and {quoted(field.name)} is {field.type}"
            )
        if field.name in _ADDED:
            raise ValueError(f"pack() adds {quoted(field.name)}: rename that column with select()")
        fields.append((field.name, pa.list_(field.type.value_type, clause.length)))
    added = [(name, pa.list_(pa.int32(), clause.length)) for name in _ADDED]
    for name in sorted({*clause.carry} & {*clause.columns, *_ADDED}):
        raise ValueError(f"the packed rows have a column {quoted(name)}, so it cannot be carried")
    lists = map(carried_field, carried.typed if carried else ())
    return Columns.of(pa.schema([*fields, *added, *lists]))


@lru_cache(_REMEMBERED)
def special_items(documents: Columns, clause: Pack) -> list[pa.Array]:
    """Returns for each column the items that begin a document, end it, and pad."""
    marks, found = {"bos": clause.bos, "eos": clause.eos, "padding": clause.padding}, []
    for at, field in enumerate(documents.wire):
        items = [_item(name, texts[at] if texts else "0", field) for name, texts in marks.items()]
        found.append(pa.concat_arrays(items))
    return found


def _item(mark: str, text: str, field: pa.Field) -> pa.Array:
    with suppress(ValueError, TypeError, OverflowError, pa.ArrowException):
        value = 0 if (mark, text) == ("padding", "null") else json.loads(text)
        items = pa.array([value + 0]).cast(field.type.value_type)
        if items[0].as_py() == value or pa.types.is_floating(items.type):
            return items
    raise ValueError(f"{mark} {text:.50} does not fit column {quoted(field.name)}, {field.type}")


class Packed(Rows):
    def __init__(
        self,
        documents: Rows,
        clause: Pack,
        lengths: Lengths,
        index: Indices,
        groups: Callable[[str], MutableMapping[Hashable, packing.Group]],
        summary: Summary,
        rest: Rest | None,
        carried: Rows | None,
    ) -> None:
        self.inner, self.clause, self.lengths, self.index = documents, clause, lengths, index
        self._groups, self._summary, self._rest = groups, summary, rest
        self._carried = carried
        self._columns = packed_columns(documents.columns, clause, carried and carried.columns)
        self.specials = special_items(documents.columns, clause)

    @property
    def key(self) -> str:
        parts = self.inner, self.lengths, self._rest, self._carried
        return key_of(self.clause, [each and each.key for each in parts])

    @property
    def summary(self) -> Summary:
        return self._summary

    @property
    def columns(self) -> Columns:
        return self._columns

    @property
    def count(self) -> int:
        return self.clause.packing.count(self.index)

    @property
    def window_rows(self) -> int:
        return packing.window_rows_for(self.clause.length)

    @property
    def recur(self) -> bool:
        return self.clause.seed is None and not self._rest

    def places(self, numbers: Indices) -> Indices:
        return numbers

    def takes_any_order(self, count: int) -> bool:
        return 2 * count * self.clause.length <= _PART_TOKENS  # their documents are read at once

    def origins(self, numbers: Indices) -> tuple[Indices, Indices]:
        found = self.segments(numbers)
        return found.sequences, self.inner.places(found.documents)

    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        numbers = wanted.numbers
        most = max(1, _PART_TOKENS // self.clause.length)
        for first in range(0, len(numbers), most):
            found = self.segments(numbers[first : first + most])
            # A sequence may hold the ends of huge documents, each of which is read whole.
            is_new = np.diff(found.documents, prepend=-1) != 0
            held = np.bincount(found.sequences, found.lengths * is_new).cumsum()
            for _, part in groups((held // _PART_TOKENS).astype(np.int64)[found.sequences]):
                yield from self._sequences(found[part], wanted)

    def segments(self, numbers: Indices) -> packing.Segments:
        is_whole, parts = numbers % PACKING_STRIDE < self.count, []
        if len(own := np.flatnonzero(is_whole)):
            known = self.inner.count, self.lengths, self._groups("")
            found = self.clause.packing.segments(self.index, numbers[own], *known)
            if is_whole.all():
                return found
            parts.append(replace(found, sequences=own[found.sequences]))
        rest = self._rest and self._rest.get()
        assert self._rest and isinstance(rest, RestOfPack)
        own = np.flatnonzero(~is_whole)
        found = rest.remnants.segments(numbers[own] - self.count, self._groups(self._rest.key))
        return packing.Segments.joined([*parts, replace(found, sequences=own[found.sequences])])

    def _sequences(self, found: packing.Segments, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        batch_rows = wanted.batch_rows
        documents, firsts, holders = np.unique(found.documents, True, True)
        lengths, bos = found.lengths[firsts], bool(self.clause.bos)
        values, is_bad = self._values(documents, lengths)
        firsts = running_total(lengths)[holders] + found.starts - bos
        is_cut_to_fit = self.clause.overlong == pb.Pack.TRUNCATE and self.clause.whole
        has_eos = (found.starts + found.sizes > found.lengths + bos) | is_cut_to_fit
        marks = (found.starts == 0) & bos, has_eos & bool(self.clause.eos), is_bad[holders]
        owners = found.sequences - found.sequences[0]
        for _, part in groups(owners // batch_rows):
            rows = owners[part] % batch_rows
            own = rows, firsts[part], found.sizes[part]
            lists = self._packed_lists(values, *own, *(each[part] for each in marks))
            if self._carried:
                is_good = ~is_bad[holders[part]]
                counts = np.bincount(rows[is_good], minlength=rows[-1] + 1)
                good = found.documents[part][is_good]
                lists += carried_lists(self._carried, good, counts, wanted.limit_bytes)
            yield pa.RecordBatch.from_arrays(lists, schema=self.columns.wire)

    def _packed_lists(
        self,
        values: list[pa.Array],
        owners: Indices,
        firsts: Indices,
        sizes: Indices,
        has_bos: np.ndarray,
        has_eos: np.ndarray,
        is_bad: np.ndarray,
    ) -> list[pa.Array]:
        """Builds the packed lists from the documents' items.

        Each sequence's padding is one more segment, so that everything is a run.
        """
        length, eos_at = self.clause.length, len(values[0]) - 2
        counts = np.bincount(owners)
        ends = counts.cumsum()
        good = running_total(~is_bad)
        ids = (good[1:] - np.repeat(good[ends - counts], counts)) * ~is_bad
        ids = np.insert(ids, ends, 0).astype(np.int32)
        sizes = np.insert(sizes, ends, length - np.bincount(owners, sizes).astype(np.int64))
        starts = running_total(sizes)
        segment_ids = np.repeat(ids, sizes)
        positions = np.arange(starts[-1], dtype=np.int32) - np.repeat(
            starts[:-1].astype(np.int32), sizes
        )
        index_type = np.int32 if eos_at + length < 1 << 31 else np.int64
        indices = positions + np.repeat(np.insert(firsts, ends, 0).astype(index_type), sizes)
        indices[starts[:-1][np.insert(has_bos, ends, False)]] = eos_at - 1
        indices[starts[1:][np.insert(has_eos, ends, False)] - 1] = eos_at
        padding = ranges(starts[:-1][ids == 0], sizes[ids == 0])
        indices[padding], positions[padding] = eos_at + 1, 0
        flat = [
            *(each.take(indices) for each in values),
            pa.array(segment_ids),
            pa.array(positions),
        ]
        return [pa.FixedSizeListArray.from_arrays(each, length) for each in flat]

    def _values(self, documents: Indices, lengths: Indices) -> tuple[list[pa.Array], np.ndarray]:
        """Returns for each column the documents' items end to end, and then the special ones.

        It also tells which documents are to be padding.
        """
        parts: list[list[pa.Array]] = [[] for _ in self.specials]
        done, is_bad = 0, np.zeros(len(documents), bool)
        for batch in self.inner.read(Wanted(documents, _DOCUMENT_BATCH_ROWS)):
            part, done = slice(done, done + len(batch)), done + len(batch)
            is_bad[part] = _bad_ones(self.inner, self.clause, batch, documents[part], lengths[part])
            for column, own in zip(batch.columns, parts, strict=True):
                own.append(_items(column, lengths[part], is_bad[part]))
        ends = zip(parts, self.specials, strict=True)
        return [pa.concat_arrays([*own, end]) for own, end in ends], is_bad


def _items(column: pa.Array, planned: Indices, is_bad: np.ndarray) -> pa.Array:
    """Returns the items of some documents, end to end.

    A bad list has as many nulls as it was planned to have items.
    """
    if not is_bad.any():
        return column.flatten()
    places = ranges(running_total(lengths_in("", column))[:-1], planned)
    return column.flatten().take(pa.array(places, mask=np.repeat(is_bad, planned)))


def _bad_ones(
    documents: Rows, clause: Pack, batch: pa.RecordBatch, numbers: Indices, planned: Indices
) -> np.ndarray:
    """Finds the documents that have a null or a wrong length, and raises unless they are to be
    masked.

    Without that, a null is for `fill_null` to see.
    """
    faults: dict[int, str] = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        found = lengths_in(name, column)
        if clause.masks_errors and (items := column.flatten()).null_count:
            nulls = np.flatnonzero(items.is_null().to_numpy(zero_copy_only=False))
            for row in np.unique(running_total(found).searchsorted(nulls, "right") - 1).tolist():
                faults[row] = f"has a null in column {quoted(name)}"
        for row in np.flatnonzero(found != planned).tolist():
            faults[row] = (
                f"has {found[row]} items in column {quoted(name)}, but {planned[row]} by column "
                f"{quoted(clause.measured_column)}"
            )
    is_bad, rows = np.zeros(len(batch), bool), list(faults)
    if rows and not clause.masks_errors:
        remedy = 'To go on without it, pass on_error="mask" to pack()'
        raise ValueError(f"{named(documents, numbers[rows[:1]])} {faults[rows[0]]}. {remedy}")
    if rows:
        is_bad[rows] = True
        note_masked(ids_of(documents, numbers[rows])[1], [f"it {faults[row]}" for row in rows])
    return is_bad


def check_empty_ones(documents: Rows, empty: Indices, clause: Pack) -> None:
    """Raises if a document that is said to be empty has items.

    No sequence will read a document that is said to be empty, so it is checked now.
    """
    if not len(empty):
        return
    done = 0
    for batch in documents.read(Wanted(empty, _DOCUMENT_BATCH_ROWS)):
        numbers = empty[done : (done := done + len(batch))]
        _bad_ones(documents, clause, batch, numbers, np.zeros_like(numbers))
