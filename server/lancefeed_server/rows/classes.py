"""The class of each row: its value in a column, its boundary, or the size nearest to its shape."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import Indices
from lancefeed_core.columns.made import check_values
from lancefeed_core.media import nearest_sizes
from lancefeed_core.order.classed import MAX_CLASSES
from lancefeed_core.order.draws import widened
from lancefeed_core.query.classify import Classify
from lancefeed_server.cache.keys import key_of
from lancefeed_server.rows.codes import Coder
from lancefeed_server.rows.lengths import length_column, lengths_in
from lancefeed_server.rows.rows import Rows, whole_table
from lancefeed_server.rows.stored import StoredRelation
from lancefeed_server.storage.plan import Output

_PART_ROWS = 1 << 20
_MAX_COMBINATIONS = 1 << 22
_MAX_NAME_CHARACTERS = 64


@dataclass(frozen=True, eq=False)
class Coded:
    key: str
    codes: np.ndarray  # for each row, an index into the values
    values: pa.Array
    longest: float = 0  # of the lengths, if the values are boundaries

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.values.nbytes

    @cached_property
    def counts(self) -> Indices:
        parts = (
            np.bincount(self.codes[p], minlength=len(self.values)) for p in in_parts(self.codes)
        )
        return sum(parts, np.zeros(len(self.values), np.int64))


def in_parts(values: np.ndarray) -> Iterator[slice]:
    """Cuts the values into parts, so that NumPy's 64-bit copies stay small.

    NumPy would make 64 bits of each.
    """
    return (slice(first, first + _PART_ROWS) for first in range(0, len(values), _PART_ROWS))


def by_value(relation: StoredRelation, name: str, output: Output, most: int) -> Coded:
    rows = relation.columns({name: output})
    coder = Coder(rows, most)

    def make() -> Coded:
        codes = np.zeros(rows.count, np.uint8)
        for part, own in coder.parts():
            codes = widened(codes, len(coder.values))
            codes[part] = own
        return Coded(key, codes, coder.values)

    key = key_of("values", rows.key, most)
    return relation.resources.results.get(key, 6 * rows.count, make)


def classes_of(
    relation: StoredRelation, measures: Sequence[tuple[Classify, tuple[Output, ...]]]
) -> Coded:
    """Finds the class of each row.

    Its values are the classes' names, in order, and their buckets. Each has some row.
    """
    parts = [_coded(relation, *each) for each in measures]
    sizes = [max(1, len(part.values)) for part in parts]
    if math.prod(sizes) > _MAX_COMBINATIONS:
        raise ValueError(f"batches keep to at most {MAX_CLASSES:,} groups, sizes and boundaries")

    def combined(rows: slice) -> Indices:
        return np.ravel_multi_index([part.codes[rows] for part in parts], sizes)

    def make() -> Coded:
        is_there, codes = np.zeros(math.prod(sizes), bool), parts[0].codes
        for rows in in_parts(codes):
            is_there[combined(rows)] = True
        there = np.flatnonzero(is_there)
        if len(there) > MAX_CLASSES:
            raise ValueError(
                f"batches keep to at most {MAX_CLASSES:,} groups, sizes and boundaries"
            )
        own = list(zip(measures, parts, np.unravel_index(there, sizes), strict=True))
        names = map(class_name, *(part.values.take(at).to_pylist() for _, part, at in own))
        buckets = next((at for (clause, _), _, at in own if clause.boundaries), 0 * there)
        values = pa.StructArray.from_arrays(
            [pa.array(names, pa.string()), buckets], ["name", "bucket"]
        )
        order = pc.sort_indices(values.field("name")).to_numpy()
        numbers = np.zeros(len(is_there), np.min_scalar_type(len(there)))
        numbers[there[order]] = np.arange(len(there))
        codes = np.empty(len(codes), numbers.dtype)
        for rows in in_parts(codes):
            codes[rows] = numbers[combined(rows)]
        return Coded(key, codes, values.take(order), max(part.longest for part in parts))

    key = key_of("classes", [part.key for part in parts])
    return relation.resources.results.get(key, 2 * len(parts[0].codes), make)


def class_name(*values: object) -> str:
    """Names a class by its values. Stored states depend on it, since classes are sorted by name."""
    name = json.dumps(values, default=str)
    is_long = len(name) > _MAX_NAME_CHARACTERS
    return hashlib.blake2b(name.encode(), digest_size=16).hexdigest() if is_long else name


def _coded(relation: StoredRelation, clause: Classify, outputs: tuple[Output, ...]) -> Coded:
    if clause.sizes:
        sizes = np.reshape(clause.sizes, (-1, 2))
        rows = relation.columns(dict(zip(clause.columns, outputs, strict=True)))
        names = pa.array([f"{height}x{width}" for height, width in sizes])
        return _among(
            relation, clause, rows, names, lambda b: (nearest_sizes(sizes, *b.columns), 0)
        )
    if not outputs:
        codes = np.broadcast_to(np.uint8(0), relation.stored().count)
        return Coded(key_of(clause, len(codes)), codes, pa.array([clause.constant]))
    (name,), (output,), boundaries = clause.columns, outputs, np.array(clause.boundaries)
    if not clause.boundaries:
        return by_value(relation, name, output, MAX_CLASSES)
    rows = relation.columns({name: length_column(relation, output) or output})
    lengths_in(name, pa.nulls(0, kind := rows.columns.wire.types[0]))  # it refuses other types
    unit = 1000 if pa.types.is_floating(kind) else 1

    def codes_of(batch: pa.RecordBatch) -> tuple[Indices, float]:
        check_values(rows.columns.storage.field(0), batch[0])
        lengths = lengths_in(name, batch[0])
        return (boundaries[:-1] * unit).searchsorted(lengths), lengths.max() / unit

    return _among(relation, clause, rows, pa.array(boundaries), codes_of)


def _among(
    relation: StoredRelation,
    clause: Classify,
    rows: Rows,
    values: pa.Array,
    codes_of: Callable[[pa.RecordBatch], tuple[Indices, float]],
) -> Coded:
    """Gives each row its code among these values.

    `codes_of` also gives the greatest length in the batch.
    """

    def make() -> Coded:
        codes, longest = np.empty(rows.count, np.min_scalar_type(len(values))), 0.0
        for numbers, batch in whole_table(rows):
            codes[numbers], own = codes_of(batch)
            longest = max(longest, own)
        return Coded(key, codes, values, longest)

    key = key_of(clause, rows.key)
    return relation.resources.results.get(key, 2 * rows.count, make)
