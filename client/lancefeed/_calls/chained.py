"""What the calls are methods of."""

from collections.abc import Sequence
from typing import TypeVar

from lancefeed._chain.chain import Chain
from lancefeed._passes import Passes

Columns = str | Sequence[str]
Self = TypeVar("Self", bound="Chained")


class Chained:
    _passes: Passes

    @property
    def _chain(self) -> Chain:
        return self._passes.chain

    def _derive(self: Self, chain: Chain, is_new_run: bool = False) -> Self:
        """A new dataset of the same kind. A new run counts its epochs from the start."""
        return self._with(self._passes.derived(chain, is_new_run=is_new_run))

    def _with(self: Self, passes: Passes) -> Self:
        raise NotImplementedError
