"""The resume state: a chain's description, and a position in it."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lancefeed._chain import formats
from lancefeed._chain.chain import Chain
from lancefeed._chain.identity import FORMAT, described, files_id, fingerprint
from lancefeed._chain.mixture import Mixture, whole_weights
from lancefeed._chain.table import Table
from lancefeed_core.order.order import stage_to_dict
from lancefeed_core.order.shuffle import Shuffle
from lancefeed_core.order.slice import Slice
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
    ("batch", "remainder"): "batch remainder (0 keep, 1 drop, 2 pad, 3 copy)",
    ("repeat", "count"): "repeat count",
    ("mix", "weights"): "set of weights",
    ("mix", "seed"): "seed of the mix",
}


def state(chain: Chain, step: int) -> dict[str, Any]:
    steps = chain.order.steps
    if step < 0 or (steps is not None and step > steps):
        raise ValueError(
            f"step {step} is not among the {steps} that this dataset has: to count steps across "
            "epochs, call state() on the dataset after repeat()"
        )
    stages, span = _peel(chain.stages)
    position = {"epoch": chain.epoch, "pass": chain.earlier_passes, "step": span.start + step}
    if not (mixture := chain.mixture):
        return {"format": FORMAT, **_of_table(chain, stages), **position}
    return {
        "format": FORMAT,
        "mix": {"weights": list(mixture.weights), "seed": mixture.seed},
        "sources": [
            {"name": name, **_of_table(source, source.stages)}
            | ({"epoch": source.epoch} if source.epoch else {})
            for name, source in zip(mixture.names, mixture.sources, strict=True)
        ],
        "stages": list(map(stage_to_dict, stages[1:])),
        **position,
    }


def _of_table(chain: Chain, stages: tuple[Stage, ...]) -> State:
    description, plan = described(chain), chain.tables[0].plan
    optional = {
        "details": description.details,
        "transforms": {name: version for name, version, _ in description.transforms},
        "arguments": [[name, json.loads(text)] for name, _, text in description.transforms],
    }
    return {
        "version": plan.version,
        "snapshot": plan.snapshot,
        "identity": plan.identity,
        "filters": description.rows,
        "rows": plan.rows,
        "stages": list(map(stage_to_dict, stages)),
    } | {key: value for key, value in optional.items() if value}


def resume(chain: Chain, given: Mapping[str, Any]) -> Chain:
    saved, before = formats.checked(given), chain.stages_before_resume
    stages, span = _peel(chain.stages if before is None else before)
    sources = len(chain.mixture.sources) if chain.mixture else 0
    _check_same("number of mixed sources", len(saved.get("sources", ())), sources)
    chain = replace(chain, stages=stages)
    if chain.mixture:
        chain = _as_saved_mix(chain, chain.mixture, saved)
    else:
        chain = _as_saved_table(chain, saved, saved["format"])
    chain = chain.then(span)
    if saved.get("epoch") is not None:
        chain = replace(chain, epoch=saved["epoch"], earlier_passes=saved["pass"])
    done, steps = saved["step"] - span.start, chain.order.steps
    if done < 0 or (steps is not None and done > steps):
        raise ValueError(
            f"the state is at step {saved['step']}, which take or skip leaves out here"
        )
    return replace(chain.then(Slice(done)), stages_before_resume=chain.stages, steps_resumed=done)


def _as_saved_table(chain: Chain, saved: State, saved_format: int = FORMAT) -> Chain:
    """The chain at the state's version and with its windows, if it is otherwise the same."""
    description = described(chain)
    _check_same("filter", saved["filters"], description.rows)
    if saved_format > 2:
        _check_same("definition of a column", saved.get("details", []), description.details)
        _warn_of_arguments(saved.get("arguments", []), description.transforms)
    elif chain.redefines_measured is not None:
        raise ValueError(
            "the state is from a release in which a select() after bucket_by reordered the "
            "batches: to resume it, put that select() before batch()"
        )
    stages = _adopt_stages(saved["stages"], chain.stages)
    for name, version, _ in description.transforms:
        theirs = saved.get("transforms", {}).get(name, version)
        _check_same(f"version of transform {name!r}", theirs, version)
    table = _at_version(chain.tables[0], saved["version"], saved["snapshot"])
    identities = {saved.get("identity", ""), table.plan.identity} - {""}  # older workers have none
    if files_id(saved["snapshot"]) != files_id(table.plan.snapshot) or len(identities) > 1:
        raise ValueError(
            f"the state is from another snapshot: version {saved['version']} now holds other data, "
            "so this is a different dataset or branch, or it was re-created"
        )
    _check_same("number of matching rows", saved["rows"], table.plan.rows)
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
            warnings.warn(f"resuming with other arguments to {name!r}: {listed}", stacklevel=5)


