"""Times one pass over a dataset, for `lancefeed bench`."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from lancefeed_core.columns.ragged import Ragged


@dataclass(frozen=True)
class Measurement:
    rows: int
    bytes: int
    seconds: float
    first_batch_seconds: float


def measure(
    sizes: Iterable[tuple[int, int]], limit_seconds: float, on_rows: Callable[[int], Any]
) -> Measurement:
    """`sizes` gives the rows and the bytes of each batch as it comes."""
    started, rows, size, first_batch_seconds = time.perf_counter(), 0, 0, 0.0
    for batch_rows, batch_bytes in sizes:
        seconds = time.perf_counter() - started
        first_batch_seconds = first_batch_seconds or seconds
        rows, size = rows + batch_rows, size + batch_bytes
        on_rows(batch_rows)
        if seconds > limit_seconds:
            break
    if not rows:
        raise ValueError("no rows match, so there is nothing to measure")
    return Measurement(rows, size, seconds, first_batch_seconds)


def rows_and_bytes(value: Any) -> tuple[int, int]:
    if isinstance(value, dict):
        parts = list(map(rows_and_bytes, value.values()))
        return parts[0][0], sum(size for _, size in parts)
    if isinstance(value, Ragged):
        return len(value), value.row_splits.nbytes + rows_and_bytes(value.values)[1]
    return len(value), sum(map(len, value.flat)) if value.dtype == object else value.nbytes
