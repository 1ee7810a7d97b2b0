"""A Feed as a PyTorch dataset."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from lancefeed._arguments import at_least
from lancefeed._feed import Feed
from lancefeed_core.columns.ragged import Ragged

# Places in the tensor that a DataLoader's workers share with the dataset that they copied.
_EPOCH, _LOADS, _PASSES, _IS_READ_BY_WORKERS = range(4)


class TorchFeed(IterableDataset):
    """Give it to `DataLoader(dataset, batch_size=None)`. The order is the Feed's own, with any
    number of workers. As with `DistributedSampler`, call `set_epoch` before each pass."""

    def __init__(self, feed: Feed) -> None:
        self._whole = self._feed = feed
        self._shared = torch.tensor([-1, 0, 0, 0]).share_memory_()
        self._loads = 0
        self._next_step = 0
        self._is_resumed_in_worker = False

    def __len__(self) -> int:
        return len(self._current)

    def __iter__(self) -> Iterator[Any]:
        if self._loads != self._shared[_LOADS]:
            raise RuntimeError("call load_state_dict() before the persistent workers start")
        feed, worker = self._current, get_worker_info()
        self._shared[_IS_READ_BY_WORKERS] = worker is not None
        if not worker or worker.id == 0:
            self._count_pass()
        # A DataLoader takes one element from each worker in turn.
        stride = worker.num_workers if worker else 1
        self._next_step = worker.id if worker and not self._is_resumed_in_worker else 0
        return self._elements(iter(feed.skip(self._next_step).shard(stride, 0)), stride)

    def set_epoch(self, epoch: int) -> None:
        """The epoch of the passes from now on. Only a loaded state's own epoch starts midway."""
        self._shared[_EPOCH] = at_least(0, "the epoch", epoch)
        self._shared[_PASSES] = self._shared[_IS_READ_BY_WORKERS] = self._next_step = 0

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """The position, as `Feed.state` gives it.

        Args:
            steps: The batches taken in this pass. It is needed under a plain `DataLoader` with
                workers, which does not tell its dataset.
        """
        feed = self._current
        if steps is not None:
            return feed.state(steps)
        if self._shared[_IS_READ_BY_WORKERS] and not get_worker_info():
            raise ValueError(
                "a DataLoader's workers read ahead of the training loop: call state_dict(steps) "
                "with the batches taken in this pass, or use torchdata's StatefulDataLoader"
            )
        return feed.state(min(self._next_step, feed._chain.order.end))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a state, which may come from another number of hosts."""
        self._feed, self._next_step = self._whole.resume(state), 0
        if get_worker_info():  # a StatefulDataLoader gives each worker its own state
            self._is_resumed_in_worker = True
            return
        if state.get("epoch") is not None:
            self.set_epoch(state["epoch"])
        self._loads += 1
        self._shared[_LOADS] = self._loads

    @property
    def _current(self) -> Feed:
        epoch = int(self._shared[_EPOCH])
        if epoch < 0 or self._is_resumed_in_worker:
            epoch = self._feed._chain.epoch or 0
        return self._feed.epoch(epoch)

    def _count_pass(self) -> None:
        self._shared[_PASSES] += 1
        is_unstated = self._shared[_EPOCH] < 0 and self._feed._chain.counts_epochs
        if self._shared[_PASSES] > 1 and is_unstated:
            self._feed._passes.family.warn(
                "this pass repeats the order of the last one: call `dataset.set_epoch(epoch)` "
                "before each"
            )

    def _elements(self, arrays: Iterator[Any], stride: int) -> Iterator[Any]:
        for element in arrays:
            self._next_step += stride
            yield _tensors(element)
        if self._is_resumed_in_worker:
            self._is_resumed_in_worker, self._feed = False, self._whole
            self._next_step = self._current._chain.order.end


def _tensors(value: Any) -> Any:
    """Strings stay object arrays of bytes, which PyTorch has no tensor for."""
    if isinstance(value, dict):
        return {key: _tensors(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_tensors, value))
    if isinstance(value, Ragged):
        return Ragged(_tensors(value.values), _tensors(value.row_splits))
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "OSU":
        return value
    if value.dtype.name == "bfloat16":
        return torch.from_numpy(np.asarray(value).view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.asarray(value))
