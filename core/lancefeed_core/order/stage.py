"""What a stage is, and how stages stack."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from lancefeed_core.arrays import Indices, ceil_div
from lancefeed_core.order.known import Counts, Known
from lancefeed_core.order.located import Located
from lancefeed_core.order.split import Split
from lancefeed_core.order.windows import Windows

MAX_POSITION = 1 << 62


class Stage(ABC):
    """Turns one sequence into another. lancefeed.proto defines each, under its name in lower case.

    Resume states hold a stage's fields by name, so they never change.
    """

    @abstractmethod
    def length(self, inner: int | None) -> int | None:
        """Counts the elements that it makes of `inner` elements. None is endless."""

    @abstractmethod
    def check(self, at: "Level") -> None:
        """Raises if the stage's values, or its place among the others, make no sense."""

    @abstractmethod
    def locate(self, at: "Level", positions: Indices, epoch: int) -> Located:
        """Returns the rows of the elements at these positions of the output."""

    @abstractmethod
    def window_span(self, at: "Level", position: int, merged: int) -> tuple[int, int]:
        """Returns the positions around this one that start in the same group of `merged`
        windows."""

    @abstractmethod
    def describe(self) -> str: ...

    def length_at(self, at: "Level") -> int | None:
        """Returns its length, for a stage that needs more of its input than the input's length."""
        return self.length(at.inner.length)

    def windows(self, at: "Level") -> Windows | None:
        """Returns the windows within which the output's rows lie close together in storage."""
        return at.inner.windows

    def varies_by_epoch(self, at: "Level") -> bool:
        return at.inner.varies_by_epoch

    def rows_before(self, at: "Level", position: int, source: int | None) -> int:
        """Does what `Order.rows_before` does, for a position of the output."""
        return position

    def split_sizes(self, at: "Level", positions: Indices) -> Indices:
        """Returns the rows in each split of each step, for a stage that makes batches or follows
        them."""
        raise NotImplementedError

    def counted(self, counts: Callable[[], Sequence[Counts]]) -> "Stage":
        """Returns the stage with the counts that the plans of its sources tell.

        Chains and states hold it without that.
        """
        return self

    def over_rest(self, class_rows: tuple[int, ...]) -> "Stage":
        """Returns the same stage for the rest of an epoch, which has that many rows of each
        class."""
        return self

    @property
    def needs_a_worker(self) -> bool:
        """Tells whether its rows depend on stored values, so that a client cannot tell them."""
        return self.measured_column is not None

    @property
    def mixes(self) -> bool:
        return False

    @property
    def shuffle_seed(self) -> int | None:
        return None

    @property
    def batch_rows(self) -> int | None:
        """Returns the batch size, for a stage that makes batches."""
        return None

    @property
    def dealt_rows(self) -> int | None:
        """Returns the batch size for which earlier stages lay out their rows."""
        return self.batch_rows

    @property
    def keeps_every_element(self) -> bool:
        """Tells whether the output is the input, in order, any number of times."""
        return False

    @property
    def added_columns(self) -> tuple[str, ...]:
        return ()

    @property
    def measured_column(self) -> str | None:
        """Returns the column whose lengths decide the order, which only a worker then knows."""
        return None

    @property
    def padded(self) -> tuple[str, int] | None:
        """Returns the column that is padded to boundaries, and the last of those."""
        return None


@dataclass(frozen=True)
class Table:
    """What the first stage reads."""

    length: int | None
    varies_by_epoch: bool = False  # whether each row's own epoch is wanted
    first_epoch: int = 0
    known: Known = Known()  # noqa: RUF009 (frozen)
    is_rest: bool = False  # it has only the rows that an epoch has yet to give

    windows = seed = None
    is_batched = is_mixed = is_repeated = False

    @property
    def table(self) -> "Table":
        return self

    @property
    def plain(self) -> "Table":
        return replace(self, varies_by_epoch=False)

    def locate(self, positions: Indices, epoch: int) -> Located:
        epochs = (epoch + self.first_epoch,)
        if not self.is_rest:
            return Located(positions, epochs)
        assert self.known.rest
        return replace(self.known.rest(positions), epochs=epochs)

    def rows_before(self, position: int, source: int | None) -> int:
        return position

    def window_span(self, position: int, merged: int) -> tuple[int, int]:
        return 0, self.length or 0


