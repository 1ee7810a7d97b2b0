"""`lancefeed.Trainer`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
import transformers
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from lancefeed._adapters.page.page import Page, page_of
from lancefeed._adapters.page.tokens import TokenView, decoder_of
from lancefeed._adapters.torch.marks import Mark
from lancefeed._adapters.torch.tracker import Leeway
from lancefeed._arguments import at_least
from lancefeed._chain.table import FORMAT
from lancefeed._integrations.private import attribute
from lancefeed._integrations.transformers import trl
from lancefeed._integrations.transformers.collating import Row
from lancefeed._integrations.transformers.collator import Collator
from lancefeed._integrations.transformers.loaders import (
    EvalLoader,
    Filled,
    LabelledLoader,
    Steps,
    TrainLoader,
)
from lancefeed._integrations.transformers.logged import Landmark, cursor_at
from lancefeed._integrations.transformers.packs import is_packed
from lancefeed._position.chained import Chained
from lancefeed._position.cursor import Cursor
from lancefeed._position.formats import STATE_FILE, opened, state_dict
from lancefeed._position.origins import origins_at
from lancefeed_core.columns.describe import IGNORED_LABEL

# The private methods that are overridden here. If one were renamed, ours would just not be called.
_OVERRIDDEN = (
    "_get_num_items_in_batch",
    "_init_training_state",
    "_save_checkpoint",
    "_issue_warnings_after_load",
    "_load_best_model",
)


class Trainer(transformers.Trainer):
    """Trains as `transformers.Trainer` does, with Feeds as `train_dataset` and `eval_dataset`.

    Each checkpoint holds the position, so a run resumes without reading what it skips. The number
    of processes may change, if the global batch stays the same. To combine it with another Trainer,
    put it first among the bases.

    Args:
        *args: Those of `transformers.Trainer`.
        allow_changes: Lets a resumed run have another global batch or mix, as for `Feed.resume`.
        follow: Lets a resumed run go on with the table as it is now, as for `Feed.resume`.
        **kwargs: The keyword arguments of `transformers.Trainer`.

    Example:
        >>> from transformers import LlamaConfig, LlamaForCausalLM, TrainingArguments
        >>> config = LlamaConfig(vocab_size=16, hidden_size=128, num_hidden_layers=1)
        >>> model = LlamaForCausalLM(config)
        >>> args = TrainingArguments("run", num_train_epochs=1, disable_tqdm=True)
        >>> packs = lancefeed.Feed("sample/reviews").pack("tokens", 8, eos=15)
        >>> trainer = lancefeed.Trainer(model, args, train_dataset=packs)
        >>> result = trainer.train()
        {'train_runtime': ...}
        >>> sorted(set(trainer.origins(1)["_rowid"].to_pylist()))
        [0, 1, 2, 3, 4, 5]
        >>> trainer.show(1).save("first_step.html")
    """

    gather_function: Callable[..., Any]

    def __init__(
        self, *args: Any, allow_changes: bool = False, follow: bool = False, **kwargs: Any
    ) -> None:
        self._leeway, self._loss_weight = Leeway(allow_changes, follow), 1.0
        self._feed_loader: TrainLoader | None = None
        self._unprobed: Collator | None = None
        self._landmarks: list[Landmark] = []
        self._checkpoint: str | None = None
        # Sums and counts, while packs are evaluated.
        self._token_losses: list[torch.Tensor] | None = None
        self._feeds: dict[int, Chained] = {}  # by the ids of what stands for them while TRL starts
        kind, given = trl.kind_of(self), [*args, *kwargs.values()]
        for name in _OVERRIDDEN:
            attribute("transformers", super(), name)

        def stood_in(feed: Any) -> Any:
            if not (kind and isinstance(feed, Chained)):
                return feed
            attribute("trl", super(Trainer, self), "_prepare_dataset")
            self._feeds[id(dataset := trl.stand_in(feed, kind, given))] = feed
            return dataset

        options = {k: _each(v, stood_in) if k.endswith("dataset") else v for k, v in kwargs.items()}
        super().__init__(*[_each(each, stood_in) for each in args], **options)
        for name in ("train_dataset", "eval_dataset"):
            setattr(self, name, _each(getattr(self, name), lambda d: self._feeds.get(id(d), d)))
        self._feeds = {}

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """Passes Feeds over when TRL prepares its datasets."""
        if isinstance(dataset, Chained) or id(dataset) in self._feeds:
            return dataset
        return super()._prepare_dataset(dataset, *args, **kwargs)

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        folder = resume_from_checkpoint
        folder = get_last_checkpoint(self.args.output_dir) if folder is True else folder
        self._landmarks = []
        with _setting(self, "_checkpoint", folder or None):
            return super().train(resume_from_checkpoint, *args, **kwargs)

    def origins(self, step: int) -> pa.Table:
        """Lists the stored rows that all the processes trained on in one step.

        Args:
            step: A `global_step` from the log. `help(lancefeed.Trainer)` has an example.
        """
        cursor = self._cursor_at(step)
        return origins_at(replace(cursor, step=0), cursor.pass_number, cursor.step)

    def show(self, step: int = 1) -> Page:
        """Shows what all the processes fed the model in one step, as `Feed.show` does.

        Args:
            step: A `global_step` from the log. `help(lancefeed.Trainer)` has an example.
        """
        cursor = self._cursor_at(step)
        tokens = TokenView(
            decoder_of(self.processing_class),
            masks=trl.masks_of(self, cursor.chain.storage_schema.names),
            kept=slice(None) if is_packed(cursor.chain) else trl.kept_tokens(self),
            skips_first=True,
        )
        return page_of(replace(cursor, step=0), cursor.step, f"Step {step:,}", tokens)

    def _cursor_at(self, step: int) -> Cursor:
        if not isinstance(self.train_dataset, Chained):
            raise ValueError("origins() and show() need a Feed as the train_dataset")
        return cursor_at(self._landmarks or [self._saved_landmark()], at_least(1, "the step", step))

    def _saved_landmark(self) -> Landmark:
        """Returns the step and the position of the last checkpoint.

        Before any training, the last checkpoint tells the table's version and the position.
        """
        folder = self.args.output_dir
        last = get_last_checkpoint(folder) if Path(folder).is_dir() else None
        with _setting(self, "_checkpoint", last):
            tracker = self._loader_of_feed().tracker
            if not (last and self._state_file):
                tracker.set_epoch(0)
                return Landmark(0, tracker.cursor)
        return Landmark(int(last.rpartition("-")[2]), tracker.cursor)

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Chained):
            self._feed_loader = None
            return super().get_train_dataloader()
        self._feed_loader = self._noting(self._loader_of_feed())
        return self._feed_loader

    def _loader_of_feed(self) -> TrainLoader:
        saved = json.loads(self._state_file.read_text()) if self._state_file else None
        meaning = min(source.meaning for source in opened(saved).sources) if saved else FORMAT
        loader = TrainLoader(self.train_dataset, self, self._leeway, meaning)
        if saved:
            loader.tracker.load(saved)
        return loader

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        found = self.eval_dataset if eval_dataset is None else eval_dataset
        found = self.eval_dataset[found] if isinstance(found, str) else found
        if isinstance(found, Chained):
            kind = LabelledLoader if trl.drops_rows(self, found) else EvalLoader
            return self._noting(kind(found, self))
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Chained):
            return self._noting(EvalLoader(test_dataset, self))
        return super().get_test_dataloader(test_dataset)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if self._feed_loader is None:
            return super().get_resumed_dataloader(dataloader, num_batches)
        return dataloader

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, *args: Any) -> Any:
        if isinstance(epoch_iterator, Steps):
            inputs = epoch_iterator.next_step()
            if inputs and epoch_iterator.count == 1 and self._feed_loader is not None:
                cursor = self._feed_loader.tracker.cursor.after(-1)
                is_restarted = self._checkpoint and not self._state_file
                self._landmarks.append(Landmark(self.state.global_step, cursor, not is_restarted))
            epoch_iterator, num_batches = iter(inputs), len(inputs)
        samples, labels = super().get_batch_samples(epoch_iterator, num_batches, *args)
        if samples and labels == 0 and getattr(self._feed_loader, "needs_labels", False):
            raise ValueError(
                "max_length leaves this step without any label. TRL would drop such rows, and no "
                "filter can here: raise max_length, or store `labels` and leave take() out"
            )
        return samples, labels

    def training_step(self, model: Any, inputs: Row, num_items_in_batch: Any = None) -> Any:
        """Runs one training step, and weighs its loss by its real rows.

        A loss that is divided by the step's count of tokens needs no weight.
        """
        weight = getattr(inputs, "weight", 1.0)
        with _setting(self, "_loss_weight", weight if num_items_in_batch is None else bool(weight)):
            return super().training_step(model, inputs, num_items_in_batch)

    def compute_loss(self, model: Any, inputs: Row, *args: Any, **kwargs: Any) -> Any:
        if self._unprobed:
            self._unprobed.check_model(model)
        self._unprobed = None
        loss = super().compute_loss(model, inputs, *args, **kwargs)
        return loss if self._loss_weight == 1 else loss * self._loss_weight

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """Packs hold unequal numbers of tokens, so their loss is the mean over all tokens."""
        if isinstance(dataloader, EvalLoader) and self.gather_function == self.accelerator.gather:
            # Seq2SeqTrainer asks for every gathered row, and would get the last batch's copies too.
            self.gather_function = self.accelerator.gather_for_metrics
        sums: list[torch.Tensor] = []
        has_packs = isinstance(dataloader, EvalLoader) and dataloader.collate.packs
        with _setting(self, "_token_losses", sums if has_packs else None):
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        if sums:
            loss, tokens = self.accelerator.reduce(torch.stack(sums).sum(0), "sum").tolist()
            name = f"{kwargs.get('metric_key_prefix', 'eval')}_loss"
            output.metrics[name] = loss / tokens if tokens else float("nan")
        return output

    def prediction_step(self, model: Any, inputs: Row, *args: Any, **kwargs: Any) -> Any:
        """Runs one evaluation step.

        The copies in a last batch take no part in its loss, and are dropped after gathering.
        """
        if not (isinstance(inputs, Filled) or self._token_losses is not None):
            return super().prediction_step(model, inputs, *args, **kwargs)
        real = inputs.real if isinstance(inputs, Filled) else inputs
        with _setting(self.args, "average_tokens_across_devices", False):
            loss, *outputs = super().prediction_step(model, {**(real or inputs)}, *args, **kwargs)
        if self._token_losses is not None and loss is not None and "labels" in inputs:
            tokens = int((real["labels"][:, 1:] != IGNORED_LABEL).sum()) if real else 0
            total = loss.item() * tokens if tokens else 0.0
            self._token_losses.append(torch.tensor([total, tokens], device=loss.device))
        if not isinstance(inputs, Filled):
            return loss, *outputs
        return loss, *_mapped(outputs, lambda t: t[torch.arange(inputs.rows).clamp(max=len(t) - 1)])

    def _get_num_items_in_batch(self, batch_samples: list[Row], device: Any) -> Any:
        def counted(inputs: Row) -> Row:
            names = inputs.keys() & {"labels", "shift_labels"} if isinstance(inputs, Filled) else ()
            return {
                **inputs,
                **{name: torch.full_like(inputs[name], IGNORED_LABEL) for name in names},
            }

        if self._token_losses is not None:
            return None  # so that each process gives the plain mean of its own tokens
        return super()._get_num_items_in_batch(list(map(counted, batch_samples)), device)

    def _init_training_state(self, max_steps: int, epoch_steps: int, *args: Any) -> tuple[int, int]:
        """Returns the epochs that are done, and the batches that are in the next."""
        epochs, batches = super()._init_training_state(max_steps, epoch_steps, *args)
        if (loader := self._feed_loader) is None or not self._checkpoint:
            return epochs, batches
        position = loader.tracker.cursor
        if not self._state_file:
            if not self.args.ignore_data_skip:
                raise ValueError(
                    f"the checkpoint has no {STATE_FILE}, so it does not say which rows were "
                    "trained on. To start its epoch again, set ignore_data_skip=True"
                )
            if epochs != position.epoch:
                loader.tracker.restart(Mark(epochs))
        elif position.steps is not None:
            left = position.steps - position.step
            return (
                (position.epoch, max(0, epoch_steps - left) * loader.parts)
                if left
                else (position.epoch + 1, 0)
            )
        return epochs, batches

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self._feed_loader is not None and self.args.should_save:
            name = f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
            file = Path(attribute("transformers", self, "_get_output_dir")(trial), name, STATE_FILE)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(state_dict(self._feed_loader.tracker.cursor)))
        super()._save_checkpoint(model, trial)

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """Loads the weights that the stock Trainer has passed over.

        Some models, such as Qwen2-VL and LLaVA, save their weights under other names. The stock
        Trainer would only warn, and go on with the weights that the run began with.
        """
        is_renamed = load_result.missing_keys and load_result.unexpected_keys
        if is_renamed and self._checkpoint and isinstance(self.model, transformers.PreTrainedModel):
            self.model.load_state_dict(
                type(self.model).from_pretrained(self._checkpoint).state_dict()
            )
        else:
            super()._issue_warnings_after_load(load_result)

    def _load_best_model(self) -> None:
        with _setting(self, "_checkpoint", self.state.best_model_checkpoint):
            super()._load_best_model()

    @property
    def _state_file(self) -> Path | None:
        file = Path(self._checkpoint or "", STATE_FILE)
        return (
            file if self._checkpoint and not self.args.ignore_data_skip and file.exists() else None
        )

    def _noting(self, loader: Any) -> Any:
        self._unprobed = loader.collate if loader.collate.packs else self._unprobed
        return loader


@contextmanager
def _setting(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _each(datasets: Any, change: Callable[[Any], Any]) -> Any:
    if type(datasets) is dict:
        return {name: change(each) for name, each in datasets.items()}
    return change(datasets)


def _mapped(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_mapped(each, change) for each in value)
    return change(value) if isinstance(value, torch.Tensor) and value.ndim else value
