"""`--processor`: a conversation's images, and the text that stands for each."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import running_total
from lancefeed_core.columns.schemas import holds_files, is_list
from lancefeed_core.image_files import upright_size
from lancefeed_core.image_tokens import IMAGE_COLUMNS, IMAGES, Counting, stand_in, tokens_in
from lancefeed_core.messages import quoted

Size = tuple[int, int]  # height, width


def image_column(schema: pa.Schema) -> str | None:
    return next((name for name in IMAGE_COLUMNS if name in schema.names), None)


def with_image_lists(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Puts a list of bytes named `images` in the place of whatever form the images have."""
    name = image_column(batch.schema)
    column = batch[name] if name else pa.nulls(len(batch))
    if is_list(column.type):
        counts, column = column.value_lengths().fill_null(0).to_numpy(), column.flatten()
    else:
        counts, column = column.is_valid().to_numpy(zero_copy_only=False), column.drop_null()
    if not (holds_files(column.type) or pa.types.is_null(column.type)):
        raise ValueError(
            f"column {quoted(str(name))} has {column.type}, and not the images' bytes. If it names "
            f"their files, pass --files 'images=FOLDER/{{{name}}}'"
        )
    files = (
        column.flatten()[column.type.get_field_index("bytes")]
        if pa.types.is_struct(column.type)
        else column
    )
    edges = running_total(counts.astype(np.int64)).astype(np.int32)
    lists = pa.ListArray.from_arrays(edges, files.cast(pa.large_binary()))
    return (batch.drop_columns(name) if name else batch).append_column(IMAGES, lists)


class StandIns:
    """Tells the text for an image from its header. The processor sees one blank image of each
    layout, since processing every image would take as long as an epoch's preparation."""

    def __init__(self, processor: Any, counting: Counting) -> None:
        self.processor = processor
        self._by_size: dict[Size, str] = {}
        self._by_layout: dict[Hashable, str] = {}
        # Some processors' arithmetic overlooks one of their own settings.
        self._can_count = all(
            self._counted((height, width)) == count for height, width, count in counting.counts
        )

    def __call__(self, data: bytes | None) -> str:
        if not (size := data and upright_size(data)):
            raise ValueError("one of its images is missing, or is not an image that can be read")
        layout = self._layout(size)
        if found := self._by_size.get(size) or self._by_layout.get(layout):
            return found
        text = self._by_size[size] = stand_in(self.processor, size)
        if layout and tokens_in(self.processor, text) != layout[0]:
            self._can_count = False
        elif layout and (isinstance(layout[1], tuple) or self._is_one_run(text)):
            self._by_layout[layout] = text
        return text

    def _layout(self, size: Size) -> tuple[int | None, Any] | None:
        """Gives its tokens, and its tiles as a count, or with their rows and columns."""
        if not self._can_count:
            return None
        tiles = getattr(self.processor.image_processor, "get_number_of_image_patches", None)
        return self._counted(size), tiles and tiles(*size, {})

    def _counted(self, size: Size) -> int | None:
        """Asks the processor for the number of an image's tokens.

        This private method only saves time, so a processor need not have it.
        """
        count = getattr(self.processor, "_get_num_multimodal_tokens", None)
        return count(image_sizes=[size]).num_image_tokens[0] if count else None

    def _is_one_run(self, text: str) -> bool:
        """Tells whether an image is one run of image tokens.

        Otherwise it has marks for rows and columns, which a count does not tell.
        """
        tokens = self.processor.tokenizer.convert_ids_to_tokens(self.processor.image_token_ids)
        return len(re.findall(f"(?:{'|'.join(map(re.escape, tokens))})+", text)) == 1
