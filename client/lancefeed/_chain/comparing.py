"""Checks a chain against a state, and gives it the state's versions and windows."""

import json
import warnings
from dataclasses import replace
from typing import Any

from lancefeed._chain.chain import Chain
from lancefeed._chain.identity import FORMAT, described, files_id, fingerprint
from lancefeed._chain.table import Table
from lancefeed_core.order.order import stage_to_dict
from lancefeed_core.order.shuffle import Shuffle
from lancefeed_core.order.spread import Spread
from lancefeed_core.order.stage import Stage

State = dict[str, Any]
_SETTINGS = {
    ("shuffle", "seed"): "seed",
    ("shuffle", "reshuffle"): "reshuffle_each_iteration",
    ("shuffle", "exact"): "shuffle's exact",
    ("spread", "seed"): "seed",
    ("spread", "reshuffle"): "reshuffle_each_iteration",
    ("spread", "spread"): "spread",
    ("batch", "rows"): "batch size",
    ("bucket", "rows"): "batch size",
    ("batch", "remainder"): "batch remainder (0 keep, 1 drop, 2 pad, 3 copy)",
    ("repeat", "count"): "repeat count",
}


def as_saved_table(chain: Chain, saved: State, saved_format: int = FORMAT) -> Chain:
    """The chain at the state's version and with its windows, if it is otherwise the same."""
    description = described(chain)
    check_same("filter", saved["filters"], description.rows)
    if saved_format > 2:
        check_same("definition of a column", saved.get("details", []), description.details)
        _warn_of_arguments(saved.get("arguments", []), description.transforms)
    elif chain.redefines_measured is not None:
        raise ValueError(
            "the state is from a release in which a select() after bucket_by reordered the "
            "batches: to resume it, put that select() before batch()"
        )
    stages = adopt_stages(saved["stages"], chain.stages)
    for name, version, _ in description.transforms:
        theirs = saved.get("transforms", {}).get(name, version)
        check_same(f"version of transform {name!r}", theirs, version)
    table = _at_version(chain.tables[0], saved["version"], saved["snapshot"])
    identities = {saved.get("identity", ""), table.plan.identity} - {""}  # older workers have none
    if files_id(saved["snapshot"]) != files_id(table.plan.snapshot) or len(identities) > 1:
        raise ValueError(
            f"the state is from another snapshot: version {saved['version']} now holds other data, "
            "so this is a different dataset or branch, or it was re-created"
        )
    check_same("number of matching rows", saved["rows"], table.plan.rows)
    return replace(chain, input=table, stages=stages)


def _warn_of_arguments(saved: list, transforms: list[list[str]]) -> None:
    """They change the rows' values but not which rows come, so the position still holds."""
    for name in dict.fromkeys(each[0] for each in transforms):
        theirs = [arguments for other, arguments in saved if other == name]
        ours = [json.loads(text) for other, _, text in transforms if other == name]
        changes = [
            f"{key} was {was.get(key)!r:.100} and is {now.get(key)!r:.100}"
            for was, now in zip(theirs, ours, strict=False)
            for key in sorted({*was, *now})
            if was.get(key) != now.get(key)
        ]
        if changes:
            listed = "; ".join(changes)
            warnings.warn(f"resuming with other arguments to {name!r}: {listed}", stacklevel=6)


def as_format_2_source(source: Chain, saved: str) -> Chain:
    """It says nothing of its windows, which are nearly always those of its version."""
    version, _, wanted = saved.partition(":")
    table = _at_version(source.tables[0], int(version), source.tables[0].plan.snapshot)
    rewindowed = tuple(with_window(each, table.plan.window_rows) for each in source.stages)
    for stages in (source.stages, rewindowed):
        if fingerprint(found := replace(source, input=table, stages=stages), 2) == wanted:
            return found
    raise ValueError("its data, filter, packing, transforms or shuffle differ")


def _at_version(table: Table, version: int, snapshot: str) -> Table:
    if table.asked_version is not None:
        check_same("version", version, table.asked_version)
    if version == table.plan.version:
        return table
    try:
        return table.at_version(version, snapshot.partition("@")[2])
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"the state's snapshot was cleaned up, or the dataset re-created: {error}"
        ) from None


def adopt_stages(saved: list[dict], stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    """Our stages with the state's shuffle windows, if they are otherwise the same."""
    ours = list(map(stage_to_dict, stages))
    check_same("chain of calls", _kinds(saved), _kinds(ours))
    adopted = []
    for stage, theirs, mine in zip(stages, saved, ours, strict=True):
        ((kind, settings),) = mine.items()
        for key, value in settings.items():
            if key != "window_rows":
                call = "take, skip or shard" if kind == "slice" else kind
                name = _SETTINGS.get((kind, key), f"{call} {key}")
                check_same(name, theirs[kind].get(key), value, may_change=key == "rows")
        adopted.append(with_window(stage, theirs[kind].get("window_rows", 0)))
    return tuple(adopted)


def with_window(stage: Stage, rows: int) -> Stage:
    return replace(stage, window_rows=rows) if isinstance(stage, Shuffle | Spread) else stage


def _kinds(stages: list[dict]) -> list[str]:
    return [kind for stage in stages for kind in stage]


class Mismatch(ValueError):
    def __init__(self, what: str, reason: str, may_change: bool = False) -> None:
        remedy = "Resume with what it had, or start a new run"
        remedy = "To go on with that change, pass allow_changes=True" if may_change else remedy
        super().__init__(f"the state is from another {what}: {reason}. {remedy}")
        self.difference = f"another {what}: {reason}"

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueError, self.args


def check_same(what: str, saved: Any, current: Any, may_change: bool = False) -> None:
    if saved != current:
        raise Mismatch(what, f"{saved!r:.300} there, {current!r:.300} here", may_change)
