"""Which rows make up each step: pure arithmetic, with no I/O.

Rows are numbered by rank: their position among the rows that match the query.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from lancefeed_core.arrays import Indices, ceil_div, groups, ranges
from lancefeed_core.order.permutation import derive_key
from lancefeed_core.order.stages import (
    Batch,
    Repeat,
    Shuffle,
    Slice,
    Split,
    Stage,
    stage_from_proto,
    stage_to_dict,
)
from lancefeed_core.order.windows import MAX_WINDOW_ROWS, Windows, shuffle
from lancefeed_wire.v1 import lancefeed_pb2 as pb

MAX_BATCH_ROWS = 1 << 22
MAX_POSITION = 1 << 62
MAX_STAGES = 32
_ENDLESS_CYCLES = 1 << 32


@dataclass(frozen=True)
class Order:
    rows: int
    stages: tuple[Stage, ...] = ()
    split: Split = Split()  # noqa: RUF009 (frozen)

    def __post_init__(self) -> None:
        if len(self.stages) > MAX_STAGES:
            raise ValueError(f"an order has at most {MAX_STAGES} stages")
        length: int | None = self.rows
        for depth, stage in enumerate(self.stages):
            _check_stage(stage, length, batched=depth > self._batch_depth)
            length = stage.length(length)
            _check_position(length or 0)
        count, index, width = self.split.count, self.split.index, self.split.width
        if count < 1 or width < 1 or not 0 <= index <= count - width:
            raise ValueError(f"a split needs 0 <= index < count, not index {index} of {count}")
        if self._batch.rows % count:
            raise ValueError(
                f"a batch of {self._batch.rows} rows does not split into {count} equal parts: "
                f"use a global batch size that is a multiple of {count}"
            )

    @classmethod
    def from_proto(cls, rows: int, message: pb.Order) -> "Order":
        split = message.split
        return cls(
            rows,
            tuple(map(stage_from_proto, message.stages)),
            Split(split.count, split.index, split.width) if message.HasField("split") else Split(),
        )

    def to_proto(self) -> pb.Order:
        return pb.Order(stages=map(stage_to_dict, self.stages), split=asdict(self.split))

    @property
    def steps(self) -> int | None:
        """How many steps there are; None if they never end."""
        return self._lengths[-1]

    @property
    def batch(self) -> Batch | None:
        return self._batch if self._batch_depth < len(self.stages) else None

    @property
    def step_rows(self) -> int:
        """The most rows that this split has in a step, padding included; at least 1."""
        rows, available = self._batch.rows, self._lengths[self._batch_depth]
        if available is not None and self._batch.remainder != pb.Batch.PAD:
            rows = max(1, min(rows, available))
        return ceil_div(rows, self.split.count) * self.split.width

    def check_steps(self, first: int, stop: int) -> None:
        end = MAX_POSITION if self.steps is None else self.steps
        if not 0 <= first <= stop <= end:
            raise ValueError(f"steps [{first}, {stop}) are not among the {end} that there are")

    def split_sizes(self, first: int, stop: int) -> Indices:
        """The rows in each split of each step, with shape [steps, split width]."""
        positions = np.arange(first, stop)
        for depth in range(len(self.stages) - 1, self._batch_depth, -1):
            stage, inner = self.stages[depth], self._lengths[depth]
            if isinstance(stage, Slice):
                positions = _through_slice(stage, positions)
            elif inner:
                positions = positions % inner
        return np.diff(self._split_edges(positions))

    def ranks(self, first: int, stop: int, epoch: int) -> Indices:
        """The rows of steps [first, stop), in the order in which they are delivered."""
        return self._locate(len(self.stages), np.arange(first, stop), epoch)

    @cached_property
    def windows(self) -> Windows | None:
        """The windows of the last shuffle, unless it reads at random."""
        for depth in reversed(range(len(self.stages))):
            stage = self.stages[depth]
            if isinstance(stage, Shuffle):
                windows = self._windows(depth, stage)
                return None if stage.exact and windows.count > 1 else windows
        return None

    def window_steps(self, step: int, merged: int) -> tuple[int, int]:
        """The steps around `step` that start in the same group of `merged` windows."""
        return self._window_span(len(self.stages), step, merged)

    @cached_property
    def _batch_depth(self) -> int:
        kinds = [type(stage) for stage in self.stages]
        return kinds.index(Batch) if Batch in kinds else len(kinds)

    @cached_property
    def _batch(self) -> Batch:
        return next((stage for stage in self.stages if isinstance(stage, Batch)), Batch(1))

    @cached_property
    def _lengths(self) -> list[int | None]:
        """The length of each stage's input, then of the whole."""
        first: int | None = self.rows
        return list(accumulate(self.stages, lambda n, stage: stage.length(n), initial=first))

    def _windows(self, depth: int, stage: Shuffle) -> Windows:
        # Lanes make the order depend on the batch size. That must not happen where a program can
        # rely on the order of rows: when it is the same in every epoch, or when take, skip or
        # shard cut it up. There the shuffle has one lane.
        later = self.stages[depth + 1 : self._batch_depth]
        laned = stage.reshuffle and all(isinstance(other, Repeat) for other in later)
        rows = self._lengths[depth] or 0
        return Windows(rows, stage.window_rows, self._batch.rows if laned else 1)

    def _split_edges(self, batches: Indices) -> Indices:
        """Where each split of these batches starts and ends, among the rows before batching."""
        size, total = self._batch.rows, self._lengths[self._batch_depth]
        starts = _through_slice(Slice(0, size), batches)[:, None]
        rows = np.full_like(starts, size) if total is None else np.minimum(size, total - starts)
        splits = np.arange(self.split.index, self.split.index + self.split.width + 1)
        if self._batch.remainder == pb.Batch.PAD:
            return starts + np.minimum(rows, splits * size // self.split.count)
        return starts + splits * rows // self.split.count

    def _locate(self, depth: int, positions: Indices, epoch: int) -> Indices:
        """The ranks at these positions of the output of the first `depth` stages."""
        if depth == 0 or not len(positions):
            return positions
        depth -= 1
        stage = self.stages[depth]
        if isinstance(stage, Repeat):
            return self._locate_cycles(depth, stage, positions, epoch)
        if isinstance(stage, Slice):
            positions = _through_slice(stage, positions)
        elif isinstance(stage, Batch):
            edges = self._split_edges(positions)
            positions = ranges(edges[:, 0], edges[:, -1] - edges[:, 0])
        else:
            key = derive_key(stage.seed, epoch if stage.reshuffle else 0)
            positions = shuffle(positions, self._windows(depth, stage), key, stage.exact)
        return self._locate(depth, positions, epoch)

    def _locate_cycles(self, depth: int, stage: Repeat, positions: Indices, epoch: int) -> Indices:
        first_epoch = epoch * (_ENDLESS_CYCLES if stage.count is None else stage.count)
        inner = self._lengths[depth]
        cycles, positions = np.divmod(positions, MAX_POSITION if inner is None else inner)
        if not any(isinstance(s, Shuffle) and s.reshuffle for s in self.stages[:depth]):
            return self._locate(depth, positions, first_epoch)
        by_cycle = np.argsort(cycles, kind="stable")
        located = np.concatenate(
            [
                self._locate(depth, positions[by_cycle[part]], first_epoch + cycle)
                for cycle, part in groups(cycles[by_cycle])
            ]
        )
        if depth > self._batch_depth:  # batches are never shuffled, so they were in order
            return located
        ranks = np.empty_like(located)
        ranks[by_cycle] = located
        return ranks

    def _window_span(self, depth: int, position: int, merged: int) -> tuple[int, int]:
        depth -= 1
        stage, inner = self.stages[depth], self._lengths[depth]
        if isinstance(stage, Shuffle):
            windows = self._windows(depth, stage)
            first = windows.holding(position) // merged * merged
            return windows.start(first), windows.start(first + merged)
        if isinstance(stage, Repeat):
            offset = position - position % inner if inner else 0
            start, stop = self._window_span(depth, position - offset, merged)
            return offset + start, offset + stop
        cut = stage if isinstance(stage, Slice) else Slice(0, stage.rows)
        start, stop = self._window_span(depth, cut.start + position * cut.stride, merged)
        start, stop = (ceil_div(edge - cut.start, cut.stride) for edge in (start, stop))
        return max(0, start), min(stop, self._lengths[depth + 1] or MAX_POSITION)


def _check_stage(stage: Stage, length: int | None, batched: bool) -> None:
    if batched and isinstance(stage, Batch | Shuffle):
        raise ValueError("only slices and repeats can follow the batch stage")
    if isinstance(stage, Slice):
        if stage.stride < 1:
            raise ValueError("a slice needs a stride of at least 1")
        _check_position(max(stage.start, stage.stride))
    elif isinstance(stage, Batch):
        if not 1 <= stage.rows <= MAX_BATCH_ROWS:
            raise ValueError(f"a batch has 1 to {MAX_BATCH_ROWS:,} rows, not {stage.rows:,}")
        if stage.remainder not in pb.Batch.Remainder.values():
            raise ValueError("the batch stage has a remainder that this worker does not know")
    elif isinstance(stage, Shuffle):
        if length is None:
            raise ValueError("an endless dataset cannot be shuffled: put shuffle() before repeat()")
        if not 1 <= stage.window_rows <= MAX_WINDOW_ROWS:
            raise ValueError(f"a shuffle window has 1 to {MAX_WINDOW_ROWS:,} rows")


def _check_position(position: int) -> None:
    if position > MAX_POSITION:
        raise ValueError("a dataset has at most 2**62 elements")


def _through_slice(stage: Slice, positions: Indices) -> Indices:
    _check_position(stage.start + int(positions.max(initial=0)) * stage.stride)
    return stage.start + positions * stage.stride
