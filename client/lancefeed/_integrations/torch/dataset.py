"""`to_torch()`: a dataset for a DataLoader of the user's own."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import get_worker_info

from lancefeed._adapters.torch.iterator import Begun, TorchIterator
from lancefeed._adapters.torch.marks import Mark
from lancefeed._adapters.torch.tensors import tensors
from lancefeed._adapters.torch.tracker import Leeway, Reader
from lancefeed._integrations import accelerate, lightning
from lancefeed._integrations.private import running
from lancefeed._integrations.torch.tracked import Tracked, refuse_second_split
from lancefeed._position.formats import state_with_fixed_keys
from lancefeed._position.run import Run

_STATEFUL_ITERATOR = "torchdata.stateful_dataloader.stateful_dataloader:_StatefulBaseDataLoaderIter"


def dataset_of(run: Run) -> "TorchFeed":
    """Keras takes whatever has `__len__` to be finite."""
    run.check_hosts(run.origin.whole_chain)  # A DataLoader's workers cannot reach the other hosts.
    return (TorchFeed if run.start.steps is None else _FiniteFeed)(run)


class TorchFeed(Tracked):
    """Give it to `DataLoader(dataset, batch_size=None)`. The order is the Feed's own, with any
    number of workers. Each pass is the next epoch, unless `set_epoch` says which it is."""

    def __init__(self, run: Run) -> None:
        super().__init__(run, Leeway())
        self._agree()
        if run.is_stated and not run.start.is_midway:
            self._tracker.set_epoch(run.start.epoch, holds=True)

    def __iter__(self) -> Iterator[Any]:
        self._settle()
        self._tracker.expect_pass()
        return TorchIterator(self._begin, tensors)

    def set_epoch(self, epoch: int) -> None:
        """Sets the epoch of the passes from now on.

        Only a loaded state's own epoch starts midway.
        """
        tracker, start = self._tracker, self._tracker.start
        refuse_second_split(tracker.run)
        is_unread = start.step and not tracker.marks.has_begun
        if is_unread and epoch < start.epoch and accelerate.is_reading():
            raise ValueError(
                f"accelerate would go back to epoch {epoch}, and the loaded state is in epoch "
                f"{start.epoch}: use feed.to_dataloader(), which it leaves alone"
            )
        tracker.set_epoch(epoch, holds=True)

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """Returns the position, which `Feed.resume` takes too.

        Args:
            steps: The batches taken in this pass. It is needed under a plain `DataLoader` with
                workers, which does not tell its dataset.
        """
        tracker = self._tracker
        if steps is not None:
            return state_with_fixed_keys(tracker.start.checked_after(steps, "state_dict()"))
        if get_worker_info():
            return state_with_fixed_keys(tracker.cursor) | {"turn": tracker.turn}
        if tracker.marks.workers:
            raise ValueError(
                "a DataLoader's workers read ahead of the training loop: call state_dict(steps) "
                "with the batches taken in this pass, or use torchdata's StatefulDataLoader"
            )
        return state_with_fixed_keys(tracker.cursor)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a state, which may come from another number of hosts."""
        if get_worker_info() or running(_STATEFUL_ITERATOR) is not None:
            # It loads as a pass begins, so after any set_epoch() that was meant for that pass.
            self._tracker.load_for_pass(state)
        else:
            self._tracker.load(state)

    def _begin(self) -> Begun:
        held_back = lightning.prefetched_batches() if self._tracker.start.steps is None else None
        return self._tracker.begin(Reader(refuse_second_split, self._trainers_mark(), held_back))

    def _trainers_mark(self) -> Mark | None:
        """Returns the position at which a trainer needs this dataset, if one is reading it.

        A persistent worker's stack is that of its first pass.
        """
        tracker, start = self._tracker, self._tracker.start
        if tracker.marks.holds_epoch or (get_worker_info() and tracker.passes > 1):
            return None
        if mark := self._keras_mark():
            return mark
        epoch = lightning.training_epoch()
        if epoch is None or start.steps is None:
            return None
        return Mark(epoch, start.step if epoch == start.epoch else 0)


class _FiniteFeed(TorchFeed):
    def __len__(self) -> int:
        return self._length()
