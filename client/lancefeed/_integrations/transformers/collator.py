"""Chooses how a Feed's rows become a model's inputs, from the Feed and the Trainer."""

from functools import partial
from typing import Any

from lancefeed._chain.chain import Chain
from lancefeed._integrations.private import attribute
from lancefeed._integrations.transformers import image_checks, trl
from lancefeed._integrations.transformers.collating import (
    Row,
    image_columns,
    object_columns,
    opened_images,
    rows_of,
)
from lancefeed._integrations.transformers.images import ImageCollator, padded
from lancefeed._integrations.transformers.packs import (
    PackCollator,
    check_heeds_borders,
    is_packed,
    is_stock,
    with_image_positions,
)
from lancefeed_core.image_tokens import IMAGES, takes_images

_TRL_FOR_IMAGES = "DataCollatorForVisionLanguageModeling"  # It would tokenize the messages again.


class Collator:
    def __init__(self, chain: Chain, trainer: Any) -> None:
        self._schema, self._model, self._device = (
            chain.storage_schema,
            trainer.model,
            trainer.args.device,
        )
        names, given = self._schema.names, trainer.data_collator
        self.objects, self.masks = object_columns(chain), trl.masks_of(trainer, names)
        is_ours = is_stock(given) or (
            type(given).__name__ == _TRL_FOR_IMAGES and "input_ids" in names
        )
        with_removed_columns = attribute(
            "transformers", trainer, "_get_collator_with_removed_columns"
        )
        self._collate = with_removed_columns(given)
        self._opened = [] if is_ours else image_columns(chain)
        self._as_arrays = is_ours and is_packed(chain)
        self.packs: PackCollator | None = None
        self.images: ImageCollator | None = None
        if is_packed(chain):
            _check_can_keep_apart(trainer)
            theirs = None if is_ours else self._collate
            self._collate = self.packs = PackCollator(chain, trainer.model, theirs, self.masks)
        self._prepared = dict if self.packs else trl.preparation(trainer, names)
        if is_ours:
            if takes_images(trainer.processing_class) and IMAGES in image_columns(chain):
                self._take_images(chain, trainer)
            image_checks.check_tables(chain, self.images and self.images.counting)

    def _take_images(self, chain: Chain, trainer: Any) -> None:
        processor, given = trainer.processing_class, trainer.data_collator
        if "input_ids" not in self._schema.names:
            raise ValueError(
                "the Trainer cannot tokenize a Feed, and this one lacks input_ids: import the "
                "table with --chat COLUMN --processor NAME"
            )
        _check_one_device(trainer, "images")
        collate_text = self.packs or partial(
            padded,
            pad_token=processor.tokenizer.pad_token_id or 0,
            multiple=getattr(given, "pad_to_multiple_of", None) or 1,
            masks=self.masks,
        )
        name, has_peers = type(trainer.model).__name__, trainer.args.world_size > 1
        self._collate = self.images = ImageCollator(processor, name, collate_text, has_peers)
        self._as_arrays = True
        if not self.packs and (length := trl.max_length(trainer)):
            image_checks.check_none_is_cut(chain, self.images.counting.token_ids, length)
            self._prepared = partial(trl.example, trainer.args, self.masks)

    def rows(self, batch: dict[str, Any], count: int | None = None) -> list[Row]:
        rows = rows_of(batch, self._schema, self._as_arrays, count)
        return [
            self._prepared(row | {name: opened_images(row[name]) for name in self._opened})
            for row in rows
        ]

    def __call__(self, rows: list[Row]) -> Row:
        inputs = self._collate(rows)
        image_checks.check_has_images(inputs, self._model)
        return with_image_positions(inputs, self._model) if self.packs else inputs

    def check_model(self, wrapped: Any) -> None:
        """Tries whether it keeps packed documents apart. All the processes do so at one step."""

        def finish(inputs: Row) -> Row:
            inputs = self.images.with_token_types(inputs) if self.images else inputs
            return with_image_positions(inputs, self._model)

        if self.packs and self.packs.needs_probe:
            check_heeds_borders(wrapped, self._model, self._device, finish)


def _check_can_keep_apart(trainer: Any) -> None:
    if trainer.get_cp_size() > 1:
        raise ValueError(
            "context parallelism lets each packed document see those before it: leave pack() out. "
            "To train across the borders, leave segment_ids and positions out with select()"
        )
    _check_one_device(trainer, "packed rows")


def _check_one_device(trainer: Any, what: str) -> None:
    if trainer.args.n_gpu > 1:
        raise ValueError(f"start a process for each GPU, as torchrun does, to train on {what}")
