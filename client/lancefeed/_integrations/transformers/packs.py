"""Packed rows as the inputs of a `transformers` model that keeps their documents apart."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers

from lancefeed._chain.chain import Chain
from lancefeed._chain.table import Table
from lancefeed._integrations.private import attribute
from lancefeed._integrations.transformers.collating import Row, labels_of
from lancefeed_core.columns.describe import IGNORED_LABEL, MASKS
from lancefeed_core.columns.schemas import is_list, read_storage_schema
from lancefeed_core.messages import quoted
from lancefeed_core.query.pack import Pack

_BORDERS = {"segment_ids", "positions"}
_CHOOSERS = ("labels", *MASKS)  # of the tokens that are trained on
# All that these do is to pad rows and to make labels, and none knows of borders.
_STOCK = {"default_data_collator", "DefaultDataCollator", "DataCollatorWithPadding"}
_STOCK |= {
    "DataCollatorForLanguageModeling",
    "DataCollatorForSeq2Seq",
    "DataCollatorWithFlattening",
}
_PROBE = [[3, 3, 3, 3, 4, 3], [4, 4, 4, 3, 4, 3]]  # two documents each, and the second is the same
_LEAK_SHARE = 0.01


def is_packed(chain: Chain) -> bool:
    """Tells whether the rows are packed and have their borders.

    A program that has left the borders out means to train across them.
    """
    has_pack = any(isinstance(each, Pack) for table in chain.tables for each in table.clauses)
    return has_pack and bool(_BORDERS & {*chain.storage_schema.names})


def is_stock(collator: Any) -> bool:
    name = getattr(collator, "__name__", type(collator).__name__)
    is_theirs = getattr(collator, "__module__", "").startswith(("transformers.", "trl."))
    return is_theirs and name in _STOCK and not getattr(collator, "mlm", False)


class PackCollator:
    def __init__(
        self,
        chain: Chain,
        model: Any,
        theirs: Callable[[list[Row]], Any] | None,
        masks: Sequence[str],
    ) -> None:
        """Prepares to collate packed rows.

        `masks` are the columns that choose the tokens to train on, beside `labels`.
        """
        self._theirs, self._model, self._masks = theirs, model, masks
        self.needs_probe = True  # False once their collator has made the borders itself
        schema = chain.storage_schema
        tokens = {f.name for f in schema if is_list(f.type)} - _BORDERS - {*_CHOOSERS}
        tokens -= {
            name
            for table in chain.tables
            for c in table.clauses
            for name in getattr(c, "carry", ())
        }
        tokens = {"input_ids"} if "input_ids" in tokens else tokens
        if len(tokens) != 1 or not {*schema.names} >= _BORDERS:
            raise ValueError(
                "a packed Feed must keep segment_ids and positions, and have input_ids or one "
                f"other column of tokens. This one has {schema.names}"
            )
        (self._tokens,) = tokens
        for table in chain.tables:
            _check_none_left_out(table, schema.names, ("labels", *masks))

    def __call__(self, rows: list[Row]) -> Row:
        def stacked(name: str) -> np.ndarray:
            return np.array([row[name] for row in rows], np.int64)

        columns = {name: stacked(name) for name in _CHOOSERS if name in rows[0]}
        tokens, positions = stacked(self._tokens), stacked("positions")
        labels = labels_of(tokens, columns, self._masks)
        labels[positions == 0] = IGNORED_LABEL  # Nothing predicts a first token, or padding.
        ours = {"input_ids": tokens, "labels": labels, "position_ids": positions}
        borders = _borders(self._model, positions, stacked("segment_ids"))
        if not self._theirs:
            return {name: torch.from_numpy(each) for name, each in ours.items()} | borders
        given = [row | {n: ours[n][at].tolist() for n in ours} for at, row in enumerate(rows)]
        return self._with_borders(dict(self._theirs(given)), labels, borders)

    def _with_borders(self, inputs: Row, labels: np.ndarray, borders: Row) -> Row:
        mask, tokens = inputs.get("attention_mask"), inputs.get("input_ids")
        if "cu_seq_lens_q" in inputs or (mask is not None and (mask.ndim > 2 or mask.max() > 1)):
            self.needs_probe = False
            return inputs
        if tokens is None or tokens.shape != labels.shape:
            raise ValueError(
                "the data_collator changes the shape of the packed rows, and makes no mask that "
                "keeps their documents apart: make one from segment_ids, or leave the collator out"
            )
        inputs.pop("attention_mask", None)  # beside one, a model ignores position_ids
        if "labels" in inputs:
            inputs["labels"] = inputs["labels"].masked_fill(
                torch.from_numpy(labels < 0), IGNORED_LABEL
            )
        return inputs | borders


def _borders(model: Any, positions: np.ndarray, segment_ids: np.ndarray) -> Row:
    """Returns the inputs that keep packed documents apart.

    FlashAttention heeds `position_ids` only in a batch of one row.
    """
    found: Row = {"position_ids": torch.from_numpy(positions)}
    config = getattr(model, "config", None)
    if not isinstance(config, transformers.PretrainedConfig):
        return found
    if (text_config := config.get_text_config()) is not config:
        # A cache hides the borders, and the Trainer turns it off only in the outer config.
        found["use_cache"] = False
    if "flash" not in (attribute("transformers", text_config, "_attn_implementation") or ""):
        return found
    starts = np.flatnonzero(np.diff(segment_ids, prepend=-1))
    edges = torch.from_numpy(np.append(starts, segment_ids.size).astype(np.int32))
    longest = int(edges.diff().max())
    return found | {
        "cu_seq_lens_q": edges,
        "cu_seq_lens_k": edges,
        "max_length_q": longest,
        "max_length_k": longest,
    }


def with_image_positions(inputs: Row, model: Any) -> Row:
    """Adds the positions that a model with multimodal positions needs.

    Where a token's position has a time, a row and a column, as in Qwen2-VL, the model works them
    out only if it gets no `position_ids`. It takes them after those that mark the borders.
    """
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    rope = next((each.get_rope_index for each in modules if hasattr(each, "get_rope_index")), None)
    if rope is None or "position_ids" not in inputs or inputs["position_ids"].ndim != 2:
        return inputs
    positions = inputs["position_ids"]
    given = {"mm_token_type_ids": torch.zeros_like(positions), **inputs}
    parameters = inspect.signature(rope).parameters
    running = rope(**{name: value for name, value in given.items() if name in parameters})[0]
    document_starts = torch.arange(positions.shape[1]) - positions
    own = running - running[0].gather(1, document_starts)
    return inputs | {"position_ids": torch.cat([positions[None], own])}


def _check_none_left_out(table: Table, kept: list[str], choosers: Sequence[str]) -> None:
    for at, pack in enumerate(table.clauses):
        if not isinstance(pack, Pack) or {*choosers} & {*kept}:
            continue
        before = read_storage_schema(replace(table, clauses=table.clauses[:at]).ask().schema)
        tokens = pack.columns[0]
        prefix = tokens.removesuffix("input_ids") if tokens.endswith("input_ids") else ""
        for field in before:
            if is_list(field.type) and field.name.removeprefix(prefix) in choosers:
                raise ValueError(
                    f"column {quoted(field.name)} says which tokens to train on, and the packed "
                    f"rows lack it: write pack({[pack.columns[0], field.name]}, ...). To train on "
                    "all the tokens, leave it out with select() before pack()"
                )


def check_heeds_borders(
    model: Any, unwrapped: Any, device: torch.device, finish: Callable[[Row], Row]
) -> None:
    """Tries the model once, and raises if one document can see another.

    Most causal models keep documents apart by what they are given, and the rest say nothing.
    """
    places = np.array([np.arange(len(_PROBE[0]))] * 2)
    borders = _borders(unwrapped, places % 3, places // 3 + 1)
    inputs = finish({"input_ids": torch.tensor(_PROBE), **borders})
    was_training = model.training
    model.eval()  # DeepSpeed's gives nothing back.
    with torch.no_grad():
        moved = {k: v.to(device) if torch.is_tensor(v) else v for k, v in inputs.items()}
        logits = model(**moved)["logits"]
    model.train(was_training)
    first, second = (logits[0] - logits[1]).abs().float().chunk(2)
    if second.max() > _LEAK_SHARE * first.max():
        raise ValueError(
            f"{type(unwrapped).__name__} lets a packed document see the one before it: it ignores "
            "position_ids, or use_cache is on. Leave pack() out, or pass a data_collator that "
            "makes the mask it needs from segment_ids"
        )
