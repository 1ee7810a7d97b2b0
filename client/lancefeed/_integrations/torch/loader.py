"""`to_dataloader()`: a DataLoader that keeps its own position and its own split."""

from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils.data import DataLoader, get_worker_info

from lancefeed._adapters.closing import Closable
from lancefeed._adapters.torch.iterator import Begun, TorchIterator
from lancefeed._adapters.torch.tensors import tensors
from lancefeed._adapters.torch.tracker import Leeway, Reader
from lancefeed._integrations import accelerate, lightning
from lancefeed._integrations.private import named, running
from lancefeed._integrations.torch.ranks import own_split
from lancefeed._integrations.torch.tracked import Tracked, refuse_second_split, with_split
from lancefeed._position.formats import state_with_fixed_keys
from lancefeed._position.run import Run
from lancefeed_core.order.split import Split


class _Batches(Tracked):
    """Frameworks rebuild a loader around its dataset, so all the work is done here."""

    def __init__(self, run: Run, leeway: Leeway, collate_fn: Callable | None, pins: bool) -> None:
        super().__init__(run, leeway)
        self._collate_fn, self._pins = collate_fn, pins and torch.cuda.is_available()
        self.is_prepared = False  # by accelerate

    def __iter__(self) -> Iterator[Any]:
        """Iterates for a `DataLoader` of the user's own.

        Only a loader that is not ours comes this way, and it may shard or skip.
        """
        if get_worker_info():
            raise ValueError("to_dataloader() reads ahead by itself: for workers, use to_torch()")
        skipper = running("accelerate.data_loader:SkipDataLoader")
        if skipper is not None and skipper.skip_batches and self._tracker.cursor.step:
            raise ValueError("the loader has resumed by itself: leave skip_first_batches() out")
        return self.batches(lambda run: refuse_second_split(self.own_part(run)))

    def batches(self, own_part: Callable[[Run], Run]) -> Iterator[Any]:
        self._settle()
        self._tracker.expect_pass()
        elements = TorchIterator(partial(self._begin, own_part), self._finished)
        return _Generated(self._as_accelerate_would(elements)) if self.is_prepared else elements

    def own_part(self, run: Run) -> Run:
        split = None if run.start.chain.split else own_split(self.is_prepared)
        return with_split(run, split) if split else run

    @property
    def own_rows(self) -> int:
        """Counts this process's rows in a batch."""
        chain = self._tracker.run.start.chain
        split = chain.split or own_split(self.is_prepared) or Split()
        return chain.order.batching[0].rows // split.count

    def set_epoch(self, epoch: int) -> None:
        self._tracker.set_epoch(epoch)

    def set_trainers_epoch(self, epoch: int) -> None:
        """Sets the epoch that a trainer has told.

        Resumed at an epoch's end under `max_steps`, Lightning tells one more than it is in.
        """
        if not lightning.is_fabric_counting():
            real = lightning.training_epoch()
            self._tracker.set_epoch(epoch if real is None else real)

    def save(self) -> dict[str, Any]:
        return state_with_fixed_keys(self._tracker.cursor)

    def load(self, state: Mapping[str, Any]) -> None:
        self._agree()
        self._tracker.load(state)

    def _begin(self, own_part: Callable[[Run], Run]) -> Begun:
        held_back = lightning.prefetched_batches() if self._tracker.start.steps is None else None
        return self._tracker.begin(Reader(own_part, self._keras_mark(), held_back))

    def _finished(self, arrays: Any) -> Any:
        batch = self._collate_fn(tensors(arrays)) if self._collate_fn else tensors(arrays)
        if self._pins:
            batch = named("torch.utils.data._utils.pin_memory:pin_memory")(batch)
        return accelerate.on_device(batch, self._pins) if self.is_prepared else batch

    def _as_accelerate_would(self, elements: TorchIterator) -> Generator[Any, None, None]:
        remainder = accelerate.remainder_of(self._tracker.start.chain)
        with elements, accelerate.as_active_loader(remainder) as ending:
            for batch in elements:
                reached = self._tracker.cursor
                ending.end_of_dataloader = reached.step == reached.steps
                yield batch
                accelerate.end_xla_step()


class _FiniteBatches(_Batches):
    def __len__(self) -> int:
        return self._length()


class _Generated(Closable, Iterator[Any]):
    def __init__(self, elements: Generator[Any, None, None]) -> None:
        self._elements = elements

    def __next__(self) -> Any:
        self._check_open()
        return next(self._elements)

    def _release(self) -> None:
        self._elements.close()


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
        self.set_epoch = dataset.set_epoch
        self.state_dict, self.load_state_dict = dataset.save, dataset.load

    @classmethod
    def of(
        cls, run: Run, collate_fn: Callable | None, pin_memory: bool, leeway: Leeway
    ) -> "FeedLoader":
        if not run.start.chain.order.batch:
            raise ValueError("to_dataloader() splits global batches: call batch(global_size) first")
        kind = _Batches if run.start.steps is None else _FiniteBatches
        return cls(kind(run, leeway, collate_fn, pin_memory), batch_size=None, collate_fn=_as_it_is)

    def __iter__(self) -> Any:
        return self.dataset.batches(self.dataset.own_part)

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def batch_size(self) -> int | None:
        """Returns None, since the rows come in batches, unless DeepSpeed's "auto" asks for this
        process's size."""
        if (accelerator := accelerate.preparing()) is None:
            return None
        return self.dataset.own_rows * (
            accelerator.num_processes if accelerator.split_batches else 1
        )

    @batch_size.setter
    def batch_size(self, _: None) -> None:
        pass

    @property
    def batch_sampler(self) -> Any:
        """Returns None, except to Lightning's `DeepSpeedStrategy`, which reads the batch size from
        it."""
        is_needed = lightning.is_deepspeed_starting()
        return SimpleNamespace(batch_size=self.dataset.own_rows) if is_needed else None

    @batch_sampler.setter
    def batch_sampler(self, _: None) -> None:
        pass

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Tells accelerate not to wrap this loader.

        `accelerator.prepare` first asks, and then leaves us to do its part.
        """
        self.dataset.is_prepared |= accelerate.preparing() is not None
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass
