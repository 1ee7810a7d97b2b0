"""A number for each distinct value of a column, in time that is linear in its rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import Indices
from lancefeed_core.messages import quoted
from lancefeed_server.rows.rows import Rows, whole_column

MAX_VALUES_BYTES = 256 << 20
WORK_BYTES = 128 << 20  # for a usual column
_MIN_PART_ROWS, _PART_OVER_VALUES = 1 << 18, 2


class Coder:
    """Values are numbered as they first come. A null is one of them, and so is NaN."""

    def __init__(self, rows: Rows, most: int = 1 << 31) -> None:
        self._rows, self._most = rows, most
        self._name, kind = quoted(rows.columns.names[0]), rows.columns.wire.types[0]
        if pa.types.is_nested(kind):
            raise ValueError(
                f"rows are grouped by a number, a time or a string, and {self._name} is {kind}"
            )
        self.values = pa.array([], kind)

    def parts(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Gives some rows, and their codes.

        Arrow hashes the known values anew for each part, so the parts grow with them.
        """
        held: list[pa.Array] = []
        start = 0
        for numbers, column in whole_column(self._rows):
            held.append(with_one_nan(column))
            stop, wanted = int(numbers[-1]) + 1, _PART_OVER_VALUES * len(self.values)
            if stop - start >= max(_MIN_PART_ROWS, wanted) or stop == self._rows.count:
                yield slice(start, stop), self._coded(held)
                held, start = [], stop

    def _coded(self, columns: list[pa.Array]) -> Indices:
        known = len(self.values)
        encoded = pc.dictionary_encode(pa.chunked_array([self.values, *columns]), "encode")
        self.values = encoded.chunks[-1].dictionary
        if len(self.values) > self._most:
            raise ValueError(f"column {self._name} has more than {self._most:,} values to go by")
        if self.values.nbytes > MAX_VALUES_BYTES:
            raise ValueError(
                f"the distinct values of column {self._name} take over {MAX_VALUES_BYTES >> 20} "
                "MiB: go by a number instead, such as their hash()"
            )
        return np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])[known:]


def with_one_nan(column: pa.Array) -> pa.Array:
    """Replaces every NaN with the same one.

    Arrow hashes NaN by its bits, of which there are many kinds.
    """
    if column.type not in (pa.float32(), pa.float64()):
        return column
    return pc.if_else(pc.is_nan(column), pa.scalar(np.nan, column.type), column)
