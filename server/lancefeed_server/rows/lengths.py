"""The length of each row, for packing and bucketing."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import Indices
from lancefeed_core.columns.schemas import is_list
from lancefeed_core.messages import quoted
from lancefeed_server.rows.rows import Rows, whole_column

_MAX_LENGTH = (1 << 32) - 1


@dataclass(frozen=True, eq=False)
class Lengths:
    values: np.ndarray  # in the narrowest type that holds them

    @classmethod
    def of(cls, rows: Rows) -> "Lengths":
        """Of the only column."""
        field = rows.columns.wire.field(0)
        parts = [np.zeros(0, np.uint8)]
        lengths_in(field.name, pa.nulls(0, field.type))  # refuses the type, even with no rows
        for _, column in whole_column(rows):
            found = lengths_in(field.name, column)
            if len(found) and not 0 <= found.min() <= found.max() <= _MAX_LENGTH:
                raise ValueError(f"column {quoted(field.name)} has a value that is not a length")
            parts.append(found.astype(np.min_scalar_type(found.max(initial=0))))
        return cls(np.concatenate(parts))

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def __call__(self, numbers: Indices) -> Indices:
        return self.values[numbers].astype(np.int64)


def lengths_in(name: str, column: pa.Array) -> Indices:
    """A null has none. An integer is a length itself, and a string's is in bytes."""
    if is_list(column.type):
        column = pc.list_value_length(column)
    elif column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        column = pc.binary_length(column)
    elif not pa.types.is_integer(column.type):
        raise ValueError(f"column {quoted(name)} has type {column.type}, which has no length")
    return column.fill_null(0).to_numpy().astype(np.int64)
