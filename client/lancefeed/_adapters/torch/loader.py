"""`to_dataloader()`: a DataLoader that keeps its own position and its own split."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data._utils.pin_memory import pin_memory as pinned

from lancefeed._adapters.torch import trainers
from lancefeed._adapters.torch.cursor import Cursor, Leeway, Pass
from lancefeed._adapters.torch.ranks import own_split
from lancefeed._adapters.torch.tensors import tensors
from lancefeed._chain.chain import Chain
from lancefeed._reader.stats import Stats
from lancefeed_core.order.classed import Classed
from lancefeed_core.order.split import Split


class _Batches(IterableDataset):
    """Frameworks rebuild a loader around its dataset, so all the work is done here."""

    def __init__(self, cursor: Cursor, collate_fn: Callable | None, pin_memory: bool) -> None:
        self.cursor, self._collate_fn = cursor, collate_fn
        self._pins = pin_memory and torch.cuda.is_available()
        self.is_prepared = False  # by accelerate

    def __iter__(self) -> Iterator[Any]:
        if torch.utils.data.get_worker_info():
            raise ValueError("to_dataloader() reads ahead by itself: for workers, use to_torch()")
        skipper = trainers.caller("accelerate.data_loader", "SkipDataLoader")
        if skipper is not None and skipper.skip_batches and self.cursor.position.step:
            raise ValueError("the loader has resumed by itself: leave skip_first_batches() out")
        self.cursor.settle(self)
        steps = self.cursor.chain.order.steps
        elements = self.cursor.new_pass(
            self._own_part, self._finished, lambda: trainers.keras_position(self, steps)
        )
        return self._telling_accelerate(elements) if self.is_prepared else elements

    def set_trainers_epoch(self, epoch: int) -> None:
        """Resumed at an epoch's end under `max_steps`, Lightning tells one more than it is in.
        Fabric tells only how often it has iterated, which the cursor knows better."""
        if trainers.caller("fabric.wrappers", "_FabricDataLoader") is not None:
            return
        real = trainers.lightning_epoch()
        self.cursor.set_epoch(epoch if real is None else real)

    def _own_part(self, chain: Chain) -> Chain:
        if not chain.split and (split := own_split(self.is_prepared)):
            chain = chain.with_split(split)
        if chain.split:
            trainers.refuse_second_split()
        return chain

    def _finished(self, arrays: Any) -> Any:
        batch = self._collate_fn(tensors(arrays)) if self._collate_fn else tensors(arrays)
        batch = pinned(batch) if self._pins else batch
        if self.is_prepared:
            device = _accelerate().PartialState().device
            return _accelerate().utils.send_to_device(batch, device, non_blocking=self._pins)
        return batch

    def _telling_accelerate(self, elements: Pass) -> Iterator[Any]:
        with known_to_accelerate(self.cursor.position.chain) as ending:
            for batch in elements:
                reached = self.cursor.position
                ending.end_of_dataloader = reached.step == reached.steps
                yield batch


class _FiniteBatches(_Batches):
    def __len__(self) -> int:
        self.cursor.settle(self)
        return self.cursor.start.chain.whole.order.end


class Ending:
    """What accelerate asks of a loader, to step at its end and to drop padding from metrics."""

    def __init__(self, chain: Chain) -> None:
        batch, level = chain.order.batching
        is_filled = (batch.is_padded or batch.has_copies) and not level.later
        is_filled &= not isinstance(batch, Classed)  # whose short batches are not the last
        self.remainder = (level.inner.length or 0) % batch.rows if is_filled else 0
        self.end_of_dataloader = False


@contextmanager
def known_to_accelerate(chain: Chain) -> Iterator[Ending]:
    state, ending = _accelerate().state.GradientState(), Ending(chain)
    state._add_dataloader(ending)
    try:
        yield ending
    finally:
        state._remove_dataloader(ending)


def _accelerate() -> Any:
    return sys.modules["accelerate"]


def _as_it_is(batch: Any) -> Any:
    return batch


class FeedLoader(DataLoader):
    """This process's part of each global batch.

    `set_epoch` names the epoch of the next pass, and only a loaded state's own epoch starts midway.
    `state_dict` gives the position after the batches so far, which is the same in every process.
    `load_state_dict` goes on from one, which may come from another number of processes.
    """

    use_stateful_dataloader = True  # so that accelerate's checkpoints hold the position

    def __init__(self, dataset: _Batches, **options: Any) -> None:
        super().__init__(dataset, **options)
        self.sampler.set_epoch = dataset.set_trainers_epoch  # where Lightning and Keras look
        # On the object, since Fabric's wrapper copies its attributes and none of its methods.
        self.set_epoch, self.load_state_dict = dataset.cursor.set_epoch, dataset.cursor.load
        self.state_dict = dataset.cursor.state_dict

    @classmethod
    def of(
        cls,
        chain: Chain,
        stats: Stats,
        collate_fn: Callable | None,
        pin_memory: bool,
        leeway: Leeway,
    ) -> "FeedLoader":
        if not chain.order.batch:
            raise ValueError("to_dataloader() splits global batches: call batch(global_size) first")
        kind = _Batches if chain.order.steps is None else _FiniteBatches
        dataset = kind(Cursor(chain, stats, leeway), collate_fn, pin_memory)
        return cls(dataset, batch_size=None, collate_fn=_as_it_is)

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def batch_size(self) -> int | None:
        """The rows come in batches, so it is None; but DeepSpeed's "auto" needs this process's."""
        if (accelerator := trainers.caller("accelerate", "Accelerator")) is None:
            return None
        chain = self.dataset.cursor.chain
        rows = chain.order.batch.rows // (chain.split or own_split(True) or Split()).count
        return rows * accelerator.num_processes if accelerator.split_batches else rows

    @batch_size.setter
    def batch_size(self, _: None) -> None:
        pass

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`accelerator.prepare` asks, and then leaves us to do its part."""
        self.dataset.is_prepared |= trainers.caller("accelerate", "Accelerator") is not None
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass
