"""Which rows make up each step: pure arithmetic, with no I/O.

A row is known here by its number among the rows that match the query.
"""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import cachetools.func
import numpy as np
from numpy.typing import NDArray

from lancefeed_core.arrays import Indices, ceil_div, running_total
from lancefeed_core.order.anew import Anew
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.classed import Classed
from lancefeed_core.order.kinds import stage_from_proto, stage_to_proto
from lancefeed_core.order.known import Known
from lancefeed_core.order.located import ADDED_TYPES, COPY, Located
from lancefeed_core.order.mix import OTHERS, Mix
from lancefeed_core.order.permutation import derive_key
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.sequel import Sequel
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.split import Split
from lancefeed_core.order.stage import MAX_POSITION, Level, Stage, Table, check_position, stack
from lancefeed_wire.v1 import lancefeed_pb2 as pb

MAX_STAGES = 32


@dataclass(frozen=True)
class Order:
    rows: int | None  # None for the order of a mix's sources
    stages: tuple[Stage, ...] = ()
    split: Split = Split()  # noqa: RUF009 (frozen)
    first_epoch: int = 0  # added to every epoch, inside any repeats
    known: Known = Known()  # noqa: RUF009 (frozen)

    def __post_init__(self) -> None:
        if len(self.stages) > MAX_STAGES:
            raise ValueError(f"an order has at most {MAX_STAGES} stages")
        for level in self.levels:
            if isinstance(level, Level):
                level.stage.check(level)
                check_position(level.length or 0)
        self.split.check(self.batch.rows if self.batch else 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Order, (self.rows, self.stages, self.split, self.first_epoch)

    @classmethod
    def from_proto(cls, rows: int, message: pb.Order) -> "Order":
        own = message.split
        split = Split(own.count, own.index, own.width) if message.HasField("split") else Split()
        return cls(rows, tuple(map(stage_from_proto, message.stages)), split, message.first_epoch)

    def to_proto(self) -> pb.Order:
        stages = map(stage_to_proto, self.stages)
        return pb.Order(stages=stages, split=asdict(self.split), first_epoch=self.first_epoch)

    @property
    def steps(self) -> int | None:
        """Counts the steps, or returns None if they never end."""
        return self.levels[-1].length

    @property
    def end(self) -> int:
        """Returns the first step that does not exist."""
        return MAX_POSITION if self.steps is None else self.steps

    @cached_property
    def batch(self) -> Batch | None:
        return next((stage for stage in self.stages if isinstance(stage, Batch)), None)

    @property
    def varies_by_epoch(self) -> bool:
        return self.levels[-1].varies_by_epoch

    @property
    def has_short_batch(self) -> bool:
        return any(
            isinstance(each.stage, Batch) and each.stage.has_short_batch(each)
            for each in self._batch_levels
        )

    @property
    def _batch_levels(self) -> list[Level]:
        """Returns the levels that make batches: its own, and that of a sequel's head."""
        level = self.batching[1]
        if not (self.sequel and level.later[:1] == (self.sequel,)):
            return [level]
        head = self.sequel.head(Level(self.sequel, level, level.later[1:], self.split))
        return [level, head] if isinstance(head, Level) else [level]

    @cached_property
    def step_rows(self) -> int:
        """Returns the rows that this split has in a full step, padding included; at least 1.

        Under a budget it is their mean.
        """
        batch, level = self.batching
        rows, available = batch.usual_rows(level), level.inner.length
        if available is not None and not (batch.is_padded or batch.has_copies):
            rows = max(1, min(rows, available))
        return ceil_div(rows, self.split.count) * self.split.width

    def check_steps(self, first: int, stop: int) -> None:
        if not 0 <= first <= stop <= self.end:
            raise ValueError(f"steps [{first}, {stop}) are not among the {self.end} that there are")

    def split_sizes(self, first: int, stop: int) -> Indices:
        """Returns the rows in each split of each step, with shape [steps, split width]."""
        sizes = self.mixed_sizes(first, stop)
        if not self.is_one_source:
            return sizes
        ends = self.own_places(first, stop).searchsorted(running_total(sizes.ravel()))
        return np.diff(ends).reshape(sizes.shape)

    def mixed_sizes(self, first: int, stop: int) -> Indices:
        """Does what `split_sizes` does, but for one source of a mix it counts the others' rows
        too."""
        level = self.levels[-1] if self.batch else self.batching[1]
        assert isinstance(level, Level)
        return level.split_sizes(np.arange(first, stop))

    @property
    def added_columns(self) -> dict[str, str]:
        """Returns what a worker sends after the plan's columns, with the types."""
        return {name: ADDED_TYPES[name] for name in self.batching[0].added_columns}

    @property
    def measured_column(self) -> str | None:
        return self.batching[0].measured_column

    def own_places(self, first: int, stop: int) -> Indices:
        """Returns where one source's rows stand among all the rows of these steps of a mix."""
        return self._own(first, stop)[0]

    @property
    def packs_anew(self) -> bool:
        return any(isinstance(stage, Anew) for stage in self.stages[:1])

    @property
    def is_one_source(self) -> bool:
        return self.mix is not None and self.mix.source is not None

    @cached_property
    def mix(self) -> Mix | None:
        return next((stage for stage in self.stages if isinstance(stage, Mix)), None)

    def _own(self, first: int, stop: int) -> tuple[Indices, Indices]:
        """Returns `own_places`, and the positions in the source of the rows there."""
        assert self.mix and self.mix.source is not None
        whole = replace(self.mix, source=None), *self.stages[self.stages.index(self.mix) + 1 :]
        edges, places, positions = _by_source(whole, self.split, first, stop)
        own = slice(edges[self.mix.source], edges[self.mix.source + 1])
        return places[own], positions[own]

    def rows_before(self, step: int, source: int | None = None) -> int:
        """Returns how far into its rows the order has come, all splits together: those of a mix if
        it has one, and else those that go into its batches.

        Only batches of one class heed `source`.
        """
        return self.levels[-1].rows_before(step, source)

    def given_by_sources(self, step: int) -> list[int]:
        """Counts the rows that each source of a mix has given."""
        assert self.mix
        if isinstance(self.batch, Classed):
            return [self.rows_before(step, source) for source in range(self.mix.sources)]
        return self.mix.counts(self.rows_before(step))

    def drawn_by_class(self, step: int, source: int) -> list[int]:
        """Counts the rows that a source has given of each class, for a mix in batches of one
        class."""
        batch, level = self.batching
        assert isinstance(batch, Classed)
        for stage in reversed(level.later):
            # A repeat comes back to the start.
            step = stage.start + step * stage.stride if isinstance(stage, Slice) else 0
        return batch.drawn(level, step, source)

    @cached_property
    def sequel(self) -> Sequel | None:
        return next((stage for stage in self.stages if isinstance(stage, Sequel)), None)

    @property
    def needs_a_worker(self) -> bool:
        return any(stage.needs_a_worker for stage in self.stages)

    def locate(self, first: int, stop: int, epoch: int, tells_epochs: bool = False) -> Located:
        """Locates the rows of steps [first, stop).

        Telling each row's own epoch costs some work for each cycle of a repeat, so it is only right
        if it is asked for.
        """
        table = replace(self._table, varies_by_epoch=True)
        levels = stack(table, self.stages, self.split) if tells_epochs else self.levels
        if self.mix and self.is_one_source and self._is_dealt_once:
            return levels[self.stages.index(self.mix)].locate(self._own(first, stop)[1], epoch)
        found = levels[-1].locate(np.arange(first, stop), epoch)
        return found[found.numbers != OTHERS] if levels[-1].is_mixed else found

    @property
    def _is_dealt_once(self) -> bool:
        """Tells whether the stages after the mix do nothing but choose among its positions."""
        later = self.stages[self.stages.index(self.mix) + 1 :]
        return not any(isinstance(s, Repeat | Classed) or s.added_columns for s in later)

    def row_numbers(self, first: int, stop: int, epoch: int) -> Indices:
        return self.locate(first, stop, epoch).numbers

    def epoch_keys(self, located: Located) -> NDArray[np.uint64]:
        """Returns for each row a key that depends on the shuffle's seed and the row's epoch and
        copy."""
        seeds = (stage.shuffle_seed for stage in self.stages)
        seed = next((each for each in seeds if each is not None), 0)
        keys = located.by_epoch(lambda epoch: derive_key(seed, epoch, "rows") >> 1)
        return (keys + located.added.get(COPY, 0)).view(np.uint64)

    @property
    def _table(self) -> Table:
        return Table(self.rows, first_epoch=self.first_epoch, known=self.known)

    @cached_property
    def levels(self) -> list[Level | Table]:
        """Returns the table, and the sequence after each stage."""
        return stack(self._table, self.stages, self.split)

    @cached_property
    def batching(self) -> tuple[Batch, Level]:
        """Returns the batch stage and its level.

        Without a batch stage, each step is a batch of one row.
        """
        for level in self.levels:
            if isinstance(level, Level) and isinstance(level.stage, Batch):
                return level.stage, level
        return Batch(1), Level(Batch(1), self.levels[-1], (), self.split)


@cachetools.func.lru_cache(maxsize=8)  # the sources ask side by side
def _by_source(
    stages: tuple[Stage, ...], split: Split, first: int, stop: int
) -> tuple[Indices, ...]:
    """Returns some steps of a mix, dealt once for all its sources: where each source's rows begin
    in the other two, their places among the steps' rows, and their positions in their source."""
    mix, levels = stages[0], stack(Table(None), stages, split)
    assert isinstance(mix, Mix) and isinstance(levels[1], Level)
    if any(isinstance(stage, Classed) for stage in stages):  # which deals the rows itself
        sources = positions = levels[-1].locate(np.arange(first, stop), 0).numbers
    else:
        later = stack(Table(None), stages[1:], split)[-1]
        sources, positions = mix.dealt(levels[1], later.locate(np.arange(first, stop), 0).numbers)
    places = np.argsort(sources.astype(np.uint16), kind="stable")
    return running_total(np.bincount(sources, minlength=mix.sources)), places, positions[places]
