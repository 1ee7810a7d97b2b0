"""`lancefeed.Trainer`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from lancefeed._adapters.numpy import one_pass
from lancefeed._adapters.torch.collating import (
    IGNORED,
    Row,
    check_heeds_borders,
    packed_collator,
    rows_of,
)
from lancefeed._adapters.torch.cursor import Cursor
from lancefeed._adapters.torch.loader import known_to_accelerate
from lancefeed._calls.calls import Calls
from lancefeed._chain.chain import Chain
from lancefeed._state.formats import STATE_FILE
from lancefeed_core.arrays import ceil_div
from lancefeed_core.order.located import VALID
from lancefeed_core.order.split import Split


class _Filled(dict):
    """Inputs that are there only because every process must have some, or as many as the others."""

    real: Row | None = None  # those of the rows that count, if any do
    rows = 0


class _Loader:
    """A process's rows of each global batch, collated."""

    def __init__(self, feed: Calls, trainer: "Trainer", batch_size: int, **batching: Any) -> None:
        chain = feed._chain
        if chain.order.batch or chain.form.supervised:
            raise ValueError(
                "the Trainer makes batches by its own arguments: leave batch(), split() and "
                "as_supervised() out"
            )
        self.dataset, self.batch_size = feed, batch_size
        self.hosts, self._host = trainer._data_parallel
        global_size = batch_size * self.hosts * batching.pop("parts", 1)
        self.batched = feed.batch(global_size, **batching)._chain
        self.stats = feed._passes.stats
        packed = None if trainer._has_collator else packed_collator(chain)
        self.is_packed = packed is not None
        self.collate = packed or trainer._get_collator_with_removed_columns(trainer.data_collator)

    def own_part(self, chain: Chain) -> Chain:
        return chain.with_split(Split(self.hosts, self._host))

    def rows(self, batch: dict[str, Any]) -> list[Row]:
        return rows_of(batch, self.dataset._chain.storage_schema, self.is_packed)

    @cached_property
    def any_row(self) -> Row:
        return self.rows(next(one_pass(self.dataset.batch(1).take(1)._chain, self.stats)))[0]


