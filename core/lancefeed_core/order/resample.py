"""`resample`: rows by weight, drawn anew in each epoch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lancefeed_core.arrays import Indices
from lancefeed_core.order.known import Counts
from lancefeed_core.order.located import Located
from lancefeed_core.order.permutation import derive_key
from lancefeed_core.order.stage import Level, Stage, Table


@dataclass(frozen=True)
class Resample(Stage):
    seed: int
    rows: int = 0
    shuffled_by: int = 0  # the seed of the shuffle that follows

    @property
    def needs_a_worker(self) -> bool:
        return True

    def counted(self, counts: Callable[[], Sequence[Counts]]) -> "Resample":
        return replace(self, rows=counts()[0].drawn_rows)

    def length(self, inner: int | None) -> int:
        return self.rows

    def check(self, at: Level) -> None:
        if not isinstance(at.inner, Table):
            raise ValueError("resample() goes after the filters, and before shuffle() and the like")

    def key(self, epoch: int) -> int:
        shuffle = (self.shuffled_by,) if self.shuffled_by else ()
        return derive_key(self.seed, epoch, "draws", *shuffle)

    def locate(self, at: Level, positions: Indices, epoch: int) -> Located:
        draws, epoch = at.table.known.draws, epoch + at.table.first_epoch
        assert draws
        return replace(draws.locate(positions, self.key(epoch)), epochs=(epoch,))

    def window_span(self, at: Level, position: int, merged: int) -> tuple[int, int]:
        return 0, self.rows

    def varies_by_epoch(self, at: Level) -> bool:
        return True

    def describe(self) -> str:
        return f"draw the rows by weight, seed {self.seed}"
