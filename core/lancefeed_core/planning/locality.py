"""How an order's rows lie in storage, and how close to those of the other hosts."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lancefeed_core.arrays import Indices
from lancefeed_core.order.located import Located
from lancefeed_core.order.order import Order
from lancefeed_core.order.shuffle import Shuffling
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.split import Split
from lancefeed_core.order.stage import MAX_POSITION, Level, Stage, strided


class _AllShards(Slice):
    """Gives what the other shards have at the same positions, too."""

    def locate(self, at: Level, positions: Indices, epoch: int) -> Located:
        firsts = strided(self.start, self.stride, positions)
        inner = (firsts[:, None] + np.arange(self.stride)).ravel()
        return at.inner.locate(inner[inner < (at.inner.length or MAX_POSITION)], epoch)


@dataclass(frozen=True)
class Locality:
    order: Order

    @cached_property
    def sharers(self) -> int:
        """Returns how many splits and shards like this one make up the whole."""
        return self.order.split.count // self.order.split.width * _shards(self.order.stages)

    @property
    def shards_of_windows(self) -> int:
        """Counts the shards into which the last shuffle's rows are cut."""
        return _shards(self._shuffled[1].later if self._shuffled else ())

    @cached_property
    def joint(self) -> Order:
        """Returns an order that is equal for all the sharers, and gives the rows that any of them
        has."""
        stages = tuple(
            _AllShards(each.start - each.start % each.stride, each.stride, each.count)
            if isinstance(each, Slice)
            else each
            for each in self.order.stages
        )
        return replace(self.order, stages=stages, split=Split())

    @cached_property
    def run_rows(self) -> int | None:
        """Returns how many neighbouring rows come with none of a sharer's between them; None if all
        the sharers together read at random too."""
        order, shuffled = self.order, self._shuffled
        shards = [each for each in order.stages if isinstance(each, Slice) and each.stride > 1]
        if self._is_scattered or (shuffled and not order.levels[-1].windows):
            return None
        if shuffled:
            batch = order.batching[0]
            is_laid_out_for_others = batch.dealt_rows != batch.rows or batch.needs_a_worker
            return (
                1
                if shards or is_laid_out_for_others
                else shuffled[0].run_rows(shuffled[1], self.sharers)
            )
        return 1 if shards and shards[0] not in order.batching[1].later else order.step_rows

    @property
    def block_rows(self) -> list[int]:
        return self._shuffled[0].block_rows(self._shuffled[1]) if self._shuffled else []

    @property
    def places(self) -> int | None:
        """Estimates how many separate places of the table this split's batch draws on."""
        if not self.order.batch or self._is_scattered or self.order.steps == 0:
            return None
        shuffled = self._shuffled
        return shuffled[0].places(shuffled[1], self.order.step_rows) if shuffled else 1

    @property
    def _is_scattered(self) -> bool:
        order = self.order
        return bool(order.measured_column) or order.levels[-1].is_mixed or order.packs_anew

    @property
    def _shuffled(self) -> tuple[Shuffling, Level] | None:
        for level in reversed(self.order.levels):
            if isinstance(level, Level) and isinstance(level.stage, Shuffling):
                return level.stage, level
        return None


def _shards(stages: tuple[Stage, ...]) -> int:
    return math.prod(stage.stride for stage in stages if isinstance(stage, Slice))
