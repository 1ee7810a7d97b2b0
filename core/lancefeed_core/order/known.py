"""What stages need to know of stored values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lancefeed_core.arrays import Indices
from lancefeed_core.order.draws import Draws
from lancefeed_core.order.located import Located


class Class(NamedTuple):
    name: str
    rows: int
    bucket: int


class Counts(NamedTuple):
    """What a plan tells of each epoch, so that a client knows the size of every step."""

    drawn_rows: int = 0
    classes: Sequence[Class] = ()


@dataclass(frozen=True)
class Known:
    """What only a worker knows. Each function is given row numbers."""

    key: str = ""  # equal for the same values
    lengths: Callable[[Indices], Indices] | None = field(default=None, compare=False)
    draws: Draws | None = field(default=None, compare=False)
    class_of: Callable[[Indices], np.ndarray] | None = field(default=None, compare=False)
    counts: Counts = field(default=Counts(), compare=False)
    # This one is given places among the rows that an epoch has yet to give.
    rest: Callable[[Indices], Located] | None = field(default=None, compare=False)
