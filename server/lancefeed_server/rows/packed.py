"""`pack`: rows that are sequences, cut from lists."""

import json
from collections.abc import Hashable, Iterator, MutableMapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core import packing
from lancefeed_core.arrays import Indices, groups, ranges, running_total
from lancefeed_core.columns.schemas import Columns, is_list
from lancefeed_core.messages import quoted
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.pack import Pack
from lancefeed_core.repacking import Repacked
from lancefeed_server.cache.disk import key_of
from lancefeed_server.request import progress
from lancefeed_server.rows.draft import Draft, Renamed
from lancefeed_server.rows.lengths import Lengths, lengths_in, lengths_of
from lancefeed_server.rows.rows import Rows, Summary, Wanted
from lancefeed_server.rows.stored import StoredDraft
from lancefeed_server.storage.sizes import spread_over
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_ADDED = ("segment_ids", "positions")
_DOCUMENT_BATCH_ROWS = 4096
_REMEMBERED = 2048
_PACKING_BYTES = 128 << 20
_PART_TOKENS = 1 << 23  # of the documents that are held together


@lru_cache(_REMEMBERED)
def packed_columns(documents: Columns, clause: Pack) -> Columns:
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
    return Columns.of(pa.schema(fields + added))


@lru_cache(_REMEMBERED)
def special_items(documents: Columns, clause: Pack) -> list[pa.Array]:
    """For each column, the items that begin a document, end it, and pad."""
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


class Totals(NamedTuple):
    items: int  # in all the documents, with their marks
    overlong: int  # the documents that do not fit a sequence
    lost: int  # the items that are left out for that


def indexed(documents: Rows, lengths: Lengths, clause: Pack) -> list[Indices]:
    """The packing's index, and the `Totals`."""
    totals = np.zeros(3, np.int64)
    first_overlong: list[tuple[int, int]] = []
    kept_items: dict[int, int] = {pb.Pack.DROP: 0, pb.Pack.TRUNCATE: clause.length}

    def parts() -> Iterator[Indices]:
        for numbers, part in _in_packing_order(lengths, clause):
            if not clause.marks:
                _check_empty_ones(documents, np.sort(numbers[part == 0]), clause)
            sizes = part + clause.marks
            overlong = np.flatnonzero(sizes > clause.length) if clause.whole else sizes[:0]
            first_overlong.extend((numbers[at], sizes[at]) for at in overlong[: not first_overlong])
            kept = kept_items.get(clause.overlong)
            lost = 0 if kept is None else (sizes[overlong] - kept).sum()
            totals[:] += sizes.sum(), len(overlong), lost
            yield part

    index = clause.packing.index(parts())
    if first_overlong and clause.overlong == pb.Pack.REFUSE:
        number, size = first_overlong[0]
        raise ValueError(
            f"row {documents.places(np.array([number]))[0]} has {size:,} items, which do not fit a "
            f"sequence of {clause.length:,} whole, as do {totals[1] - 1:,} more rows: "
            'pass overlong="split", "truncate" or "drop"'
        )
    return [index, totals]


def _in_packing_order(lengths: Lengths, clause: Pack) -> Iterator[tuple[Indices, Indices]]:
    """The documents' numbers and lengths, a part at a time."""
    done, count = 0, lengths.rows.count
    if isinstance(repacked := clause.packing, Repacked):
        for numbers in repacked.in_windows(count):
            yield numbers, lengths(numbers)
            progress.report((done := done + len(numbers)) / count)
        return
    for part in lengths.parts():
        yield np.arange(done, done := done + len(part)), part


def doubts(documents: Rows, clause: Pack, totals: Totals) -> list[str]:
    found = []
    if totals.lost:
        how = pb.Pack.Overlong.Name(clause.overlong).lower()
        found.append(
            f'pack(overlong="{how}") loses {totals.lost:,} of {totals.items:,} tokens '
            f"({totals.lost / totals.items:.1%}), from {totals.overlong:,} of {documents.count:,} "
            'documents. overlong="split" keeps them all'
        )
    for name, padding in zip(clause.columns, clause.padding or repeat("null"), strict=False):
        is_labels = name != clause.columns[0] or "label" in name
        if is_labels and padding == "null" and _has_negatives(documents, name):
            raise ValueError(
                f"column {quoted(name)} has negative labels, so a model would learn to predict a "
                f"padding of 0: pass padding={{{quoted(name)}: -100}}, or 0 if that is meant"
            )
    return found


def _has_negatives(documents: Rows, name: str) -> bool:
    """By a sample, which can only refuse a query, and never changes a value."""
    if not pa.types.is_signed_integer(documents.columns.wire.field(name).type.value_type):
        return False
    batches = (b for some in spread_over(documents.count) for b in documents.read(Wanted(some, 16)))
    return any((pc.min(batch[name].flatten()).as_py() or 0) < 0 for batch in batches)


@dataclass(frozen=True)
class PackDraft(Draft):
    before: StoredDraft
    clause: Pack

    def filtered(self, clause: Clause, renamed: Renamed) -> Draft:
        raise TypeError("a pack is never followed by a filter")

    def rows(self) -> Rows:
        clause, supplies = self.clause, self.before.supplies
        documents = self.before.narrowed(clause.columns).rows()
        packed_columns(documents.columns, clause)  # these two refuse a mistake before the long scan
        special_items(documents.columns, clause)
        lengths = lengths_of(self.before, clause.measured_column)
        if pa.types.is_floating(lengths.rows.columns.wire.types[0]):
            name = quoted(clause.measured_column)
            raise ValueError(f"lengths must be integers, and {name} is not")
        index_key = key_of(clause.packing, lengths.key, documents.key)
        index, counts = supplies.results.arrays(
            index_key, _PACKING_BYTES, lambda: indexed(documents, lengths, clause)
        )
        totals = Totals(*counts.tolist())
        warnings = supplies.sampled(
            self.before.snapshot, (clause, index_key), lambda: doubts(documents, clause, totals)
        )
        summary = Summary(tuple(warnings), totals.items - totals.lost)
        groups = supplies.results.groups_of(index_key)
        return Packed(documents, clause, lengths, index, groups, summary)


