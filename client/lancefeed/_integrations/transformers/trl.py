"""What TRL's trainers do to a `datasets.Dataset` beforehand, done to a Feed's rows as they come."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lancefeed._chain.chain import Chain
from lancefeed._integrations.private import attribute
from lancefeed._integrations.transformers.collating import Row, labels_of
from lancefeed._integrations.transformers.packs import is_packed
from lancefeed._position.chained import Chained
from lancefeed_core.columns.describe import IGNORED_LABEL, MASKS
from lancefeed_core.columns.schemas import read_storage_schema
from lancefeed_core.query.filter import Filter
from lancefeed_core.query.pack import Pack

_SIDES = ("chosen", "rejected")


def kind_of(trainer: Any) -> str | None:
    """Returns the TRL trainer that this one is built on."""
    names = [kind.__name__ for kind in type(trainer).__mro__ if kind.__module__.startswith("trl.")]
    return names[0] if names else None


def stand_in(feed: Chained, kind: str, arguments: Iterable[Any]) -> Any:
    """Builds a one-row `Dataset` with the Feed's columns.

    TRL wants a `Dataset` when it is made, and goes by the names of its columns.
    """
    import datasets

    if kind not in ("SFTTrainer", "DPOTrainer"):
        raise ValueError(f"of TRL, only SFTTrainer and DPOTrainer can read a Feed, not {kind}")
    config = next((each for each in arguments if hasattr(each, "output_dir")), None)
    if getattr(config, "precompute_ref_log_probs", False):
        raise ValueError("precompute_ref_log_probs rewrites a dataset: with a Feed, leave it out")
    row: Row = dict.fromkeys([*feed._chain.storage_schema.names, *_prompt_columns(feed)])
    if getattr(config, "assistant_only_loss", False) and row.keys() & {"labels", MASKS[0]}:
        row["messages"] = [{"role": "user", "content": ""}]
    return datasets.Dataset.from_list([row])


def _prompt_columns(feed: Chained) -> set[str]:
    """Returns which of `prompt` and `completion` the documents have.

    TRL would see the documents before they are packed, and these two turn its mask on.
    """
    table = feed._chain.tables[0]
    at = next((at for at, each in enumerate(table.clauses) if isinstance(each, Pack)), None)
    if at is None:
        return set()
    documents = replace(table, clauses=table.clauses[:at]).ask().schema
    return {"prompt", "completion"} & {*read_storage_schema(documents).names}


def prepares(trainer: Any) -> str | None:
    """Returns the kind of TRL trainer, if it would have prepared a `Dataset` of text beforehand."""
    if not (kind := kind_of(trainer)) or attribute("trl", trainer, "_is_vision_dataset"):
        return None
    is_skipped = kind == "SFTTrainer" and attribute("trl", trainer, "_skip_prepare_dataset")
    return None if is_skipped else kind


def masks_of(trainer: Any, names: list[str]) -> tuple[str, ...]:
    """Returns the columns that choose the tokens to train on. Beside `labels`, TRL heeds none."""
    if kind_of(trainer) != "SFTTrainer":
        return MASKS
    if "labels" in names:
        return ()
    return MASKS if trainer.completion_only_loss else MASKS[:1]


def preparation(trainer: Any, names: list[str]) -> Callable[[Row], Row]:
    """Returns what TRL would do to each row that is not packed."""
    kind, args = prepares(trainer), trainer.args
    if not kind:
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
    return partial(example, args, masks_of(trainer, names))


def max_length(trainer: Any) -> int | None:
    """Returns the tokens that it keeps of a row that is not packed."""
    return trainer.args.max_length if kind_of(trainer) == "SFTTrainer" else None


def drops_rows(trainer: Any, feed: Chained) -> bool:
    """Tells whether TRL would drop rows without labels.

    SFT drops each row that has no label once it is truncated, since it adds no loss.
    """
    truncates = prepares(trainer) == "SFTTrainer" and trainer.args.max_length is not None
    return truncates and not is_packed(feed._chain)


def has_label(row: Row) -> bool:
    return any(label != IGNORED_LABEL for label in row["labels"])


def with_labels(feed: Any, trainer: Any) -> Any:
    """Filters those rows out, where a filter can."""
    names, length = feed._chain.storage_schema.names, trainer.args.max_length
    masks = [name for name in masks_of(trainer, names) if name in names]
    if feed._run.is_resumed or ("labels" not in names and len(masks) != 1):
        return feed
    first, last = (-length, -1) if trainer.args.truncation_mode == "keep_end" else (1, length)
    column, blank = (masks[0], 0) if masks else ("labels", IGNORED_LABEL)
    keeps = Filter(f"CAST(array_max(array_slice({column}, {first}, {last})) AS BIGINT) > {blank}")

    def filtered(source: Chain) -> Chain:
        try:
            found = source.with_clause(keeps)
        except ValueError:  # A function makes the column, or `take` has counted the rows.
            return source
        return found if found.tables[0].plan.rows < source.tables[0].plan.rows else source

    return feed._derive(feed._chain.map_sources(filtered))


def _check_has(names: list[str], needed: list[str], flags: str) -> None:
    if missing := [name for name in needed if name not in names]:
        raise ValueError(
            f"TRL cannot tokenize a Feed, and this one lacks {', '.join(missing)}: import the "
            f"table with {flags} --tokenizer NAME"
        )


def example(args: Any, masks: tuple[str, ...], row: Row) -> Row:
    labels = labels_of(np.array(row["input_ids"], np.int64), row, masks).tolist()
    whole = {"labels": labels} | {name: row[name] for name in row.keys() & {"input_ids", *masks}}
    return row | {name: values[_kept(args)] for name, values in whole.items()}


def kept_tokens(trainer: Any) -> slice:
    return _kept(trainer.args) if max_length(trainer) else slice(None)


def _kept(args: Any) -> slice:
    is_from_end = args.max_length and args.truncation_mode == "keep_end"
    return slice(-args.max_length, None) if is_from_end else slice(args.max_length)


def _preference(args: Any, row: Row) -> Row:
    """Cuts a pair of conversations into the prompt and the two answers that DPO takes.

    The prompt ends where the assistant's turn begins in which the two sides part.
    """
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
