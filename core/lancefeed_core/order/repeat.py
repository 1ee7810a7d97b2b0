"""`repeat`, in which each cycle is an epoch of its own."""

from dataclasses import dataclass

import numpy as np

from lancefeed_core.arrays import Indices, groups, inverse
from lancefeed_core.order.located import Located
from lancefeed_core.order.stage import MAX_POSITION, Level, Stage

ENDLESS_CYCLES = 1 << 32


@dataclass(frozen=True)
class Repeat(Stage):
    count: int | None = None

    @property
    def keeps_every_element(self) -> bool:
        return True

    def length(self, inner: int | None) -> int | None:
        if inner == 0 or self.count == 0:
            return 0
        return None if inner is None or self.count is None else inner * self.count

    def check(self, at: Level) -> None:
        if self.count is not None and self.count < 0:
            raise ValueError(f"repeat() takes a count from 0 up, or None, not {self.count}")

    def epoch_of(self, cycle: int, epoch: int) -> int:
        """Returns the epoch at which that cycle reads its input."""
        return epoch * (ENDLESS_CYCLES if self.count is None else self.count) + cycle

    def cycle_at(self, at: Level, position: int) -> tuple[int, int]:
        """Returns the cycle that holds a position, and the position in it."""
        return divmod(position, at.inner.length or MAX_POSITION)

    def locate(self, at: Level, positions: Indices, epoch: int) -> Located:
        inner = at.inner
        first_epoch = self.epoch_of(0, epoch)
        cycles, positions = np.divmod(positions, inner.length or MAX_POSITION)
        if not inner.varies_by_epoch or cycles.min() == cycles.max():
            return inner.locate(positions, first_epoch + int(cycles[0]))
        by_cycle = np.argsort(cycles, kind="stable")
        located = Located.joined(
            [
                inner.locate(positions[by_cycle[part]], first_epoch + cycle)
                for cycle, part in groups(cycles[by_cycle])
            ]
        )
        # No later stage reorders batches, and the rows of all shards are wanted in no order.
        if inner.is_batched or len(located) != len(positions):
            return located
        return located[inverse(by_cycle)]

    def window_span(self, at: Level, position: int, merged: int) -> tuple[int, int]:
        offset = position - position % at.inner.length if at.inner.length else 0
        start, stop = at.inner.window_span(position - offset, merged)
        return offset + start, offset + stop

    def rows_before(self, at: Level, position: int, source: int | None) -> int:
        inner = at.inner
        if inner.is_batched and inner.length:
            cycles, position = divmod(position, inner.length)
            each = inner.rows_before(inner.length, source)
            return cycles * each + inner.rows_before(position, source)
        return inner.rows_before(position, source) if inner.is_mixed else position

    def split_sizes(self, at: Level, positions: Indices) -> Indices:
        return at.batches.split_sizes(positions % (at.inner.length or MAX_POSITION))

    def describe(self) -> str:
        return f"repeat {'for ever' if self.count is None else self.count}"
