"""Where a step lies among an order's epochs, for a run that follows its table."""

import operator
from dataclasses import dataclass

from lancefeed_core.order.batch import Batch
from lancefeed_core.order.mix import Mix
from lancefeed_core.order.order import Order
from lancefeed_core.order.rebatch import Rebatch
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.sequel import Sequel
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.stage import Level, Stage, Table


def cycle_depth(stages: tuple[Stage, ...]) -> int:
    """Returns how many of the stages make one epoch."""
    ends = (at for at, stage in enumerate(stages) if isinstance(stage, Repeat | Rebatch))
    return next(ends, len(stages))


def with_repeat(stages: tuple[Stage, ...], repeat: Repeat | None) -> tuple[Stage, ...]:
    """Puts this repeat in place of the one that ends the stages' epoch, if any does."""
    depth = cycle_depth(stages)
    return (*stages[:depth], repeat, *stages[depth + 1 :]) if repeat else stages


@dataclass(frozen=True)
class Cycles:
    order: Order

    @property
    def repeat(self) -> Repeat:
        stage = next(iter(self.order.stages[cycle_depth(self.order.stages) :]), None)
        return stage if isinstance(stage, Repeat) else Repeat(1)

    @property
    def first(self) -> Level | Table:
        """Returns the elements of the first cycle."""
        levels, depth = self.order.levels, cycle_depth(self.order.stages)
        if isinstance(repeat := self.repeat, Sequel) and isinstance(at := levels[depth + 1], Level):
            return repeat.head(at)
        return levels[depth]

    def at(self, step: int) -> tuple[int, int]:
        """Returns the cycle that a step starts in, and the elements of that before it."""
        position = step
        for level in reversed(self.order.levels[cycle_depth(self.order.stages) + 1 :]):
            assert isinstance(level, Level)
            match stage := level.stage:
                case Repeat() if stage is self.repeat:
                    return stage.cycle_at(level, position)
                case Repeat():
                    position = 0  # it comes back to the start
                case Slice():
                    position = stage.start + position * stage.stride
                case Batch():
                    position = stage.start_of(level, position)
                case Mix():
                    position = stage.counts(position)[stage.source or 0]
        return 0, position

    def is_in_rest(self, step: int) -> bool:
        sequel, mix = self.order.sequel, self.order.mix
        if not (sequel and sequel.legs):
            return False
        if mix and sequel.class_starts:
            later = sequel.after_classes(self.order.drawn_by_class(step, mix.source or 0))
            return any(map(operator.lt, later.class_starts, later.classes))
        return self.at(step)[0] == sequel.cycle
