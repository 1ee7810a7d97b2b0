"""`batch`, and the part of each batch that a split owns."""

from dataclasses import dataclass

import numpy as np

from lancefeed_core.arrays import Indices, ranges
from lancefeed_core.order.located import VALID, Located
from lancefeed_core.order.stage import MAX_POSITION, Level, Stage, check_before_batch, strided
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
    def has_one_size(self) -> bool:
        return self.remainder != pb.Batch.KEEP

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

    def split_edges(self, at: Level, batches: Indices) -> Indices:
        """Where each split of these batches starts and ends, among the rows before batching."""
        size, total, split = self.rows, at.inner.length, at.split
        starts = strided(0, size, batches)[:, None]
        rows = np.full_like(starts, size) if total is None else np.minimum(size, total - starts)
        splits = np.arange(split.index, split.index + split.width + 1)
        if self.has_copies:
            return starts + splits * size // split.count
        if self.is_padded:
            return starts + np.minimum(rows, splits * size // split.count)
        return starts + splits * rows // split.count

    def locate(self, at: Level, positions: Indices, epoch: int) -> Located:
        wanted = self.row_positions(at, positions)
        located = self.rows_at(at, self.originals(at, wanted), epoch)
        if not self.has_copies:
            return located
        return located.adding(VALID, wanted < (at.inner.length or MAX_POSITION))

    def rows_at(self, at: Level, positions: Indices, epoch: int) -> Located:
        """`positions` count the rows of the batches, end to end."""
        return at.inner.locate(positions, epoch)

    def row_positions(self, at: Level, batches: Indices) -> Indices:
        """Of this split's rows before batching. Those of copies lie past the end."""
        edges = self.split_edges(at, batches)
        return ranges(edges[:, 0], edges[:, -1] - edges[:, 0])

    def originals(self, at: Level, positions: Indices) -> Indices:
        total = at.inner.length or 0
        if not self.has_copies or not (rest := total % self.rows):
            return positions
        return np.where(positions < total, positions, total - rest + (positions - total) % rest)

    def window_span(self, at: Level, position: int, merged: int) -> tuple[int, int]:
        return at.strided_window_span(0, self.rows, position, merged)

    def describe(self) -> str:
        return f"batch {self.rows}, {pb.Batch.Remainder.Name(self.remainder).lower()} remainder"
