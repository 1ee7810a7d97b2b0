"""`pack`: rows that are sequences, cut from lists."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lancefeed_core import packing
from lancefeed_core.arrays import Indices, groups, ranges, running_total
from lancefeed_core.columns.schemas import Columns, is_list
from lancefeed_core.messages import quoted
from lancefeed_core.query.pack import Pack
from lancefeed_server.rows.lengths import Lengths, lengths_in
from lancefeed_server.rows.rows import Rows, Wanted
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_ADDED = ("segment_ids", "positions")
_DOCUMENT_BATCH_ROWS = 4096
_PART_TOKENS = 1 << 23  # of the documents that are held together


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


def special_items(documents: Columns, clause: Pack) -> list[pa.Array]:
    """For each column, the item that ends a document and the one that pads."""
    found = []
    for field, text in zip(documents.wire, clause.eos or ["0"] * len(documents.names), strict=True):
        try:
            value = json.loads(text)
            items = pa.array([value + 0, 0]).cast(field.type.value_type)
            is_exact = items[0].as_py() == value or pa.types.is_floating(items.type)
        except (ValueError, TypeError, OverflowError, pa.ArrowException):
            is_exact = False
        if not is_exact:
            raise ValueError(
                f"eos {text:.50} does not fit column {quoted(field.name)}, {field.type}"
            )
        found.append(items)
    return found


def packing_of(documents: Rows, lengths: Lengths, clause: Pack) -> packing.Packing:
    extra, length = int(bool(clause.eos)), clause.length
    if not extra:
        _check_empty_ones(documents, lengths, clause)
    if not clause.whole:
        return packing.Joined(lengths.values, extra, length)
    is_overlong = lengths.values > np.int64(length - extra)
    if is_overlong.any() and clause.overlong == pb.Pack.REFUSE:
        number = np.flatnonzero(is_overlong)[:1]
        raise ValueError(
            f"row {documents.places(number)[0]} has {lengths(number)[0] + extra:,} items, which do "
            f"not fit a sequence of {length:,} whole, as do {is_overlong.sum() - 1:,} more rows: "
            'pass overlong="truncate" or "drop"'
        )
    sizes = lengths.values.astype(np.min_scalar_type(length)) + np.uint8(extra)
    sizes[is_overlong] = length if clause.overlong == pb.Pack.TRUNCATE else 0
    return packing.Whole(sizes, length)


class Packed(Rows):
    def __init__(
        self, documents: Rows, clause: Pack, lengths: Lengths, index: packing.Packing
    ) -> None:
        self.inner, self.clause, self.lengths, self.index = documents, clause, lengths, index
        self._columns = packed_columns(documents.columns, clause)
        self.specials = special_items(documents.columns, clause)

    @property
    def columns(self) -> Columns:
        return self._columns

    @property
    def count(self) -> int:
        return self.index.count

    @property
    def window_rows(self) -> int:
        return packing.window_rows_for(self.clause.length)

    def places(self, numbers: Indices) -> Indices:
        return numbers

    def takes_any_order(self, count: int) -> bool:
        return 2 * count * self.clause.length <= _PART_TOKENS  # their documents are read at once

    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        numbers, batch_rows = wanted.numbers, wanted.batch_rows
        most = max(1, _PART_TOKENS // self.clause.length)
        for first in range(0, len(numbers), most):
            found = self.index.segments(numbers[first : first + most])
            # A sequence may hold the ends of huge documents, each of which is read whole.
            is_new = np.diff(found.documents, prepend=-1) != 0
            held = np.bincount(found.sequences, self.lengths(found.documents) * is_new).cumsum()
            for _, part in groups((held // _PART_TOKENS).astype(np.int64)[found.sequences]):
                fields = found.sequences, found.documents, found.starts, found.sizes
                yield from self._sequences(
                    packing.Segments(*(each[part] for each in fields)), batch_rows
                )

    def _sequences(self, found: packing.Segments, batch_rows: int) -> Iterator[pa.RecordBatch]:
        documents, holders = np.unique(found.documents, return_inverse=True)
        lengths, values = self.lengths(documents), self._values(documents)
        firsts = running_total(lengths)[holders] + found.starts
        has_eos = (found.starts + found.sizes > lengths[holders]) | (
            self.clause.whole and bool(self.clause.eos)
        )
        owners = found.sequences - found.sequences[0]
        for _, part in groups(owners // batch_rows):
            yield self._batch(
                values, owners[part] % batch_rows, firsts[part], found.sizes[part], has_eos[part]
            )

    def _batch(
        self,
        values: list[pa.Array],
        owners: Indices,
        firsts: Indices,
        sizes: Indices,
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

    def _values(self, documents: Indices) -> list[pa.Array]:
        """For each column, the documents' items end to end, and then the special ones."""
        parts: list[list[pa.Array]] = [[] for _ in self.specials]
        done = 0
        for batch in self.inner.read(Wanted(documents, _DOCUMENT_BATCH_ROWS)):
            numbers, done = documents[done : done + len(batch)], done + len(batch)
            for name, column, own in zip(batch.schema.names, batch.columns, parts, strict=True):
                self._check_lengths(name, column, numbers)
                own.append(column.flatten())
        return [
            pa.concat_arrays([*own, end]) for own, end in zip(parts, self.specials, strict=True)
        ]

    def _check_lengths(self, name: str, column: pa.Array, numbers: Indices) -> None:
        found, planned = lengths_in(name, column), self.lengths(numbers)
        for index in np.flatnonzero(found != planned)[:1]:
            witness = self.clause.measured_column
            raise ValueError(
                f"row {self.inner.places(numbers)[index]} has {found[index]} items in column "
                f"{quoted(name)}, but {planned[index]} by column {quoted(witness)}"
            )


def _check_empty_ones(documents: Rows, lengths: Lengths, clause: Pack) -> None:
    """No sequence will read a document that is said to be empty, so it is checked now."""
    empty = np.flatnonzero(lengths.values == 0)
    for batch in documents.read(Wanted(empty, _DOCUMENT_BATCH_ROWS)) if len(empty) else ():
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if lengths_in(name, column).any():
                witness = quoted(clause.measured_column)
                raise ValueError(
                    f"a row has items in column {quoted(name)}, but 0 by column {witness}"
                )