class _TrainLoader(_Loader):
    """One step of the Feed is one step of the optimizer, however that is divided."""

    def __init__(self, feed: Calls, trainer: "Trainer") -> None:
        args = trainer.args
        self.parts = args.gradient_accumulation_steps
        size, drops = trainer._train_batch_size, args.dataloader_drop_last
        super().__init__(feed, trainer, size, parts=self.parts, drop_remainder=drops)
        self.cursor = Cursor(self.batched, self.stats, trainer._allow_changes)
        self.set_epoch = self.cursor.set_epoch

    def __len__(self) -> int:
        whole = self.cursor.start.chain.whole
        if (steps := whole.order.steps) is None:
            raise TypeError("an endless Feed has no length")
        return steps and (steps - 1) * self.parts + self._parts_in(whole, steps - 1)

    def __iter__(self) -> Iterator[Row]:
        return _Steps(self.cursor.new_pass(self.own_part, self._inputs))

    def _parts_in(self, chain: Chain, step: int) -> int:
        rows = int(chain.order.split_sizes(step, step + 1).sum())
        return ceil_div(rows, self.batch_size * self.hosts)

    def _inputs(self, batch: dict[str, Any]) -> list[Row]:
        rows, position = self.rows(batch), self.cursor.position
        count = self._parts_in(position.chain, position.step)
        return [
            self.collate(rows[start:stop])
            if start < stop
            else _Filled(self.collate([self.any_row]))
            for start, stop in pairwise(len(rows) * part // count for part in range(count + 1))
        ]


class _Steps(Iterator[Row]):
    def __init__(self, steps: Iterator[list[Row]]) -> None:
        self.steps, self._inputs = steps, (inputs for step in steps for inputs in step)

    def __next__(self) -> Row:
        return next(self._inputs)


class _EvalLoader(_Loader):
    def __init__(self, feed: Calls, trainer: "Trainer") -> None:
        if feed._chain.order.steps is None:
            raise ValueError("evaluation would never end on this Feed: add take(rows)")
        super().__init__(feed, trainer, trainer.args.eval_batch_size, pad_remainder=True)

    def __len__(self) -> int:
        return self.batched.order.end

    def __iter__(self) -> Iterator[Row]:
        with known_to_accelerate(self.batched) as ending:
            for step, batch in enumerate(one_pass(self.own_part(self.batched), self.stats), 1):
                count = int(batch.pop(VALID).sum())
                rows, ending.end_of_dataloader = self.rows(batch)[:count], step == len(self)
                if not (ending.end_of_dataloader and ending.remainder):
                    yield self.collate(rows)
                    continue
                copies = (rows[-1:] or [self.any_row]) * (self.batch_size - count)
                filled = _Filled(self.collate(rows + copies))
                filled.real, filled.rows = self.collate(rows) if rows else None, self.batch_size
                yield filled


class Trainer(transformers.Trainer):
    """`transformers.Trainer`, with unbatched Feeds as `train_dataset` and `eval_dataset`.

    Each checkpoint holds the position, so a run resumes without reading what it skips, on any
    number of processes that gives the same global batch. With `allow_changes=True`, that and a mix
    may change, as for `Feed.resume`. To use it with another Trainer, put it first among the bases.
    """

    def __init__(self, *args: Any, allow_changes: bool = False, **kwargs: Any) -> None:
        collator = args[2] if args[2:] else kwargs.get("data_collator")
        self._has_collator, self._allow_changes = collator is not None, allow_changes
        self._feed_loader: _TrainLoader | None = None
        self._must_check_borders, self._loss_weight = False, 1
        self._checkpoint: str | None = None
        super().__init__(*args, **kwargs)

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Calls):
            self._feed_loader = None
            return super().get_train_dataloader()
        loader = self._feed_loader = self._noting(_TrainLoader(self.train_dataset, self))
        if self._state_file:
            loader.cursor.load(json.loads(self._state_file.read_text()))
        return loader

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        found = self.eval_dataset if eval_dataset is None else eval_dataset
        found = self.eval_dataset[found] if isinstance(found, str) else found
        if isinstance(found, Calls):
            return self._noting(_EvalLoader(found, self))
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Calls):
            return self._noting(_EvalLoader(test_dataset, self))
        return super().get_test_dataloader(test_dataset)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if self._feed_loader is None:
            return super().get_resumed_dataloader(dataloader, num_batches)
        return dataloader

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, *args: Any) -> Any:
        if isinstance(epoch_iterator, _Steps):
            inputs = next(epoch_iterator.steps, [])
            epoch_iterator, num_batches = iter(inputs), len(inputs)
        return super().get_batch_samples(epoch_iterator, num_batches, *args)

    def training_step(self, model: Any, inputs: Row, *args: Any, **kwargs: Any) -> Any:
        with _setting(self, "_loss_weight", 0 if isinstance(inputs, _Filled) else 1):
            return super().training_step(model, inputs, *args, **kwargs)

    def compute_loss(self, model: Any, inputs: Row, *args: Any, **kwargs: Any) -> Any:
        if self._must_check_borders and self.get_cp_size() == 1:
            check_heeds_borders(model, self.args.device)
            self._must_check_borders = False
        loss = super().compute_loss(model, inputs, *args, **kwargs)
        return loss if self._loss_weight else loss * 0

    def prediction_step(self, model: Any, inputs: Row, *args: Any, **kwargs: Any) -> Any:
        """The copies in a last batch take no part in its loss, and are dropped after gathering."""
        if not isinstance(inputs, _Filled):
            return super().prediction_step(model, inputs, *args, **kwargs)
        with _setting(self.args, "average_tokens_across_devices", False):
            loss, *outputs = super().prediction_step(
                model, inputs.real or {**inputs}, *args, **kwargs
            )
        return loss, *_mapped(outputs, lambda t: t[torch.arange(inputs.rows).clamp(max=len(t) - 1)])

    def _get_num_items_in_batch(self, batch_samples: list[Row], device: Any) -> Any:
        def counted(inputs: Row) -> Row:
            names = (
                inputs.keys() & {"labels", "shift_labels"} if isinstance(inputs, _Filled) else ()
            )
            return {**inputs, **{name: torch.full_like(inputs[name], IGNORED) for name in names}}

        return super()._get_num_items_in_batch(list(map(counted, batch_samples)), device)

    def _inner_training_loop(self, *args: Any, **kwargs: Any) -> Any:
        with _setting(self, "_checkpoint", kwargs.get("resume_from_checkpoint")):
            return super()._inner_training_loop(*args, **kwargs)

    def _init_training_state(self, max_steps: int, epoch_steps: int, *args: Any) -> tuple[int, int]:
        """The epochs that are done, and the batches that are in the next."""
        epochs, batches = super()._init_training_state(max_steps, epoch_steps, *args)
        if (loader := self._feed_loader) is None or not self._checkpoint:
            return epochs, batches
        position = loader.cursor.position
        if not self._state_file:
            if not self.args.ignore_data_skip:
                raise ValueError(
                    f"the checkpoint has no {STATE_FILE}, so it does not say which rows were "
                    "trained on. To start its epoch again, set ignore_data_skip=True"
                )
            loader.cursor.move_to(position.at_epoch(epochs))
        elif position.steps is not None:
            left = position.steps - position.step
            return (
                (position.epoch, (epoch_steps - left) * loader.parts)
                if left
                else (position.epoch + 1, 0)
            )
        return epochs, batches

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self._feed_loader is not None and self.args.should_save:
            name = f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
            file = Path(self._get_output_dir(trial), name, STATE_FILE)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(self._feed_loader.cursor.position.state()))
        super()._save_checkpoint(model, trial)

    @property
    def _state_file(self) -> Path | None:
        file = Path(self._checkpoint or "", STATE_FILE)
        return (
            file if self._checkpoint and not self.args.ignore_data_skip and file.exists() else None
        )

    @property
    def _data_parallel(self) -> tuple[int, int]:
        """How many processes have batches of their own, and which of them this is."""
        if self.get_sp_size() > 1:
            raise ValueError("a Feed cannot be read under DeepSpeed's sequence parallelism")
        alike = self.get_tp_size() * self.get_cp_size()
        return self.args.world_size // alike, self.args.process_index // alike

    def _noting(self, loader: Any) -> Any:
        self._must_check_borders |= loader.is_packed
        return loader


@contextmanager
def _setting(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _mapped(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_mapped(each, change) for each in value)
    return change(value) if isinstance(value, torch.Tensor) and value.ndim else value
