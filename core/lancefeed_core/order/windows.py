"""How a shuffled sequence is cut into windows: the rows that are read together.

Stored states depend on these constants and this arithmetic.
"""

from dataclasses import dataclass

from lancefeed_core.arrays import ceil_div, even_part

MAX_WINDOW_ROWS = 1 << 19
_MIN_WINDOW_ROWS = 1024
_WINDOW_STORED_BYTES = 80 << 20


def window_rows_for(stored_bytes: int, rows: int) -> int:
    fitting = _WINDOW_STORED_BYTES * rows // max(1, stored_bytes)
    return min(MAX_WINDOW_ROWS, max(_MIN_WINDOW_ROWS, fitting))


@dataclass(frozen=True)
class Windows:
    """Cuts `rows` into windows of nearly equal size, each a whole number of batches."""

    rows: int
    window_rows: int
    batch_rows: int

    @property
    def batches(self) -> int:
        return ceil_div(self.rows, self.batch_rows)

    @property
    def count(self) -> int:
        return min(self.batches, ceil_div(self.rows, self.window_rows))

    def start(self, window: int) -> int:
        return min(self.rows, window * self.batches // self.count * self.batch_rows)

    def holding(self, position: int) -> int:
        return even_part(self.batches, self.count, position // self.batch_rows)