class Packed(Rows):
    def __init__(
        self,
        documents: Rows,
        clause: Pack,
        lengths: Lengths,
        index: Indices,
        groups: MutableMapping[Hashable, packing.Group],
        summary: Summary,
    ) -> None:
        self.inner, self.clause, self.lengths, self.index = documents, clause, lengths, index
        self._groups, self._summary = groups, summary
        self._columns = packed_columns(documents.columns, clause)
        self.specials = special_items(documents.columns, clause)

    @property
    def key(self) -> str:
        return key_of(self.clause, self.inner.key, self.lengths.key)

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
        return self.clause.seed is None

    def places(self, numbers: Indices) -> Indices:
        return numbers

    def takes_any_order(self, count: int) -> bool:
        return 2 * count * self.clause.length <= _PART_TOKENS  # their documents are read at once

    def origins(self, numbers: Indices) -> tuple[Indices, Indices]:
        found = self._segments(numbers)
        return found.sequences, self.inner.places(found.documents)

    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        numbers, batch_rows = wanted.numbers, wanted.batch_rows
        most = max(1, _PART_TOKENS // self.clause.length)
        for first in range(0, len(numbers), most):
            found = self._segments(numbers[first : first + most])
            # A sequence may hold the ends of huge documents, each of which is read whole.
            is_new = np.diff(found.documents, prepend=-1) != 0
            held = np.bincount(found.sequences, found.lengths * is_new).cumsum()
            for _, part in groups((held // _PART_TOKENS).astype(np.int64)[found.sequences]):
                yield from self._sequences(found[part], batch_rows)

    def _segments(self, numbers: Indices) -> packing.Segments:
        known = self.inner.count, self.lengths, self._groups
        return self.clause.packing.segments(self.index, numbers, *known)

    def _sequences(self, found: packing.Segments, batch_rows: int) -> Iterator[pa.RecordBatch]:
        documents, firsts, holders = np.unique(found.documents, True, True)
        lengths, bos = found.lengths[firsts], bool(self.clause.bos)
        values = self._values(documents, lengths)
        firsts = running_total(lengths)[holders] + found.starts - bos
        is_cut_to_fit = self.clause.overlong == pb.Pack.TRUNCATE and self.clause.whole
        has_eos = (found.starts + found.sizes > found.lengths + bos) | is_cut_to_fit
        marks = (found.starts == 0) & bos, has_eos & bool(self.clause.eos)
        owners = found.sequences - found.sequences[0]
        for _, part in groups(owners // batch_rows):
            own = owners[part] % batch_rows, firsts[part], found.sizes[part]
            yield self._batch(values, *own, *(each[part] for each in marks))

    def _batch(
        self,
        values: list[pa.Array],
        owners: Indices,
        firsts: Indices,
        sizes: Indices,
        has_bos: np.ndarray,
        has_eos: np.ndarray,
    ) -> pa.RecordBatch:
        """Each sequence's padding is one more segment, so that everything is a run."""
        length, eos_at = self.clause.length, len(values[0]) - 2
        counts = np.bincount(owners)
        ends = counts.cumsum()
        ids = np.insert(ranges(np.ones_like(counts), counts), ends, 0).astype(np.int32)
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
        lists = [pa.FixedSizeListArray.from_arrays(each, length) for each in flat]
        return pa.RecordBatch.from_arrays(lists, schema=self.columns.wire)

    def _values(self, documents: Indices, lengths: Indices) -> list[pa.Array]:
        """For each column, the documents' items end to end, and then the special ones."""
        parts: list[list[pa.Array]] = [[] for _ in self.specials]
        done = 0
        for batch in self.inner.read(Wanted(documents, _DOCUMENT_BATCH_ROWS)):
            part, done = slice(done, done + len(batch)), done + len(batch)
            for name, column, own in zip(batch.schema.names, batch.columns, parts, strict=True):
                self._check_lengths(name, column, documents[part], lengths[part])
                own.append(column.flatten())
        return [
            pa.concat_arrays([*own, end]) for own, end in zip(parts, self.specials, strict=True)
        ]

    def _check_lengths(
        self, name: str, column: pa.Array, numbers: Indices, planned: Indices
    ) -> None:
        found = lengths_in(name, column)
        for index in np.flatnonzero(found != planned)[:1]:
            witness = self.clause.measured_column
            raise ValueError(
                f"row {self.inner.places(numbers)[index]} has {found[index]} items in column "
                f"{quoted(name)}, but {planned[index]} by column {quoted(witness)}"
            )


def _check_empty_ones(documents: Rows, empty: Indices, clause: Pack) -> None:
    """No sequence will read a document that is said to be empty, so it is checked now."""
    for batch in documents.read(Wanted(empty, _DOCUMENT_BATCH_ROWS)) if len(empty) else ():
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if lengths_in(name, column).any():
                witness = quoted(clause.measured_column)
                raise ValueError(
                    f"a row has items in column {quoted(name)}, but 0 by column {witness}"
                )
