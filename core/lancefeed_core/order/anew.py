"""`shuffle().pack()`: sequences that are packed anew in each epoch.

A row's number says which of the many packings it is from, so nothing that reads rows needs to know
of epochs. Stored states depend on these constants and this arithmetic.
"""

from dataclasses import dataclass, replace

from lancefeed_core.arrays import Indices
from lancefeed_core.order.located import Located
from lancefeed_core.order.permutation import derive_key
from lancefeed_core.order.stage import Level, Stage, Table

PACKING_STRIDE = 1 << 40  # between the numbers of one sequence in two packings
_PACKINGS = 1 << 22


@dataclass(frozen=True)
class Anew(Stage):
    seed: int
    reshuffle: bool

    @property
    def shuffle_seed(self) -> int:
        return self.seed

    def length(self, inner: int | None) -> int | None:
        return inner

    def check(self, at: Level) -> None:
        if not isinstance(at.inner, Table) or (at.inner.length or 0) > PACKING_STRIDE:
            raise ValueError("packing anew is the first stage, for at most 2**40 sequences")

    def locate(self, at: Level, positions: Indices, epoch: int) -> Located:
        key = derive_key(self.seed, epoch + at.table.first_epoch if self.reshuffle else 0)
        located = at.inner.locate(positions, epoch)
        return replace(located, numbers=located.numbers + key % _PACKINGS * PACKING_STRIDE)

    def window_span(self, at: Level, position: int, merged: int) -> tuple[int, int]:
        return at.inner.window_span(position, merged)

    def varies_by_epoch(self, at: Level) -> bool:
        return self.reshuffle or at.inner.varies_by_epoch

    def describe(self) -> str:
        return f"shuffle before packing, seed {self.seed}{'' if self.reshuffle else ', once'}"
