"""From a batch of arrays to what a model of `transformers` takes."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from lancefeed._adapters.torch.tensors import tensors
from lancefeed._chain.chain import Chain
from lancefeed_core.columns.ragged import Ragged
from lancefeed_core.columns.schemas import is_list
from lancefeed_core.query.pack import Pack

IGNORED = -100
_BORDERS = {"segment_ids", "positions"}
_PROBE = [[3, 3, 3, 3, 4, 3], [4, 4, 4, 3, 4, 3]]  # two documents each, and the second is the same
_LEAK_SHARE = 0.01

Row = dict[str, Any]


def rows_of(batch: dict[str, Any], schema: pa.Schema, as_arrays: bool) -> list[Row]:
    """As `datasets` gives them to a collator: text as `str`, and tokens as lists."""
    kinds = {field.name: field.type for field in schema}
    columns = {
        name: value if as_arrays else _listed(value, kinds.get(name))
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
    if kind in (pa.string(), pa.large_string()):
        return np.vectorize(bytes.decode, [object])(column).tolist()
    is_plain = (
        column.ndim == 1
        or column.dtype == object
        or (column.ndim == 2 and column.dtype.kind in "iub")
    )
    return column.tolist() if is_plain else list(tensors(column))


def packed_collator(chain: Chain) -> Callable[[list[Row]], Row] | None:
    """None unless the rows are packed."""
    if not any(isinstance(each, Pack) for table in chain.tables for each in table.clauses):
        return None
    names = set(chain.storage_schema.names)
    tokens = names - _BORDERS - {"labels"}
    tokens = {"input_ids"} if "input_ids" in tokens else tokens
    tokens = {name for name in tokens if is_list(chain.storage_schema.field(name).type)}
    if len(tokens) != 1 or not names >= _BORDERS:
        raise ValueError(
            "without a data_collator, a packed Feed must keep segment_ids, positions and one "
            f"column of tokens, and may have labels. This one has {chain.storage_schema.names}"
        )
    (column,) = tokens

    def collate(rows: list[Row]) -> Row:
        def stacked(name: str) -> torch.Tensor:
            return torch.from_numpy(np.stack([row[name] for row in rows], dtype=np.int64))

        positions, labels = stacked("positions"), stacked("labels" if "labels" in names else column)
        labels[positions == 0] = IGNORED  # nothing predicts a document's first token, or padding
        return {"input_ids": stacked(column), "labels": labels, "position_ids": positions}

    return collate


def check_heeds_borders(model: Any, device: torch.device) -> None:
    """Most causal models keep documents apart by `position_ids` alone, and the rest say nothing."""
    positions = torch.tensor([[0, 1, 2] * 2] * 2, device=device)
    was_training = model.training
    with torch.no_grad():
        logits = model.eval()(input_ids=torch.tensor(_PROBE, device=device), position_ids=positions)
    model.train(was_training)
    first, second = (logits["logits"][0] - logits["logits"][1]).abs().float().chunk(2)
    if second.max() > _LEAK_SHARE * first.max():
        raise ValueError(
            "this model lets a packed document see the one before it: it ignores position_ids, or "
            "use_cache is on. Pass a data_collator that makes the mask it needs from segment_ids"
        )