@dataclass(frozen=True)
class Level:
    """A stage in its place: the sequence that it gives."""

    stage: Stage
    inner: "Level | Table"
    later: tuple[Stage, ...]
    split: Split

    @cached_property
    def length(self) -> int | None:
        return self.stage.length_at(self)

    @cached_property
    def windows(self) -> Windows | None:
        return self.stage.windows(self)

    @cached_property
    def varies_by_epoch(self) -> bool:
        return self.stage.varies_by_epoch(self)

    @cached_property
    def is_batched(self) -> bool:
        return self.stage.batch_rows is not None or self.inner.is_batched

    @cached_property
    def is_mixed(self) -> bool:
        return self.stage.mixes or self.inner.is_mixed

    @cached_property
    def is_repeated(self) -> bool:
        return self.stage.keeps_every_element or self.inner.is_repeated

    @cached_property
    def seed(self) -> int | None:
        """Returns the seed of the last shuffle so far."""
        return self.inner.seed if self.stage.shuffle_seed is None else self.stage.shuffle_seed

    @cached_property
    def table(self) -> Table:
        return self.inner.table

    @cached_property
    def plain(self) -> "Level":
        """Returns the same sequence as row numbers.

        It is equal for all splits, so it can key a cache.
        """
        return Level(self.stage, self.inner.plain, self.later, Split())

    @cached_property
    def coming_batch_rows(self) -> int:
        """Returns the size of the batches that this sequence goes into, if nothing cuts it up
        first."""
        for stage in self.later:
            if not stage.keeps_every_element:
                return stage.dealt_rows or 1
        return 1

    def locate(self, positions: Indices, epoch: int) -> Located:
        return self.stage.locate(self, positions, epoch) if len(positions) else Located(positions)

    def window_span(self, position: int, merged: int) -> tuple[int, int]:
        return self.stage.window_span(self, position, merged)

    def rows_before(self, position: int, source: int | None) -> int:
        return self.stage.rows_before(self, position, source)

    def split_sizes(self, positions: Indices) -> Indices:
        return self.stage.split_sizes(self, positions)

    @property
    def stages(self) -> tuple[Stage, ...]:
        """Returns the stages up to its own."""
        return *(self.inner.stages if isinstance(self.inner, Level) else ()), self.stage

    @property
    def batches(self) -> "Level":
        """Returns its input, where that is in batches."""
        assert isinstance(self.inner, Level)
        return self.inner

    def strided_window_span(
        self, start: int, stride: int, position: int, merged: int
    ) -> tuple[int, int]:
        """Returns `window_span`, where element i begins at `start + i * stride` of the input."""
        edges = self.inner.window_span(start + position * stride, merged)
        first, stop = (ceil_div(edge - start, stride) for edge in edges)
        return max(0, first), min(stop, self.length or MAX_POSITION)


def stack(table: Table, stages: tuple[Stage, ...], split: Split) -> list[Level | Table]:
    """Returns the table, and then each stage over the one before."""
    levels: list[Level | Table] = [table]
    for depth, stage in enumerate(stages):
        levels.append(Level(stage, levels[-1], stages[depth + 1 :], split))
    return levels


def counted(stages: Sequence[Stage], counts: Callable[[], Sequence[Counts]]) -> tuple[Stage, ...]:
    return tuple(stage.counted(counts) for stage in stages)


def check_position(position: int) -> None:
    if position > MAX_POSITION:
        raise ValueError("a dataset has at most 2**62 elements")


def check_before_batch(at: Level) -> None:
    if at.inner.is_batched:
        raise ValueError("only slices and repeats can follow the batch stage")


def strided(start: int, stride: int, positions: Indices) -> Indices:
    check_position(start + int(positions.max(initial=0)) * stride)
    return start + positions * stride
