"""What the calls are methods of."""

from collections.abc import Sequence
from typing import TypeVar

from lancefeed._chain.chain import Chain
from lancefeed._passes import Passes

Columns = str | Sequence[str]
Self = TypeVar("Self", bound="Chained")


class Chained:
    _chain: Chain
    _passes: Passes

    def _derive(self: Self, chain: Chain) -> Self:
        """A new dataset of the same kind."""
        raise NotImplementedError
