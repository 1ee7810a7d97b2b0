"""From a batch of arrays to the rows that a collator takes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed._adapters.torch.tensors import tensors
from lancefeed._chain.chain import Chain
from lancefeed_core.columns.classes import image_features
from lancefeed_core.columns.describe import IGNORED_LABEL
from lancefeed_core.columns.ragged import Ragged
from lancefeed_core.columns.schemas import extension_of, holds_files, is_list, nested_fields
from lancefeed_core.image_files import upright
from lancefeed_core.image_tokens import IMAGE_COLUMNS

_TEXT = (pa.string(), pa.large_string())

Row = dict[str, Any]


def object_columns(chain: Chain) -> tuple[str, ...]:
    """Lists the columns that a collator gets as Python objects: text, images and records such as
    messages.

    They may hold nulls, as no array can.
    """
    form, images = chain.form, image_columns(chain)
    return tuple(
        column.name
        for column in chain.storage_schema
        for fields in [list(nested_fields(column))]
        if (
            column.name in images
            or any(pa.types.is_struct(f.type) or f.type in _TEXT for f in fields)
        )
        and not any(extension_of(f)[0] for f in fields)
        and not form.mentions(column.name)
    )


def image_columns(chain: Chain) -> list[str]:
    """Finds the encoded ones, by their names or by what Hugging Face has noted in the schema."""
    named = {*IMAGE_COLUMNS, *image_features(chain.storage_schema)}
    fields = (each for each in chain.storage_schema if holds_files(each.type))
    return [
        each.name for each in fields if each.name in named and not chain.form.mentions(each.name)
    ]


def opened_images(value: Any) -> Any:
    """Gives a file, or a list of them, as `datasets` does: as PIL images that stand upright."""
    if isinstance(value, list):
        return list(map(opened_images, value))
    if isinstance(value, dict) and not value["bytes"]:
        raise ValueError(f"an image is stored as a path, {value.get('path')!r}: store its bytes")
    try:
        return value and upright(value["bytes"] if isinstance(value, dict) else value)
    except (OSError, SyntaxError) as error:
        raise ValueError(f"an image cannot be decoded: {error}") from None


def rows_of(
    batch: dict[str, Any], schema: pa.Schema, as_arrays: bool, count: int | None = None
) -> list[Row]:
    """Returns the first `count` rows as `datasets` gives them to a collator: text as `str`, tokens
    as lists."""
    kinds = {field.name: field.type for field in schema}
    columns = {
        name: (value if as_arrays or isinstance(value, list) else _listed(value, kinds.get(name)))[
            :count
        ]
        for name, value in batch.items()
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _listed(column: Any, kind: pa.DataType | None) -> list:
    while kind is not None and (is_list(kind) or pa.types.is_dictionary(kind)):
        kind = kind.value_type
    if isinstance(column, dict):
        return rows_of(
            column, pa.schema(kind.fields if isinstance(kind, pa.StructType) else []), False
        )
    if isinstance(column, Ragged):
        items, edges = _listed(column.values, kind), column.row_splits.tolist()
        return [items[start:stop] for start, stop in pairwise(edges)]
    if kind in _TEXT:
        return np.vectorize(bytes.decode, [object])(column).tolist()
    is_plain = (
        column.ndim == 1
        or column.dtype == object
        or (column.ndim == 2 and column.dtype.kind in "iub")
    )
    return column.tolist() if is_plain else list(tensors(column))


def labels_of(tokens: np.ndarray, columns: Row, masks: Sequence[str]) -> np.ndarray:
    """Gives the column `labels`, or else the tokens; but only where each of these masks is set."""
    labels = np.array(columns.get("labels", tokens), np.int64)
    for name in columns.keys() & {*masks}:
        labels[np.asarray(columns[name]) == 0] = IGNORED_LABEL
    return labels
