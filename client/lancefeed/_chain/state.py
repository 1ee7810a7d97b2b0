"""The resume state: a chain's description, and a position in it."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lancefeed._chain import formats
from lancefeed._chain.chain import Chain, Change
from lancefeed._chain.changes import resumed_table
from lancefeed._chain.comparing import check_same
from lancefeed._chain.identity import FORMAT, described
from lancefeed._chain.mix_changes import resumed_mix, settings_of
from lancefeed_core.order.order import stage_to_dict
from lancefeed_core.order.rebatch import Rebatch
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.stage import Stage

State = dict[str, Any]


def state(chain: Chain, step: int) -> dict[str, Any]:
    check_step(chain, step, "state()")
    stages, span = peel(chain.stages)
    found: State = {"format": FORMAT}
    step += span.start
    if change := chain.change:
        if stages != change.stages:
            raise ValueError(
                "after a change, state() counts the steps that resume() gave: take it there"
            )
        rebatch = next((each for each in stages if isinstance(each, Rebatch)), None)
        stages, step = peel(change.written)[0], step + change.steps
        rows = chain.mixture.handover.rows if chain.mixture else 0
        since = {"rows": rebatch.start, "batch": rebatch.first_rows} if rebatch else {"rows": rows}
        found |= {"since": {"step": change.steps, **since}}
    position = {"epoch": chain.epoch, "pass": chain.earlier_passes, "step": step}
    if not (mixture := chain.mixture):
        return found | _of_table(chain, stages) | position
    given = mixture.handover.given
    sources = [
        {"name": name, **_of_table(source, source.stages)}
        | {
            key: value
            for key, value in {"epoch": source.epoch, "given": given.get(name)}.items()
            if value
        }
        for name, source in zip(mixture.names, mixture.sources, strict=True)
    ]
    resting = (
        {"resting": list(map(dict, mixture.handover.resting))} if mixture.handover.resting else {}
    )
    later = list(map(stage_to_dict, stages[1:]))
    return (
        found
        | {"mix": settings_of(mixture), "sources": sources, **resting, "stages": later}
        | position
    )


def check_step(chain: Chain, step: int, call: str) -> None:
    steps = chain.order.steps
    if step < 0 or (steps is not None and step > steps):
        raise ValueError(
            f"step {step} is not among the {steps} that this dataset has: to count steps across "
            f"epochs, call {call} on the dataset after repeat()"
        )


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


def resume(chain: Chain, given: Mapping[str, Any], allow_changes: bool = False) -> Chain:
    saved, chain = formats.checked(given), chain.unresumed[0].as_written
    stages, span = peel(chain.stages)
    kinds = {True: "a mix", False: "one table"}
    check_same("kind of dataset", kinds["sources" in saved], kinds[bool(chain.mixture)])
    follow = resumed_mix if chain.mixture else resumed_table
    written, going_on, steps_before = follow(replace(chain, stages=stages), saved, allow_changes)
    step, last = saved["step"], None if span.count is None else span.start + span.count
    if going_on is None:
        chain, done = written.then(span), step - span.start
    else:
        change = Change(written.then(span).stages, steps_before, going_on.stages)
        left = None if last is None else max(0, last - steps_before)
        chain, done = replace(going_on, change=change).then(Slice(count=left)), step - steps_before
    if saved.get("epoch") is not None:
        chain = replace(chain, epoch=saved["epoch"], earlier_passes=saved["pass"])
    steps = chain.order.steps
    if (
        step < span.start
        or step > (step if last is None else last)
        or (steps is not None and done > steps)
    ):
        raise ValueError(f"the state is at step {step}, which take or skip leaves out here")
    return replace(chain.then(Slice(done)), stages_before_resume=chain.stages, steps_resumed=done)


def peel(stages: tuple[Stage, ...]) -> tuple[tuple[Stage, ...], Slice]:
    """Takes off a last skip and take. They only bound the position, so a resumed dataset's
    states suit the dataset that it was resumed from."""
    if not stages or not isinstance(last := stages[-1], Slice):
        return stages, Slice()
    skipped, phase = divmod(last.start, last.stride)
    shard = (Slice(phase, last.stride),) if last.stride > 1 else ()
    return (*stages[:-1], *shard), Slice(skipped, 1, last.count)
