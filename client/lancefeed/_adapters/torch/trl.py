"""What TRL's trainers do to a `datasets.Dataset` beforehand, done to a Feed's rows as they come."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from lancefeed._adapters.torch.collating import MASKS, Row, labels_of
from lancefeed._calls.calls import Calls
from lancefeed_core.columns.describe import IGNORED_LABEL

_SIDES = ("chosen", "rejected")


def kind_of(trainer: Any) -> str | None:
    """The TRL trainer that this one is built on."""
    names = [kind.__name__ for kind in type(trainer).__mro__ if kind.__module__.startswith("trl.")]
    return names[0] if names else None


def stand_in(feed: Calls, kind: str, arguments: Iterable[Any]) -> Any:
    """TRL wants a `Dataset` when it is made, and goes by the names of its columns."""
    import datasets

    if kind not in ("SFTTrainer", "DPOTrainer"):
        raise ValueError(f"of TRL, only SFTTrainer and DPOTrainer can read a Feed, not {kind}")
    config = next((each for each in arguments if hasattr(each, "output_dir")), None)
    if getattr(config, "precompute_ref_log_probs", False):
        raise ValueError("precompute_ref_log_probs rewrites a dataset: with a Feed, leave it out")
    row: Row = dict.fromkeys(feed._chain.storage_schema.names)
    if getattr(config, "assistant_only_loss", False) and row.keys() & {"labels", MASKS[0]}:
        row["messages"] = [{"role": "user", "content": ""}]
    return datasets.Dataset.from_list([row])


def preparation(trainer: Any, names: list[str]) -> Callable[[Row], Row]:
    """For rows that are not packed."""
    kind, args = kind_of(trainer), trainer.args
    if not kind or trainer._is_vision_dataset or getattr(trainer, "_skip_prepare_dataset", False):
        return dict
    if kind == "DPOTrainer":
        if {"prompt_ids", "chosen_ids", "rejected_ids"} <= {*names}:
            return dict
        _check_has(
            names,
            [f"{side}_{n}" for side in _SIDES for n in ("input_ids", "labels")],
            "--chat chosen --chat rejected",
        )
        return partial(_preference, args)
    if args.packing:
        raise ValueError("TRL cannot pack a Feed: use feed.pack(), and leave packing=True out")
    _check_has(names, ["input_ids"], "--chat COLUMN")
    return partial(_example, args)


def _check_has(names: list[str], needed: list[str], flags: str) -> None:
    if missing := [name for name in needed if name not in names]:
        raise ValueError(
            f"TRL cannot tokenize a Feed, and this one lacks {', '.join(missing)}: import the "
            f"table with {flags} --tokenizer NAME"
        )


def _example(args: Any, row: Row) -> Row:
    masks = MASKS[:1] if args.completion_only_loss is False else MASKS
    labels = labels_of(np.array(row["input_ids"], np.int64), row, masks).tolist()
    is_from_end = args.max_length and args.truncation_mode == "keep_end"
    kept = slice(-args.max_length, None) if is_from_end else slice(args.max_length)
    return row | {"input_ids": row["input_ids"][kept], "labels": labels[kept]}


def _preference(args: Any, row: Row) -> Row:
    """The prompt ends where the assistant's turn begins in which the two sides part."""
    chosen, rejected = (row[f"{side}_input_ids"] for side in _SIDES)
    last = min(len(chosen), len(rejected)) - 1
    size = next((at for at in range(last) if chosen[at] != rejected[at]), last)
    while size and all(row[f"{side}_labels"][size - 1] != IGNORED_LABEL for side in _SIDES):
        size -= 1
    if args.max_length and size >= args.max_length and args.truncation_mode == "keep_start":
        raise ValueError(
            f"a prompt of {size:,} tokens leaves no room for its answers. TRL would drop it: raise "
            f'max_length, or add filter("chosen_input_ids_length <= {args.max_length}")'
        )
    parts = {"prompt_ids": chosen[:size], "chosen_ids": chosen[size:]}
    return row | parts | {"rejected_ids": rejected[size:]}
