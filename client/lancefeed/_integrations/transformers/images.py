"""The image inputs of a vision-language model, for rows that are tokenized already."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from lancefeed._integrations.transformers.collating import Row, labels_of, opened_images
from lancefeed_core.columns.describe import IGNORED_LABEL, MASKS
from lancefeed_core.image_files import as_rgb
from lancefeed_core.image_tokens import IMAGES, Counting, blank, processed, tokens_in

_TEXT_INPUTS = ("input_ids", "attention_mask")
_TOKEN_TYPES = ("mm_token_type_ids", "token_type_ids")  # They say which tokens are an image's.


class ImageCollator:
    """Adds to what `collate_text` makes of the rows. The processor gets all their images as one
    sample, since a model fills the image tokens of a whole batch in order."""

    def __init__(
        self,
        processor: Any,
        model_name: str,
        collate_text: Callable[[list[Row]], Row],
        needs_image: bool,
    ) -> None:
        """Prepares to make the model's image inputs.

        With `needs_image`, each batch has one, since processes wait for each other's layers.
        """
        self._processor, self._collate_text, self._needs_image = (
            processor,
            collate_text,
            needs_image,
        )
        self.counting = Counting.of(processor)
        self._smallest = blank(min(self.counting.counts, key=lambda each: each[2])[:2])
        outputs, _ = processed(processor, [self._smallest], return_tensors="pt")
        tokens = outputs["input_ids"]
        self._smallest_tokens = tokens[0].tolist()
        self._type_names = [
            name
            for name, value in outputs.items()
            if name not in _TEXT_INPUTS and getattr(value, "shape", ())[:2] == tokens.shape
        ]
        for name in self._type_names:
            if name not in _TOKEN_TYPES or not torch.equal(outputs[name], self._types_of(tokens)):
                raise ValueError(
                    f"{model_name} needs {name} for each token, which the Trainer cannot make "
                    "from stored tokens: pass a data_collator that calls the processor"
                )

    def __call__(self, rows: list[Row]) -> Row:
        by_row = [self._images_of(row) for row in rows]
        if self._needs_image and not any(by_row):
            rows, by_row[0] = _with_untrained(rows, self._smallest_tokens), [self._smallest]
        inputs, images = self._collate_text(rows), [each for own in by_row for each in own]
        outputs, texts = (
            processed(self._processor, images, return_tensors="pt") if images else ({}, [])
        )
        counts = (tokens_in(self._processor, text) for text in texts)
        for tokens, own in zip(inputs["input_ids"].numpy(), by_row, strict=True):
            stored, made = (
                np.isin(tokens, self.counting.token_ids).sum(),
                sum(next(counts) for _ in own),
            )
            if stored != made:
                raise ValueError(
                    f"a row has {stored:,} image tokens, and the processor makes {made:,} of its "
                    f"{len(own)} images. Train with the processor that `lancefeed import --chat "
                    "COLUMN --processor NAME` had, and let no max_length cut an image"
                )
        is_image = self._types_of(inputs["input_ids"]) > 0
        inputs["labels"] = inputs["labels"].masked_fill(is_image, IGNORED_LABEL)
        theirs = {name: value for name, value in outputs.items() if name not in _TEXT_INPUTS}
        return self.with_token_types(inputs | theirs)

    def with_token_types(self, inputs: Row) -> Row:
        return inputs | dict.fromkeys(self._type_names, self._types_of(inputs["input_ids"]))

    def _types_of(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.isin(tokens, torch.tensor(self.counting.token_ids)).long()

    def _images_of(self, row: Row) -> list[Image.Image]:
        found = opened_images(row.get(IMAGES))
        images = [each for each in (found if isinstance(found, list) else [found]) if each]
        converts = getattr(self._processor.image_processor, "do_convert_rgb", False)
        return images if converts else list(map(as_rgb, images))


def padded(rows: list[Row], pad_token: int, multiple: int, masks: Sequence[str]) -> Row:
    """Collates rows that are not packed."""
    length = -(-max(len(row["input_ids"]) for row in rows) // multiple) * multiple
    fills = {"input_ids": pad_token, "labels": IGNORED_LABEL, "attention_mask": 0}
    inputs = {name: np.full((len(rows), length), fill, np.int64) for name, fill in fills.items()}
    for at, row in enumerate(rows):
        tokens = np.asarray(row["input_ids"])
        inputs["input_ids"][at, : len(tokens)] = tokens
        inputs["labels"][at, : len(tokens)] = labels_of(tokens, row, masks)
        inputs["attention_mask"][at, : len(tokens)] = 1
    return {name: torch.from_numpy(each) for name, each in inputs.items()}


def _with_untrained(rows: list[Row], tokens: list[int]) -> list[Row]:
    """Puts tokens at the end of the first row, where no other token sees them."""
    count, first = len(tokens), rows[0]
    padding = {name: [0] * count for name in ("input_ids", "positions", "segment_ids", *MASKS)}
    padding["labels"] = [IGNORED_LABEL] * count
    document = padding | {"input_ids": tokens}
    if is_packed := "segment_ids" in first:
        document |= {
            "positions": [*range(count)],
            "segment_ids": [max(first["segment_ids"]) + 1] * count,
        }

    def extended(row: Row, more: Row) -> Row:
        row = {"labels": row["input_ids"]} | row
        return row | {name: np.append(row[name], more[name]) for name in row.keys() & more.keys()}

    others = [extended(row, padding) for row in rows[1:]] if is_packed else rows[1:]
    return [extended(first, document), *others]
