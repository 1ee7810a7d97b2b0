"""The identity of an order, and the resume state: that identity and a position in it."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lancefeed._chain import Chain
from lancefeed_core.order.order import stage_to_dict
from lancefeed_core.order.shuffle import Shuffle
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.spread import Spread
from lancefeed_core.order.stage import MAX_POSITION, Stage
from lancefeed_wire.v1 import lancefeed_pb2 as pb

FORMAT = 2
_KEYS = {"version": int, "snapshot": str, "filters": list, "rows": int, "stages": list, "step": int}
_KEYS_SINCE_FORMAT_2 = {"identity": str, "epoch": int | None, "pass": int}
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


def fingerprint(chain: Chain, as_format_1: bool = False) -> str:
    """Iterator checkpoints hold this, so its recipe is fixed.

    A branch can have main's files under other column names, which format 1 did not tell apart.
    """
    plan = chain.plan
    snapshot = plan.identity if plan.branch and not as_format_1 else _files_id(plan.snapshot)
    identity = [snapshot, _filters(chain), list(map(stage_to_dict, chain.stages))]
    if chain.sources:
        identity.append([fingerprint(source) for source in chain.sources])
    if chain.transforms:
        identity.append([[each.name, each.version, each.arguments] for each in chain.transforms])
    if (chain.epoch or chain.earlier_passes) and chain.varies_by_epoch:
        identity.append([chain.epoch, chain.earlier_passes])
    return hashlib.blake2b(
        json.dumps(identity, sort_keys=True).encode(), digest_size=12
    ).hexdigest()


def state(chain: Chain, step: int) -> dict[str, Any]:
    steps = chain.order.steps
    if step < 0 or (steps is not None and step > steps):
        raise ValueError(
            f"step {step} is not among the {steps} that this dataset has: to count steps across "
            "epochs, call state() on the dataset after repeat()"
        )
    stages, span = _peel(chain.stages)
    return {
        "format": FORMAT,
        "version": chain.plan.version,
        "snapshot": chain.plan.snapshot,
        "identity": chain.plan.identity,
        "filters": _filters(chain),
        "rows": chain.plan.rows,
        "stages": list(map(stage_to_dict, stages)),
        "transforms": {each.name: each.version for each in chain.transforms},
        "epoch": chain.epoch,
        "pass": chain.earlier_passes,
        "step": span.start + step,
    } | ({"sources": [_source_state(source) for source in chain.sources]} if chain.sources else {})


def _source_state(source: Chain) -> str:
    """A mix may have a hundred sources, so each is only its version and its fingerprint."""
    return f"{source.plan.version}:{fingerprint(source)}"


def _with_saved_sources(chain: Chain, saved: Any) -> Chain:
    is_sound = isinstance(saved, list) and all(
        re.fullmatch(r"\d+:\w+", str(each)) for each in saved
    )
    _check_same("number of mixed sources", len(saved) if is_sound else 0, len(chain.sources))
    sources = []
    for index, (source, text) in enumerate(zip(chain.sources, saved or [], strict=True)):
        source = _at_version(source, int(text.partition(":")[0]), source.plan.snapshot)
        if _source_state(source) != text:
            raise ValueError(
                f"the state is from another source {index}: its data, filter, packing, transforms "
                "or shuffle differ"
            )
        sources.append(source)
    return chain.with_sources(sources) if sources else chain


def _at_version(chain: Chain, version: int, snapshot: str) -> Chain:
    if chain.asked_version is not None:
        _check_same("version", version, chain.asked_version)
    if version == chain.plan.version:
        return chain
    try:
        return chain.at_version(version, snapshot.partition("@")[2])
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"the state's snapshot was cleaned up, or the dataset re-created: {error}"
        ) from None


def resume(chain: Chain, saved: Mapping[str, Any]) -> Chain:
    _check_format(saved)
    chain = _with_saved_sources(chain, saved.get("sources"))
    before = chain.stages_before_resume
    stages, span = _peel(chain.stages if before is None else before)
    _check_same("filter", saved["filters"], _filters(chain))
    stages = _adopt_stages(saved["stages"], stages)
    for each in chain.transforms:
        version = saved.get("transforms", {}).get(each.name, each.version)
        _check_same(f"version of transform {each.name!r}", version, each.version)
    chain = _at_version(chain, saved["version"], saved["snapshot"])
    identities = {saved.get("identity"), chain.plan.identity} - {
        None,
        "",
    }  # older workers have none
    if _files_id(saved["snapshot"]) != _files_id(chain.plan.snapshot) or len(identities) > 1:
        raise ValueError(
            f"the state is from another snapshot: version {saved['version']} now holds other data, "
            "so this is a different dataset or branch, or it was re-created"
        )
    _check_same("number of matching rows", saved["rows"], chain.plan.rows)
    chain = replace(chain, stages=stages).then(span)
    if saved.get("epoch") is not None:
        chain = replace(chain, epoch=saved["epoch"], earlier_passes=saved["pass"])
    done, steps = saved["step"] - span.start, chain.order.steps
    if done < 0 or (steps is not None and done > steps):
        raise ValueError(
            f"the state is at step {saved['step']}, which take or skip leaves out here"
        )
    return replace(chain.then(Slice(done)), stages_before_resume=chain.stages)


def _files_id(snapshot: str) -> str:
    return snapshot.partition("@")[0]


def _peel(stages: tuple[Stage, ...]) -> tuple[tuple[Stage, ...], Slice]:
    """Takes off a last skip and take. They only bound the position, so a resumed dataset's
    states suit the dataset that it was resumed from."""
    if not stages or not isinstance(last := stages[-1], Slice):
        return stages, Slice()
    skipped, phase = divmod(last.start, last.stride)
    shard = (Slice(phase, last.stride),) if last.stride > 1 else ()
    return (*stages[:-1], *shard), Slice(skipped, 1, last.count)


def _filters(chain: Chain) -> list[Any]:
    """The filters, each after the expressions that it may use."""
    found: list[Any] = []
    defined: list[Any] = []
    for clause in chain.query.clauses:
        if clause.HasField("select"):
            columns = clause.select.columns
            defined += [[c.name, c.expression] for c in columns if c.expression not in ("", c.name)]
        elif clause.HasField("filter"):
            found += [*defined, clause.filter.strip()]
            defined = []
        elif not clause.HasField("transform"):
            found += [*defined, _described(clause)]
            defined = []
    return found


def _described(clause: pb.Clause) -> list[Any]:
    """What of it decides the rows. States hold this."""
    if clause.HasField("sample"):
        return [
            "random_split",
            clause.sample.seed,
            clause.sample.start,
            clause.sample.stop,
            clause.sample.by,
        ]
    pack = clause.pack
    return ["pack", pack.columns[0], pack.length, list(pack.eos[:1]), pack.whole, pack.overlong]


def _check_format(saved: Mapping[str, Any]) -> None:
    if not isinstance(saved, Mapping):
        hint = ": parse it with json.loads first" if isinstance(saved, str | bytes) else ""
        raise ValueError(f"resume() takes the dict that state() gave{hint}")
    if isinstance(saved.get("format"), int) and saved["format"] > FORMAT:
        raise ValueError(
            f"the state has format {saved['format']}, and this release reads up to {FORMAT}: "
            "upgrade lancefeed"
        )
    kinds: dict[str, Any] = {"format": int, **_KEYS}
    if saved.get("format") != 1:
        kinds |= _KEYS_SINCE_FORMAT_2
    if "transforms" in saved:
        kinds["transforms"] = dict
    for key, kind in kinds.items():
        value = saved.get(key, ...)
        if (
            not isinstance(value, kind)
            or (key in ("epoch", "pass") and not 0 <= (value or 0) <= MAX_POSITION)
            or (key == "stages" and not all(map(_is_stage, value)))
        ):
            raise ValueError(
                f"this is not a whole lancefeed state: its {key!r} is missing or damaged"
            )


def _is_stage(value: Any) -> bool:
    return isinstance(value, dict) and [type(settings) for settings in value.values()] == [dict]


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
        if isinstance(stage, Shuffle | Spread):
            stage = replace(stage, window_rows=theirs[kind].get("window_rows", 0))
        adopted.append(stage)
    return tuple(adopted)


def _kinds(stages: list[dict]) -> list[str]:
    return [kind for stage in stages for kind in stage]


def _check_same(what: str, saved: Any, current: Any) -> None:
    if saved != current:
        raise ValueError(
            f"the state is from another {what}: {saved!r:.300} there, {current!r:.300} here"
        )
