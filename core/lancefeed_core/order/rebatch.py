"""Batches of another size, from the middle of a run. Stored states depend on this arithmetic."""

from dataclasses import dataclass

import numpy as np

from lancefeed_core.arrays import Indices, ceil_div
from lancefeed_core.order.batch import MAX_BATCH_ROWS, Batch
from lancefeed_core.order.stage import MAX_POSITION, Level, check_position, strided


@dataclass(frozen=True)
class Rebatch(Batch):
    start: int = 0
    first_rows: int = 1  # the batch size by which a shuffle has laid out the rows
    period: int = 0  # if set, the rows of each epoch, which are batched by themselves

    @property
    def dealt_rows(self) -> int:
        return self.first_rows

    def length(self, inner: int | None) -> int | None:
        if inner is None:
            return None if self._batches_in(self.period or MAX_POSITION) else self._first(None)[1]
        end, batches = self._first(inner)
        return batches + (
            (inner - end) // self.period * self._batches_in(self.period) if self.period else 0
        )

    def check(self, at: Level) -> None:
        super().check(at)
        check_position(max(self.start, self.period))
        total = at.inner.length
        is_even = not (self.period and (total or 0) % self.period)
        if self.start > (MAX_POSITION if total is None else total) or not is_even:
            raise ValueError("the rebatch stage does not fit the rows before it")
        if not 1 <= self.first_rows <= MAX_BATCH_ROWS:
            raise ValueError(f"a batch has 1 to {MAX_BATCH_ROWS:,} rows")

    def spans(self, at: Level, batches: Indices) -> tuple[Indices, Indices]:
        end, first_batches = self._first(at.inner.length)
        starts = strided(self.start, self.rows, batches)
        ends = np.full_like(starts, end)
        if each := self.period and self._batches_in(self.period):
            later = batches >= first_batches
            cycles, within = np.divmod(batches[later] - first_batches, each)
            ends[later] = strided(end + self.period, self.period, cycles)
            starts[later] = ends[later] - self.period + within * self.rows
        return starts, np.minimum(self.rows, ends - starts)

    def has_short_batch(self, at: Level) -> bool:
        end = self._first(at.inner.length)[0]
        first_ends_short = end < MAX_POSITION and (end - self.start) % self.rows > 0
        later_end_short = self.period % self.rows > 0
        return not self.has_one_size and (first_ends_short or later_end_short)

    def window_span(self, at: Level, position: int, merged: int) -> tuple[int, int]:
        start = int(self.spans(at, np.array([position]))[0][0])
        low, high = at.inner.window_span(start, merged)
        first = position + ceil_div(low - start, self.rows)
        stop = position + max(1, ceil_div(high - start, self.rows))
        return max(0, first), min(stop, at.length or MAX_POSITION)

    def describe(self) -> str:
        return f"{super().describe()}, from row {self.start:,} (it began with {self.first_rows})"

    def _first(self, total: int | None) -> tuple[int, int]:
        """Returns where the epoch ends in which it starts, and the batches until then."""
        end = MAX_POSITION if total is None else total
        end = min(end, ceil_div(self.start, self.period) * self.period) if self.period else end
        return end, self._batches_in(end - self.start)

    def _batches_in(self, rows: int) -> int:
        return Batch.length(self, rows) or 0
