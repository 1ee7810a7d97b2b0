"""What the kinds of shuffle have in common."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

from lancefeed_core.arrays import Indices
from lancefeed_core.order.located import Located
from lancefeed_core.order.permutation import derive_key, uniform_permutation
from lancefeed_core.order.stage import Level, Stage, check_before_batch
from lancefeed_core.order.windows import MAX_WINDOW_ROWS, Windows

ASSUMED_BATCH_ROWS = 4096  # where the order may not depend on the real one
_MAX_SPREAD = 1 << 16


class Shuffling(Stage):
    seed: int
    reshuffle: bool
    window_rows: int

    @abstractmethod
    def permuted(self, at: Level, positions: Indices, key: int) -> Indices:
        """Returns the input row at each of these positions of the shuffled order."""

    @abstractmethod
    def cut(self, at: Level) -> Windows: ...

    @abstractmethod
    def run_rows(self, at: Level, splits: int) -> int:
        """Returns how many neighbouring rows one of that many splits gets, with none of
        another's."""

    @abstractmethod
    def places(self, at: Level, rows: int) -> int:
        """Estimates how many separate runs that many consecutive positions draw on."""

    def block_rows(self, at: Level) -> list[int]:
        """Returns the rows in each read for 1, 2, 4 and so on windows together, as long as that
        grows."""
        return []

    @property
    def shuffle_seed(self) -> int:
        return self.seed

    def length(self, inner: int | None) -> int | None:
        return inner

    def check(self, at: Level) -> None:
        check_before_batch(at)
        if at.inner.is_mixed:
            raise ValueError("a mix cannot be shuffled: shuffle each of its sources")
        if at.inner.length is None:
            raise ValueError("an endless dataset cannot be shuffled: put shuffle() before repeat()")
        if not 1 <= self.window_rows <= MAX_WINDOW_ROWS:
            raise ValueError(f"a shuffle window has 1 to {MAX_WINDOW_ROWS:,} rows")

    def locate(self, at: Level, positions: Indices, epoch: int) -> Located:
        key = derive_key(self.seed, epoch + at.table.first_epoch if self.reshuffle else 0)
        if self.is_one_window(at):
            return at.inner.locate(uniform_permutation(at.length or 0, key)[positions], epoch)
        return at.inner.locate(self.permuted(at, positions, key), epoch)

    def windows(self, at: Level) -> Windows | None:
        return self.cut(at)

    def window_span(self, at: Level, position: int, merged: int) -> tuple[int, int]:
        windows = self.cut(at)
        first = windows.holding(position) // merged * merged
        return windows.start(first), windows.start(first + merged)

    def varies_by_epoch(self, at: Level) -> bool:
        return self.reshuffle or at.inner.varies_by_epoch

    def is_one_window(self, at: Level) -> bool:
        return (at.length or 0) <= self.window_rows

    def batch_rows_known(self, at: Level) -> int:
        """Runs make the order depend on the batch size. That must not happen where a program can
        rely on the order of rows: when it is the same in every epoch, or when take, skip or shard
        cut it up. There this is 1."""
        return at.coming_batch_rows if self.reshuffle else 1

    def _seeding(self) -> str:
        return f"seed {self.seed}{'' if self.reshuffle else ', once'}"


def check_spread(spread: int) -> None:
    if not 1 <= spread <= _MAX_SPREAD:
        raise ValueError(f"spread is from 1 to {_MAX_SPREAD:,}, not {spread:,}")


def with_window(stage: Stage, rows: int) -> Stage:
    shuffle: Any = stage
    return replace(shuffle, window_rows=rows) if isinstance(stage, Shuffling) else stage
