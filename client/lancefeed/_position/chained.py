"""The base of `Feed` and `LanceDataset`: a run, and how a call makes another of it."""

from collections.abc import Sequence
from typing import Any, TypeVar

from lancefeed._chain.chain import Chain
from lancefeed._position.cursor import Cursor
from lancefeed._position.run import Run
from lancefeed_core.order.stage import Stage

Columns = str | Sequence[str]
Self = TypeVar("Self", bound="Chained")


class Chained:
    @property
    def _run(self) -> Run:
        raise NotImplementedError

    def _with(self: Self, run: Run) -> Self:
        """Makes a dataset of the same kind."""
        raise NotImplementedError

    @property
    def _chain(self) -> Chain:
        """Returns the chain that calls build on. After `resume`, that is the rest of the epoch."""
        return self._run.origin.rest

    def _derive(self: Self, chain: Chain, **changes: Any) -> Self:
        """Makes a dataset of a chain that was built on `_chain`. `changes` are to its run."""
        return self._starting_at(self._run.origin.on(chain), **changes)

    def _then(self: Self, stage: Stage) -> Self:
        return self._starting_at(self._run.origin.then(stage))

    def _starting_at(self: Self, start: Cursor, **changes: Any) -> Self:
        return self._with(self._run.derived(start, **changes))
