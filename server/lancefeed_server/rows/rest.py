"""What an epoch has yet to give, after its table has changed."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from lancefeed_core.arrays import Indices, ceil_div
from lancefeed_core.order.draws import BLOCK_ROWS, Draws, in_blocks
from lancefeed_core.order.located import Located
from lancefeed_core.remnants import Remnants


@dataclass(frozen=True, eq=False)
class RestOfRows:
    draws: Draws
    classes: tuple[int, ...]
    nbytes: int

    @classmethod
    def of(cls, copies: np.ndarray, classes: tuple[int, ...] = ()) -> "RestOfRows":
        """Builds it from how often each row has yet to come."""
        draws = Draws.of(in_blocks(copies), ceil_div(len(copies), BLOCK_ROWS))
        return cls(draws, classes, draws.nbytes + copies.nbytes)

    @property
    def count(self) -> int:
        return self.draws.count

    def locate(self, positions: Indices) -> Located:
        return self.draws.locate(positions, 0)


@dataclass(frozen=True, eq=False)
class RestOfPack:
    """Packs the tokens that an epoch has yet to give.

    Its sequences are numbered on from the last of the whole packing.
    """

    remnants: Remnants
    first: int
    classes: tuple[int, ...] = ()

    @property
    def count(self) -> int:
        return self.remnants.count

    @property
    def nbytes(self) -> int:
        return self.remnants.nbytes

    def locate(self, positions: Indices) -> Located:
        return Located(positions + self.first)


@dataclass(frozen=True)
class Rest:
    """Stands for the rows that an epoch has yet to give.

    It is worked out only when it is needed, since the old versions may be gone by then.
    """

    key: str
    get: Callable[[], RestOfRows | RestOfPack] = field(compare=False)
