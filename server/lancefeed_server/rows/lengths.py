"""The length of each row, for packing and bucketing."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import starmap

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import Indices, distinct_and_places
from lancefeed_core.columns.made import NEXT_PREFIX, is_made, still_blank
from lancefeed_core.columns.schemas import LENGTH_OF_KEY, is_list
from lancefeed_core.messages import quoted
from lancefeed_core.query.select import quote_name
from lancefeed_server.cache.keys import key_of
from lancefeed_server.cache.results import Results
from lancefeed_server.rows.rows import Rows, Wanted, batch_rows_for, named, whole_column
from lancefeed_server.rows.stored import StoredRelation
from lancefeed_server.storage.plan import Output

_MAX_LENGTH = (1 << 32) - 1
_PART_ROWS = 1 << 18
_MAX_KEPT_LENGTHS = 1 << 21


@dataclass(frozen=True)
class Lengths:
    """Gives the lengths in the only column of some rows.

    If they are not kept, it reads them when needed.
    """

    key: str  # equal for the same lengths
    rows: Rows = field(compare=False)
    kept: np.ndarray | None = field(compare=False)
    is_lenient: bool = False  # a value that is no length counts as 0

    def __call__(self, numbers: Indices) -> Indices:
        if self.kept is not None:
            return self.kept[numbers].astype(np.int64)
        if not len(numbers):
            return numbers
        distinct, places = distinct_and_places(numbers)
        parts, done = [], 0
        for batch in self.rows.read(Wanted(distinct, batch_rows_for(self.rows))):
            parts.append(self._checked(distinct[done : (done := done + len(batch))], batch[0]))
        return np.concatenate(parts)[places]

    def parts(self) -> Iterator[Indices]:
        """Yields all the lengths in order, a part at a time."""
        if self.kept is None:
            yield from starmap(self._checked, whole_column(self.rows))
            return
        for first in range(0, len(self.kept), _PART_ROWS):
            yield self.kept[first : first + _PART_ROWS].astype(np.int64)

    def whole(self) -> np.ndarray:
        """Returns all the lengths, in the narrowest type that holds them."""
        parts = (part.astype(np.min_scalar_type(part.max(initial=0))) for part in self.parts())
        return np.concatenate([np.zeros(0, np.uint8), *parts])

    def _checked(self, numbers: Indices, column: pa.Array) -> Indices:
        name = self.rows.columns.names[0]
        if column.null_count and is_made(field := self.rows.columns.storage.field(0)):
            row = named(self.rows, numbers[column.is_null().to_numpy(zero_copy_only=False)][:1])
            raise ValueError(f"{still_blank(field)} (in {row})")
        found = lengths_in(name, column)
        if len(found) and not 0 <= found.min() <= found.max() <= _MAX_LENGTH:
            is_wrong = (found < 0) | (found > _MAX_LENGTH)
            if not self.is_lenient:
                row = named(self.rows, numbers[is_wrong][:1])
                raise ValueError(
                    f"column {quoted(name)} has a value that is not a length, at {row}"
                )
            found[is_wrong] = 0
        return found


def lengths_of(relation: StoredRelation, column: str, is_lenient: bool = False) -> Lengths:
    """Returns the lengths of a column as it is stored or selected."""
    results, own = relation.resources.results, relation.narrowed([column])
    rows = own.rows()
    if stored := length_column(relation, rows.plan.query.outputs[column]):
        rows = own.columns({column: stored})
    unkept = Lengths(key_of("lengths", rows.key, is_lenient), rows, None, is_lenient)
    kind = rows.columns.wire.types[0]
    if not (pa.types.is_integer(kind) or is_list(kind)):
        lengths_in(column, pa.nulls(0, kind))  # refuses the type, even with no rows
    # Without a column of lengths, reading one again means reading its whole list.
    most = _MAX_KEPT_LENGTHS if pa.types.is_primitive(kind) else results.kept.capacity_bytes // 16
    if rows.count > most:
        return unkept
    (kept,) = results.arrays(unkept.key, 8 * rows.count, lambda: [unkept.whole()])
    return replace(unkept, kept=kept)


def longest_of(lengths: Lengths, results: Results) -> int:
    def make() -> list[np.ndarray]:
        return [np.array([max((part.max() for part in lengths.parts()), default=0)])]

    return int(results.arrays(key_of("longest", lengths.key), 0, make)[0][0])


def length_column(relation: StoredRelation, output: Output) -> Output | None:
    """Finds the column that `import` has marked as holding this column's lengths."""
    if len(output.path) != 1:
        return None
    for stored in relation.snapshot.storage_schema:
        is_its_length = (stored.metadata or {}).get(LENGTH_OF_KEY) == output.path[0].encode()
        if is_its_length and not stored.name.startswith(NEXT_PREFIX):
            return Output(quote_name(stored.name), (stored.name,))
    return None


def lengths_in(name: str, column: pa.Array) -> Indices:
    """Returns the length of each value.

    A null has none. An integer is a length itself, and a string's is in bytes.
    """
    if is_list(column.type):
        column = pc.list_value_length(column)
    elif column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        column = pc.binary_length(column)
    elif pa.types.is_floating(column.type):  # such as seconds, in thousandths
        column = pc.round(pc.multiply(column.cast(pa.float64()), 1000.0))
        column = pc.if_else(pc.less(pc.abs(column), 2.0**62), column, -1.0)
    elif pa.types.is_decimal(column.type) and not column.type.scale:  # as a sum of lengths is
        column = column.cast(pa.int64())
    elif not pa.types.is_integer(column.type):
        raise ValueError(f"column {quoted(name)} has type {column.type}, which has no length")
    return column.fill_null(0).to_numpy().astype(np.int64)
