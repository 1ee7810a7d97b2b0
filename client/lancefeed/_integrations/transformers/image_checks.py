"""What must hold for a model to see the images that a Feed's tokens stand for."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lancefeed._chain.chain import Chain
from lancefeed._chain.table import Table
from lancefeed._integrations.transformers.collating import Row
from lancefeed_core.columns.schemas import read_storage_schema
from lancefeed_core.image_tokens import IMAGES, Counting
from lancefeed_core.query.constant import Constant
from lancefeed_core.query.filter import Filter

_KEEP_IMAGES = f'keep the column {IMAGES!r} in select(), and pass carry=["{IMAGES}"] to pack()'


def check_tables(chain: Chain, counting: Counting | None) -> None:
    """Raises if the tables' image tokens do not suit the Trainer's processor.

    `counting` is that of the Trainer's processor, if it has one.
    """
    for table, stored in _with_image_tokens(chain):
        tokens = f"the input_ids of {table.connection.uri}"
        is_made_up = any(isinstance(c, Constant) and c.name == IMAGES for c in table.clauses)
        if is_made_up or IMAGES not in chain.storage_schema.names:
            raise ValueError(f"{tokens} stand for images that the Feed lacks: {_KEEP_IMAGES}")
        if not counting:
            raise ValueError(f"{tokens} stand for images: pass processing_class=processor")
        if stored != counting:
            raise ValueError(
                f"{tokens} were counted by a processor that makes {_told(stored)}, and this one "
                f"makes {_told(counting)}. Use that one, or run `lancefeed add --redo` with this"
            )


def _with_image_tokens(chain: Chain) -> Iterator[tuple[Table, Counting]]:
    for table in chain.tables if "input_ids" in chain.storage_schema.names else ():
        for field in read_storage_schema(replace(table, clauses=()).ask().schema):
            if field.name == "input_ids" and (stored := Counting.stored_in(field)):
                yield table, stored


def _told(counting: Counting) -> str:
    counts = [count for _, _, count in counting.counts]
    return f"{counts} tokens with the id {counting.token_ids[0]} of our test images"


def check_none_is_cut(chain: Chain, token_ids: list[int], max_length: int) -> None:
    """Raises if `max_length` would cut an image out of a row that is not packed."""
    rest = f"array_slice(input_ids, {max_length + 1}, -1)"
    is_cut = Filter(" OR ".join(f"array_has({rest}, {each})" for each in token_ids))
    for source in chain.source_chains:
        rows = 0
        with suppress(ValueError):  # No filter can tell here, so each step is left to.
            rows = source.with_clause(is_cut).tables[0].plan.rows
        if rows:
            raise ValueError(
                f"max_length={max_length} would cut an image in {rows:,} rows: set "
                f'max_length=None, or add filter("array_length(input_ids) <= {max_length}")'
            )


def check_has_images(inputs: Row, model: Any) -> None:
    """Raises if the rows have image tokens and no images.

    A model takes image tokens without their images for text, and says nothing.
    """
    token = getattr(getattr(model, "config", None), "image_token_id", None)
    has_images = any("pixel" in name or "image" in name or "encoder" in name for name in inputs)
    if token is None or has_images or "input_ids" not in inputs:
        return
    if (inputs["input_ids"] == token).any():
        raise ValueError(
            "the rows have image tokens, and the model would get no images. Import them with "
            f"--chat COLUMN --processor NAME, {_KEEP_IMAGES}, and pass processing_class=processor"
        )
