"""From a batch of arrays to the rows that a collator takes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed._adapters.torch.tensors import tensors
from lancefeed._chain.chain import Chain
from lancefeed_core.columns.describe import IGNORED_LABEL
from lancefeed_core.columns.ragged import Ragged
from lancefeed_core.columns.schemas import extension_of, is_list, nested_fields

MASKS = ("assistant_masks", "completion_mask")
_TEXT = (pa.string(), pa.large_string())

Row = dict[str, Any]


def object_columns(chain: Chain) -> tuple[str, ...]:
    """Text and records, such as a chat's messages. They may hold nulls, as no array can."""
    form = chain.form
    return tuple(
        column.name
        for column in chain.storage_schema
        for fields in [list(nested_fields(column))]
        if any(pa.types.is_struct(f.type) or f.type in _TEXT for f in fields)
        and not any(extension_of(f)[0] for f in fields)
        and not form.mentions(column.name)
    )


def rows_of(
    batch: dict[str, Any], schema: pa.Schema, as_arrays: bool, count: int | None = None
) -> list[Row]:
    """The first `count`, as `datasets` gives them to a collator: text as `str`, tokens as lists."""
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
