"""The iterator that `iter(LanceDataset)` gives."""

from contextlib import suppress
from typing import Any

from lancefeed._adapters.tensorflow.private import CountingIterator
from lancefeed._adapters.tensorflow.start import running_fit
from lancefeed._state.position import Position


class LanceIterator(CountingIterator):
    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset)
        self._whole = dataset
        self._pass_number = dataset._passes.next_number()
        self._is_epoch_unknown = dataset._chain.counts_epochs and dataset._has_other_readers
        self._is_for_fit = running_fit() is not None  # which drops iterators on all hosts alike
        dataset._start.notice(self._pass_number)

    def __del__(self) -> None:
        with suppress(AttributeError):  # it was never wholly made
            if self._taken not in (None, self._whole._chain.order.steps) and not self._is_for_fit:
                self._whole._passes.abandon(self._pass_number)

    def _rest(self, taken: int) -> Any:
        chain = self._whole._chain
        if self._is_epoch_unknown or self._is_for_fit or chain.order.split.width > 1:
            return None
        return self._whole._derive(chain.at_pass(self._pass_number)).skip(taken)

    def state(self) -> dict[str, Any]:
        """The position after the elements given so far, for `resume`."""
        chain = self._whole._chain
        if self._taken is None:
            raise ValueError(
                "this iterator has been read inside a graph or restored, so Python has not "
                "counted its steps: use ds.epoch(epoch).state(step)"
            )
        if self._is_epoch_unknown:
            raise ValueError(
                "this dataset also has readers that take up its epochs, such as a map of it: "
                "state the epoch, with iter(ds.epoch(epoch))"
            )
        step = self._taken // chain.order.split.width
        return Position(chain.at_pass(self._pass_number), step).state()
