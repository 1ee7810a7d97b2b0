"""The tokens that a Hugging Face processor puts in an image's place. It needs Pillow."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from PIL import Image

IMAGES = "images"  # the column
IMAGE_COLUMNS = (IMAGES, "image")  # as datasets name it
_COUNTING_KEY = b"lancefeed:image_tokens"  # Users' tables hold it.
# Heights and widths: small, wide, tall and large, so that most settings change some count.
_TRIED_SIZES = ((40, 40), (97, 601), (731, 353), (1300, 1500))


class Counting(NamedTuple):
    """How a processor counts. A table keeps it, so that a trainer can tell another processor."""

    token_ids: list[int]
    counts: list[list[int]]  # the height and the width of some images, and the tokens of each

    @classmethod
    def of(cls, processor: Any) -> "Counting":
        counts = [[*size, tokens_in(processor, stand_in(processor, size))] for size in _TRIED_SIZES]
        return cls(list(processor.image_token_ids), counts)

    @classmethod
    def stored_in(cls, field: pa.Field) -> "Counting | None":
        text = (field.metadata or {}).get(_COUNTING_KEY)
        return cls(**json.loads(text)) if text else None

    def marked(self, field: pa.Field) -> pa.Field:
        return field.with_metadata({_COUNTING_KEY: json.dumps(self._asdict())})


def takes_images(processor: Any) -> bool:
    return hasattr(processor, "image_processor") and bool(getattr(processor, "image_token", None))


def blank(size: Sequence[int]) -> Image.Image:
    """Makes a blank image. It is white, since some models take an image of zeros for padding."""
    return Image.new("RGB", (size[1], size[0]), "white")


def processed(processor: Any, images: list[Image.Image], **options: Any) -> tuple[Any, list[str]]:
    """Gives the processor's outputs for these images alone, and the text that stands for each."""
    outputs = processor(
        text=[processor.image_token * len(images)],
        images=[images],
        add_special_tokens=False,
        return_text_replacement_offsets=True,
        **options,
    )
    if "text_replacement_offsets" not in outputs:
        raise ValueError(f"{type(processor).__name__} does not tell which tokens are an image's")
    return outputs, [each["replacement"] for each in outputs.pop("text_replacement_offsets")[0]]


def stand_in(processor: Any, size: Sequence[int]) -> str:
    """Gives the text that stands for an image of that height and width."""
    return processed(processor, [blank(size)])[1][0]


def tokens_in(processor: Any, text: str) -> int:
    """Counts those that the model fills with a part of an image."""
    return sum(
        map(text.count, processor.tokenizer.convert_ids_to_tokens(processor.image_token_ids))
    )
