"""Finds the row for which some record batches cannot become tensors."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lancefeed_core.columns.flatten import Layout
from lancefeed_core.columns.schemas import is_list


class Fault(NamedTuple):
    row: int
    segment: int | None = None  # of a packed row

    def among(self, ids: list[int]) -> list[int]:
        """Of the stored rows that it draws on, those that may be at fault."""
        return ids if self.segment is None else ids[self.segment :][:1] or ids


def first_fault(
    layout: Layout,
    batches: Sequence[pa.RecordBatch],
    then: Callable[[list], object] = lambda buffers: None,
) -> Fault | None:
    """`then` is the further work on the flat buffers, which may be what fails."""

    def fails(start: int, stop: int) -> bool:
        with suppress(ValueError):
            then(layout.flatten(table[start:stop].to_batches(), np.array([stop - start])))
            return False
        return True

    if not batches or not fails(0, len(table := pa.Table.from_batches(batches))):
        return None
    start, stop = 0, len(table)
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (start, middle) if fails(start, middle) else (middle, stop)
    if not fails(start, stop):
        return None
    if "segment_ids" in table.schema.names:
        row = table[start:stop]
        segments = row["segment_ids"][0].as_py()
        for column in (each for each in row.columns if is_list(each.type)):
            items = column[0].as_py() or []
            if None in items and len(items) == len(segments):
                return Fault(start, segments[items.index(None)] - 1)
    return Fault(start)