def _as_saved_mix(chain: Chain, mixture: Mixture, saved: State) -> Chain:
    sources = []
    for name, source, theirs in zip(mixture.names, mixture.sources, saved["sources"], strict=True):
        try:
            if isinstance(theirs, str):
                sources.append(_as_format_2_source(source, theirs))
            else:
                _check_same("first epoch", theirs.get("epoch", 0), source.epoch or 0)
                sources.append(_as_saved_table(source, theirs))
        except ValueError as error:
            reason = str(error).removeprefix("the state is from ")
            raise ValueError(f"the state is from another source {name!r}: {reason}") from None
    stages = saved["stages"]
    if "mix" in saved:
        weights = list(whole_weights(saved["mix"]["weights"]))
        stages = [{"mix": saved["mix"] | {"weights": weights}}, *stages]
    mixture = replace(mixture, sources=tuple(sources))
    return replace(chain, input=mixture, stages=_adopt_stages(stages, chain.stages))


def _as_format_2_source(source: Chain, saved: str) -> Chain:
    """It says nothing of its windows, which are nearly always those of its version."""
    version, _, wanted = saved.partition(":")
    table = _at_version(source.tables[0], int(version), source.tables[0].plan.snapshot)
    rewindowed = tuple(_with_window(each, table.plan.window_rows) for each in source.stages)
    for stages in (source.stages, rewindowed):
        if fingerprint(found := replace(source, input=table, stages=stages), 2) == wanted:
            return found
    raise ValueError("its data, filter, packing, transforms or shuffle differ")


def _at_version(table: Table, version: int, snapshot: str) -> Table:
    if table.asked_version is not None:
        _check_same("version", version, table.asked_version)
    if version == table.plan.version:
        return table
    try:
        return table.at_version(version, snapshot.partition("@")[2])
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"the state's snapshot was cleaned up, or the dataset re-created: {error}"
        ) from None


def _peel(stages: tuple[Stage, ...]) -> tuple[tuple[Stage, ...], Slice]:
    """Takes off a last skip and take. They only bound the position, so a resumed dataset's
    states suit the dataset that it was resumed from."""
    if not stages or not isinstance(last := stages[-1], Slice):
        return stages, Slice()
    skipped, phase = divmod(last.start, last.stride)
    shard = (Slice(phase, last.stride),) if last.stride > 1 else ()
    return (*stages[:-1], *shard), Slice(skipped, 1, last.count)


def _adopt_stages(saved: list[dict], stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    """Our stages with the state's shuffle windows, if they are otherwise the same."""
    ours = list(map(stage_to_dict, stages))
    _check_same("chain of calls", _kinds(saved), _kinds(ours))
    adopted = []
    for stage, theirs, mine in zip(stages, saved, ours, strict=True):
        ((kind, settings),) = mine.items()
        for key, value in settings.items():
            if key != "window_rows":
                call = "take, skip or shard" if kind == "slice" else kind
                name = _SETTINGS.get((kind, key), f"{call} {key}")
                _check_same(name, theirs[kind].get(key), value)
        adopted.append(_with_window(stage, theirs[kind].get("window_rows", 0)))
    return tuple(adopted)


def _with_window(stage: Stage, rows: int) -> Stage:
    return replace(stage, window_rows=rows) if isinstance(stage, Shuffle | Spread) else stage


def _kinds(stages: list[dict]) -> list[str]:
    return [kind for stage in stages for kind in stage]


def _check_same(what: str, saved: Any, current: Any) -> None:
    if saved != current:
        raise ValueError(
            f"the state is from another {what}: {saved!r:.300} there, {current!r:.300} here"
        )
