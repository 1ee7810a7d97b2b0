"""A Feed as a PyTorch dataset."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from lancefeed._arguments import at_least
from lancefeed._feed import Feed
from lancefeed._torch import trainers
from lancefeed._torch.position import Pass, Position
from lancefeed._torch.tensors import tensors

# In the tensor that a DataLoader's workers share with the dataset that they copied: the epoch if it
# has been stated, the passes since, how many workers read the last one, and the states loaded.
_EPOCH, _PASSES, _WORKERS, _LOADS = range(4)


def dataset_of(feed: Feed) -> "TorchFeed":
    """Keras takes whatever has `__len__` to be finite."""
    return TorchFeed(feed) if feed._chain.order.steps is None else _FiniteFeed(feed)


class TorchFeed(IterableDataset):
    """Give it to `DataLoader(dataset, batch_size=None)`. The order is the Feed's own, with any
    number of workers. As with `DistributedSampler`, call `set_epoch` before each pass."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._start = Position(feed.epoch(feed._chain.epoch or 0))
        self._once: Position | None = None  # from a StatefulDataLoader, for the next pass here
        self._pass: tuple[Pass, Position] | None = None  # and where it is until it begins
        self._shared = torch.tensor([-1, 0, 0, 0]).share_memory_()
        self._loads = self._own_passes = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pass": None}

    def __iter__(self) -> Iterator[Any]:
        if self._loads != self._shared[_LOADS]:
            raise RuntimeError("call load_state_dict() before the persistent workers start")
        worker, once, self._once = get_worker_info(), self._once, None
        self._shared[_WORKERS] = worker.num_workers if worker else 0
        self._own_passes += 1
        # A DataLoader takes one element from each worker in turn.
        elements = Pass(partial(self._begin, once), tensors, worker.num_workers if worker else 1)
        self._pass = elements, self._place(once)
        return elements

    def set_epoch(self, epoch: int) -> None:
        """The epoch of the passes from now on. Only a loaded state's own epoch starts midway."""
        epoch = at_least(0, "the epoch", epoch)
        if self._feed._chain.split:
            trainers.refuse_second_split()
        is_unread = self._start.step and not self._shared[_PASSES]
        if is_unread and epoch < self._start.epoch and trainers.accelerate_loader() is not None:
            raise ValueError(
                f"accelerate would go back to epoch {epoch}, and the loaded state is in epoch "
                f"{self._start.epoch}: use feed.to_dataloader(), which it leaves alone"
            )
        self._shared[:_LOADS] = torch.tensor([epoch, 0, 0])
        self._pass = None

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """The position, as `Feed.state` gives it.

        Args:
            steps: The batches taken in this pass. It is needed under a plain `DataLoader` with
                workers, which does not tell its dataset.
        """
        if steps is not None:
            return self._stated.feed.state(self._stated.step + steps)
        if self._shared[_WORKERS] and not get_worker_info():
            raise ValueError(
                "a DataLoader's workers read ahead of the training loop: call state_dict(steps) "
                "with the batches taken in this pass, or use torchdata's StatefulDataLoader"
            )
        if self._pass:
            return (self._pass[0].position or self._pass[1]).state()
        return self._place(self._once).state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a state, which may come from another number of hosts."""
        loaded, self._pass = Position.of(self._feed.resume(state)), None
        if (
            get_worker_info()
            or trainers.caller("torchdata", "_StatefulBaseDataLoaderIter") is not None
        ):
            # It loads as a pass begins, so after any set_epoch() that was meant for that pass.
            self._once, self._start = loaded, Position(loaded.feed)
            if self._shared[_PASSES] and self._shared[_EPOCH] >= 0:  # that one is an old one
                self._shared[_EPOCH] = loaded.epoch
            return
        self._start = loaded
        if state.get("epoch") is not None:
            self.set_epoch(loaded.epoch)
        self._loads += 1
        self._shared[_LOADS] = self._loads

    @property
    def _stated(self) -> Position:
        epoch = int(self._shared[_EPOCH])
        return self._start if epoch < 0 else self._start.at_epoch(epoch)

    def _place(self, once: Position | None) -> Position:
        worker, start = get_worker_info(), self._stated
        start = self._trainers_position() or start
        if once and once.epoch == start.epoch:
            return once
        return start.after(worker.id if worker else 0)

    def _trainers_position(self) -> Position | None:
        """A persistent worker's stack is that of its first pass."""
        if self._shared[_EPOCH] >= 0 or (get_worker_info() and self._own_passes > 1):
            return None
        if found := trainers.keras_position(self, self._start.steps):
            return self._start.at_epoch(found[0] or self._start.epoch).after(found[1])
        epoch = trainers.lightning_epoch()
        return self._start.at_epoch(epoch) if epoch else None

    def _begin(self, once: Position | None) -> tuple[Position, Feed]:
        worker, start = get_worker_info(), self._place(once)
        if self._feed._chain.split:
            trainers.refuse_second_split()
        if not worker or worker.id == 0:
            self._shared[_PASSES] += 1
            is_unstated = self._shared[_EPOCH] < 0 and not self._trainers_position()
            if self._shared[_PASSES] > 1 and is_unstated and self._feed._chain.counts_epochs:
                self._feed._passes.family.warn(
                    "this pass repeats the order of the last one: call `dataset.set_epoch(epoch)` "
                    "before each, or use to_dataloader()"
                )
        return start, start.feed


class _FiniteFeed(TorchFeed):
    def __len__(self) -> int:
        """Of a whole pass, since trainers keep the first that they see."""
        return len(self._stated.feed)
