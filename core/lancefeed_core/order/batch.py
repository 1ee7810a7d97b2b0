"""`batch`, and the part of each batch that a split owns."""

from dataclasses import dataclass

import numpy as np

from lancefeed_core.arrays import Indices, ranges
from lancefeed_core.order.located import VALID, Located
from lancefeed_core.order.stage import Level, Stage, check_before_batch, strided
from lancefeed_wire.v1 import lancefeed_pb2 as pb

MAX_BATCH_ROWS = 1 << 22


@dataclass(frozen=True)
class Batch(Stage):
    rows: int
    remainder: int = pb.Batch.KEEP

    @property
    def batch_rows(self) -> int:
        return self.rows

    @property
    def is_padded(self) -> bool:
        return self.remainder == pb.Batch.PAD

    @property
    def has_copies(self) -> bool:
        return self.remainder == pb.Batch.COPY

    @property
    def budget_items(self) -> int:
        """Returns the most items in a batch, or 0 if there is no budget.

        If it is above 0, full batches have many sizes.
        """
        return 0

    @property
    def has_one_size(self) -> bool:
        return self.remainder != pb.Batch.KEEP and not self.budget_items

    @property
    def added_columns(self) -> tuple[str, ...]:
        return (VALID,) if self.has_copies else ()

    def length(self, inner: int | None) -> int | None:
        if inner is None:
            return None
        whole, rest = divmod(inner, self.rows)
        return whole + (rest > 0 and self.remainder != pb.Batch.DROP)

    def check(self, at: Level) -> None:
        check_before_batch(at)
        if not 1 <= self.rows <= MAX_BATCH_ROWS:
            raise ValueError(f"a batch has 1 to {MAX_BATCH_ROWS:,} rows, not {self.rows:,}")
        if self.remainder not in pb.Batch.Remainder.values():
            raise ValueError("the batch stage has a remainder that this worker does not know")

    def spans(self, at: Level, batches: Indices) -> tuple[Indices, Indices]:
        """Returns where these batches start among the rows before batching, and how many each
        has."""
        starts, total = strided(0, self.rows, batches), at.inner.length
        if total is None:
            return starts, np.full_like(starts, self.rows)
        return starts, np.minimum(self.rows, total - starts)

    def sizes(self, at: Level, batches: Indices) -> Indices:
        """Returns the rows that these batches would have if they were full."""
        return np.full_like(batches, self.rows)

    def usual_rows(self, at: Level) -> int:
        return self.rows

    def start_of(self, at: Level, batch: int) -> int:
        """Returns where a batch starts among the rows before batching.

        After the last batch, that is where it ends.
        """
        if at.length == 0:
            return at.inner.length or 0
        if batch == at.length:
            starts, rows = self.spans(at, np.array([batch - 1]))
            return int(starts[0] + rows[0])
        return int(self.spans(at, np.array([batch]))[0][0])

    def rows_before(self, at: Level, position: int, source: int | None) -> int:
        before = self.start_of(at, position)
        return at.inner.rows_before(before, source) if at.inner.is_mixed else before

    def split_sizes(self, at: Level, positions: Indices) -> Indices:
        return np.diff(self.split_edges(at, positions))

    def has_short_batch(self, at: Level) -> bool:
        return not self.has_one_size and bool((at.inner.length or 0) % self.rows)

    def split_edges(self, at: Level, batches: Indices) -> Indices:
        """Returns where each split of these batches starts and ends.

        Copies lie past their batch's end.
        """
        size, split = self.sizes(at, batches)[:, None], at.split
        starts, rows = (each[:, None] for each in self.spans(at, batches))
        splits = np.arange(split.index, split.index + split.width + 1)
        if self.has_copies:
            return starts + splits * size // split.count
        if self.is_padded:
            return starts + np.minimum(rows, splits * size // split.count)
        return starts + splits * rows // split.count

    def locate(self, at: Level, positions: Indices, epoch: int) -> Located:
        edges = self.split_edges(at, positions)
        counts = edges[:, -1] - edges[:, 0]
        wanted = ranges(edges[:, 0], counts)
        if not self.has_copies:
            return self.rows_at(at, wanted, epoch)
        starts, rows = (np.repeat(each, counts) for each in self.spans(at, positions))
        located = self.rows_at(at, starts + (wanted - starts) % rows, epoch)
        return located.adding(VALID, wanted - starts < rows)

    def rows_at(self, at: Level, positions: Indices, epoch: int) -> Located:
        """Locates the rows at these positions.

        `positions` count the rows of the batches, end to end.
        """
        return at.inner.locate(positions, epoch)

    def window_span(self, at: Level, position: int, merged: int) -> tuple[int, int]:
        return at.strided_window_span(0, self.rows, position, merged)

    def describe(self) -> str:
        return f"batch {self.rows}, {pb.Batch.Remainder.Name(self.remainder).lower()} remainder"
