"""Finds the row for which some record batches cannot become tensors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lancefeed_core.columns.flatten import Layout
from lancefeed_core.columns.schemas import is_list
from lancefeed_core.halving import first_bad_row


class Fault(NamedTuple):
    row: int
    segment: int | None = None  # of a packed row

    def among(self, ids: list[int]) -> list[int]:
        """Returns those of the row's stored rows that may be at fault."""
        return ids if self.segment is None else ids[self.segment :][:1] or ids


def first_fault(
    layout: Layout,
    batches: Sequence[pa.RecordBatch],
    then: Callable[[list], object] = lambda buffers: None,
) -> Fault | None:
    """Finds the first row that cannot become tensors.

    `then` is the further work on the flat buffers, which may be what fails.
    """

    def attempt(rows: slice) -> None:
        then(layout.flatten(table[rows].to_batches(), np.array([rows.stop - rows.start])))

    if not batches:
        return None
    table = pa.Table.from_batches(batches)
    if not (found := first_bad_row(attempt, len(table), ValueError)):
        return None
    start = found[0]
    if "segment_ids" in table.schema.names:
        row = table[start : start + 1]
        segments = row["segment_ids"][0].as_py()
        for column in (each for each in row.columns if is_list(each.type)):
            items = column[0].as_py() or []
            if None in items and len(items) == len(segments):
                return Fault(start, segments[items.index(None)] - 1)
    return Fault(start)
