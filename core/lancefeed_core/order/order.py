"""Which rows make up each step: pure arithmetic, with no I/O.

A row is known here by its number among the rows that match the query.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lancefeed_core.arrays import Indices, ceil_div, running_total
from lancefeed_core.order.batch import VALID, Batch
from lancefeed_core.order.bucket import SIZE_COLUMN, Bucket
from lancefeed_core.order.mix import OTHERS, Mix
from lancefeed_core.order.permutation import derive_key
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.shuffle import Shuffle, Shuffling
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.split import Split
from lancefeed_core.order.spread import Spread
from lancefeed_core.order.stage import MAX_POSITION, Level, Stage, Table, check_position, stack
from lancefeed_core.order.stripe import Stripe
from lancefeed_core.order.windows import Windows
from lancefeed_wire.v1 import lancefeed_pb2 as pb

MAX_STAGES = 32
_KINDS: dict[str, Any] = {
    kind.__name__.lower(): kind for kind in (Slice, Repeat, Shuffle, Spread, Batch, Mix, Bucket)
}


@dataclass(frozen=True)
class Order:
    rows: int | None  # None for the order of a mix's sources
    stages: tuple[Stage, ...] = ()
    split: Split = Split()  # noqa: RUF009 (frozen)
    first_epoch: int = 0  # added to every epoch, inside any repeats
    lengths: Callable[[Indices], Indices] | None = None  # of rows, for a worker that buckets them
    stripe: Stripe | None = None  # only these of each step's rows are sent

    def __post_init__(self) -> None:
        if len(self.stages) > MAX_STAGES:
            raise ValueError(f"an order has at most {MAX_STAGES} stages")
        for level in self._levels:
            if isinstance(level, Level):
                level.stage.check(level)
                check_position(level.length or 0)
        self.split.check(self.batch.rows if self.batch else 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Order, (self.rows, self.stages, self.split, self.first_epoch)

    @classmethod
    def from_proto(cls, rows: int, message: pb.Order) -> "Order":
        split, stages, stripe = message.split, list(message.stages), None
        if stages and stages[-1].HasField("stripe"):
            last = stages.pop().stripe
            stripe = Stripe(last.rows, last.count, last.index)
        has_first_epoch = bool(stages) and stages[0].HasField("first_epoch")
        first_epoch = stages.pop(0).first_epoch if has_first_epoch else 0
        return cls(
            rows,
            tuple(map(_stage_from_proto, stages)),
            Split(split.count, split.index, split.width) if message.HasField("split") else Split(),
            first_epoch,
            stripe=stripe,
        )

    def to_proto(self) -> pb.Order:
        first: list[dict] = [{"first_epoch": self.first_epoch}] if self.first_epoch else []
        stages = map(stage_to_dict, filter(None, [*self.stages, self.stripe]))
        return pb.Order(stages=[*first, *stages], split=asdict(self.split))

    @property
    def steps(self) -> int | None:
        """How many steps there are; None if they never end."""
        return self._levels[-1].length

    @property
    def end(self) -> int:
        """The first step that there is not."""
        return MAX_POSITION if self.steps is None else self.steps

    @cached_property
    def batch(self) -> Batch | None:
        return next((stage for stage in self.stages if isinstance(stage, Batch)), None)

    @property
    def windows(self) -> Windows | None:
        """The windows of the last shuffle, unless it reads at random."""
        return self._levels[-1].windows

    @property
    def varies_by_epoch(self) -> bool:
        return self._levels[-1].varies_by_epoch

    @property
    def has_short_batch(self) -> bool:
        batch, level = self._batching
        return not batch.has_one_size and bool((level.inner.length or 0) % batch.rows)

    @cached_property
    def step_rows(self) -> int:
        """The most rows that this split has in a step, padding included; at least 1."""
        batch, level = self._batching
        rows, available = batch.rows, level.inner.length
        if available is not None and not (batch.is_padded or batch.has_copies):
            rows = max(1, min(rows, available))
        return ceil_div(rows, self.split.count) * self.split.width

    def check_steps(self, first: int, stop: int) -> None:
        if not 0 <= first <= stop <= self.end:
            raise ValueError(f"steps [{first}, {stop}) are not among the {self.end} that there are")

    def split_sizes(self, first: int, stop: int) -> Indices:
        """The rows in each split of each step, with shape [steps, split width]."""
        sizes = self.mixed_sizes(first, stop)
        if self._own_source is None:
            return sizes
        ends = self.own_places(first, stop).searchsorted(running_total(sizes.ravel()))
        return np.diff(ends).reshape(sizes.shape)

    def mixed_sizes(self, first: int, stop: int) -> Indices:
        """As `split_sizes`, but for one source of a mix it counts the others' rows too."""
        batch, level = self._batching
        return np.diff(batch.split_edges(level, self._batches(first, stop)))

    def is_original(self, first: int, stop: int) -> NDArray[np.bool_]:
        """For each row of these steps, whether it is not a copy that fills a batch up."""
        batch, level = self._batching
        found = batch.row_positions(level, self._batches(first, stop)) < (
            level.inner.length or MAX_POSITION
        )
        return found[self.own_places(first, stop)] if self._own_source else found

    def _batches(self, first: int, stop: int) -> Indices:
        level = self._batching[1]
        return stack(Table(level.length), level.later, Split())[-1].locate(
            np.arange(first, stop), 0
        )

    @property
    def added_columns(self) -> dict[str, str]:
        """What a worker sends after the plan's columns, with the types."""
        added = {VALID: "bool"} if self.batch and self.batch.has_copies else {}
        return added | ({SIZE_COLUMN: "int32"} if self.bucket and self.bucket.boundaries else {})

    def own_places(self, first: int, stop: int) -> Indices:
        """For one source of a mix, where its rows stand among all the rows of these steps."""
        assert self._own_source
        return np.flatnonzero(self._own_source.locate(np.arange(first, stop), 0) != OTHERS)

    def bucket_sizes(self, first: int, stop: int, epoch: int) -> Indices:
        """For each row of these steps, the boundary that its batch is padded to."""
        levels = stack(replace(self._table, wants_sizes=True), self.stages, self.split)
        return self._located(levels, first, stop, epoch)

    @property
    def bucket(self) -> Bucket | None:
        return self.batch if isinstance(self.batch, Bucket) else None

    @property
    def is_one_source(self) -> bool:
        return self._own_source is not None

    @cached_property
    def _own_source(self) -> Level | Table | None:
        for depth, stage in enumerate(self.stages):
            if isinstance(stage, Mix) and stage.source is not None:
                return stack(Table(None), self.stages[depth:], self.split)[-1]
        return None

    def row_numbers(self, first: int, stop: int, epoch: int) -> Indices:
        """The rows of steps [first, stop), in the order in which they are delivered."""
        return self._located(self._levels, first, stop, epoch)

    def epoch_keys(self, first: int, stop: int, epoch: int) -> NDArray[np.uint64]:
        """For each of those rows, a key that depends on the shuffle's seed and the row's epoch."""
        seed = next((stage.seed for stage in self.stages if isinstance(stage, Shuffling)), 0)

        def key(rows: Indices, own_epoch: int) -> Indices:
            return np.full_like(rows, derive_key(seed, own_epoch, "rows") >> 1)

        table = replace(self._table, label=key, varies_by_epoch=True)
        return self._located(stack(table, self.stages, self.split), first, stop, epoch).view(
            np.uint64
        )

    @cached_property
    def sharers(self) -> int:
        """How many splits and shards like this one make up the whole."""
        strides = math.prod(stage.stride for stage in self.stages if isinstance(stage, Slice))
        return self.split.count // self.split.width * strides

    @property
    def shards_of_windows(self) -> int:
        """Into how many shards the last shuffle's rows are cut."""
        later = self._shuffled[1].later if self._shuffled else ()
        return math.prod(stage.stride for stage in later if isinstance(stage, Slice))

    @cached_property
    def joint(self) -> "Order":
        """An order that is equal for all of those."""
        stages = tuple(
            replace(each, start=each.start - each.start % each.stride)
            if isinstance(each, Slice)
            else each
            for each in self.stages
        )
        return Order(self.rows, stages, Split(), self.first_epoch, stripe=self.stripe)

    def joint_numbers(self, first: int, stop: int, epoch: int) -> Indices:
        """The rows that any of them has in these steps."""
        table = replace(self._table, wants_all_shards=True)
        return self._located(stack(table, self.joint.stages, Split()), first, stop, epoch)

    @cached_property
    def run_rows(self) -> int | None:
        """How many neighbouring rows come with none of a sharer's between them; None if all the
        sharers together read at random too."""
        shuffled, strides = self._shuffled, [s for s in self.stages if getattr(s, "stride", 1) > 1]
        if self.bucket or self._levels[-1].is_mixed or (shuffled and not self.windows):
            return None
        if shuffled:
            return 1 if strides else shuffled[0].run_rows(shuffled[1], self.sharers)
        return 1 if strides and strides[0] not in self._batching[1].later else self.step_rows

    @property
    def places(self) -> int | None:
        """About how many separate places of the table this split's batch draws on."""
        if not self.batch or self.bucket or self._levels[-1].is_mixed or self.steps == 0:
            return None
        shuffled = self._shuffled
        return shuffled[0].places(shuffled[1], self.step_rows) if shuffled else 1

    @property
    def _shuffled(self) -> tuple[Shuffling, Level] | None:
        for level in reversed(self._levels):
            if isinstance(level, Level) and isinstance(level.stage, Shuffling):
                return level.stage, level
        return None

    def _located(self, levels: list[Level | Table], first: int, stop: int, epoch: int) -> Indices:
        found = levels[-1].locate(np.arange(first, stop), epoch)
        return found[found != OTHERS] if levels[-1].is_mixed else found

    @property
    def _table(self) -> Table:
        return Table(self.rows, first_epoch=self.first_epoch, lengths=self.lengths)

    def window_steps(self, step: int, merged: int) -> tuple[int, int]:
        """The steps around `step` that start in the same group of `merged` windows."""
        return self._levels[-1].window_span(step, merged)

    @cached_property
    def _levels(self) -> list[Level | Table]:
        return stack(self._table, self.stages, self.split)

    @cached_property
    def _batching(self) -> tuple[Batch, Level]:
        """Without a batch stage, each step is a batch of one row."""
        for level in self._levels:
            if isinstance(level, Level) and isinstance(level.stage, Batch):
                return level.stage, level
        return Batch(1), Level(Batch(1), self._levels[-1], (), self.split)


def stage_to_dict(stage: Any) -> dict[str, dict]:
    fields = {key: list(v) if isinstance(v, tuple) else v for key, v in asdict(stage).items()}
    return {type(stage).__name__.lower(): fields}


def _stage_from_proto(message: pb.Stage) -> Stage:
    kind = message.WhichOneof("kind")
    if kind not in _KINDS:
        raise ValueError("the order has a stage that this worker does not know")
    body = getattr(message, kind)
    if kind == "mix" and not body.HasField("source"):
        raise ValueError("the mix stage names no source")
    values = {
        field.name: getattr(body, field.name)
        for field in body.DESCRIPTOR.fields
        if not field.has_presence or body.HasField(field.name)
    }
    return _KINDS[kind](
        **{k: v if isinstance(v, int | str) else tuple(v) for k, v in values.items()}
    )
