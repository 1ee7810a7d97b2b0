"""`resume(follow=True)`: the rest of an epoch on a table that has changed, and then whole ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lancefeed_core.arrays import Indices, inverse
from lancefeed_core.order.located import Located
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.resample import Resample
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.stage import MAX_POSITION, Level, Table, check_position, stack
from lancefeed_wire.v1 import lancefeed_pb2 as pb

MAX_LEGS = 256


@dataclass(frozen=True)
class Sequel(Repeat):
    """Repeats its input after the rest of an epoch that was begun on an earlier version.

    Its head is the stages before it, over only the rows that are left.
    """

    cycle: int = 0
    rows: int = 0
    classes: tuple[int, ...] = ()
    legs: tuple[bytes, ...] = ()  # each a `pb.Leg`
    given: int = 0
    # Where a mix is batched by class, each class that has rows goes on by itself.
    class_starts: tuple[int, ...] = ()  # the rows that it has given since this sequel began
    class_cycles: tuple[int, ...] = ()  # its first whole cycle, which follows its part of the head

    @property
    def needs_a_worker(self) -> bool:
        return bool(self.legs)

    @property
    def parsed_legs(self) -> list[pb.Leg]:
        return list(map(pb.Leg.FromString, self.legs))

    def after_classes(self, drawn: Sequence[int]) -> "Sequel":
        """Returns the same sequel, once each class has given that many more rows."""
        zeros = (0,) * len(drawn)
        starts = zip(self.class_starts or zeros, drawn, strict=True)
        return replace(
            self,
            classes=self.classes or zeros,
            class_starts=tuple(map(sum, starts)),
            class_cycles=self.class_cycles or zeros,
        )

    def head(self, at: Level) -> Level | Table:
        stages = tuple(
            stage.over_rest(self.classes)
            for stage in at.stages[:-1]
            if not isinstance(stage, Resample)  # the rows that are left have been drawn
        )
        table = replace(at.table, length=self.rows, is_rest=True)
        return stack(table, (*stages, self, *at.later), at.split)[len(stages)]

    def length_at(self, at: Level) -> int | None:
        whole = Repeat(None if self.count is None else self.count - self.cycle - 1)
        later = whole.length(at.inner.length)
        return None if later is None else self._head_length(at) + later

    def check(self, at: Level) -> None:
        check_position(max(self.rows, self.cycle * (at.inner.length or 0)))
        if self.count is not None and self.cycle >= self.count:
            raise ValueError("the sequel stage starts past its last cycle")
        before = at.stages[:-1]
        if at.inner.length is None or any(isinstance(each, Repeat | Slice) for each in before):
            raise ValueError("the sequel stage follows no slice, repeat or mix")
        if len(self.legs) > MAX_LEGS:
            raise ValueError(f"a run follows its table at most {MAX_LEGS} times in one epoch")
        head = self.head(at)
        while isinstance(head, Level):
            head.stage.check(head)
            head = head.inner

    def cycle_at(self, at: Level, position: int) -> tuple[int, int]:
        if position < (head := self._head_length(at)) or self.count == 1:
            return self.cycle, position
        cycles, within = super().cycle_at(at, position - head)
        return self.cycle + 1 + cycles, within

    def locate(self, at: Level, positions: Indices, epoch: int) -> Located:
        is_early, parts = positions < self._head_length(at), []
        if is_early.any():
            parts.append(
                self.head(at).locate(positions[is_early], self.epoch_of(self.cycle, epoch))
            )
        if not is_early.all():
            parts.append(super().locate(at, positions[~is_early] + self._skipped(at), epoch))
        located = Located.joined(parts)
        if at.inner.is_batched or not parts[1:]:  # no later stage reorders batches
            return located
        return located[inverse(np.argsort(~is_early, kind="stable"))]

    def window_span(self, at: Level, position: int, merged: int) -> tuple[int, int]:
        if position < self._head_length(at):
            return self.head(at).window_span(position, merged)
        start, stop = super().window_span(at, position + self._skipped(at), merged)
        return start - self._skipped(at), stop - self._skipped(at)

    def rows_before(self, at: Level, position: int, source: int | None) -> int:
        early = min(position, self._head_length(at))
        later = super().rows_before(at, position - early, source)
        return self.head(at).rows_before(early, source) + later

    def split_sizes(self, at: Level, positions: Indices) -> Indices:
        head, is_early = self.head(at), positions < self._head_length(at)
        assert isinstance(head, Level)
        later = super().split_sizes(at, positions[~is_early] + self._skipped(at))
        return np.concatenate([head.split_sizes(positions[is_early]), later])

    def describe(self) -> str:
        then = "" if self.count == 1 else f", then {super().describe()}"
        return f"first the {self.rows:,} rows that are left of an epoch{then}"

    def _head_length(self, at: Level) -> int:
        return self.head(at).length or 0

    def _skipped(self, at: Level) -> int:
        """Returns what to add to a position after the head to get that of a plain repeat."""
        return min(MAX_POSITION, (self.cycle + 1) * (at.inner.length or 0)) - self._head_length(at)
