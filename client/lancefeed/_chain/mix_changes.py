"""How a mix goes on from a state, with other weights, sources or batches if that is allowed."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lancefeed._chain.chain import Chain
from lancefeed._chain.changes import Resumed, batch_size_in, log_changes, with_batch_size
from lancefeed._chain.comparing import (
    Mismatch,
    State,
    adopt_stages,
    as_format_2_source,
    as_saved_table,
    check_same,
)
from lancefeed._chain.mixture import Handover, Mixture, Name, stage_of, whole_weights
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.repeat import Repeat

Entry = Mapping[str, Any]  # a source in a state


def settings_of(mixture: Mixture) -> dict[str, Any]:
    schedule = [[rows, list(weights)] for rows, weights in mixture.schedule]
    found = {"weights": list(mixture.weights), "seed": mixture.seed}
    return found | ({"schedule": schedule} if schedule else {})


def resumed_mix(chain: Chain, saved: State, allow_changes: bool) -> Resumed:
    mixture, since = chain.mixture, saved.get("since", {})
    assert mixture
    settings, later, active = _read(saved)
    check_same("seed of the mix", settings["seed"], mixture.seed)
    resting = list(saved.get("resting", ()))
    if not allow_changes:
        _check_unchanged(mixture, settings, active)
        sources = [
            _as_saved(*each) for each in zip(mixture.names, mixture.sources, active, strict=True)
        ]
        theirs: list[int | None] = list(range(len(active)))
    else:
        sources, theirs = _matched(mixture, [*active, *resting], len(active))
    size, saved_size = chain.order.batching[0].rows, batch_size_in(later)
    adopt_stages(
        later, with_batch_size(chain, saved_size or size if allow_changes else size).stages[1:]
    )
    mixture = replace(mixture, sources=tuple(sources))
    written, entries = replace(chain, input=mixture), [*active, *resting]
    changes = _changes(mixture, settings, entries, len(active), theirs)
    changes += [f"batch size {saved_size} to {size}"] if saved_size not in (None, size) else []
    if not (changes or since):
        return Resumed(written)
    rows, steps = since.get("rows", 0), since.get("step", 0)
    given = [entry.get("given", 0) for entry in entries]
    if changes:
        if not all(isinstance(each, Batch | Repeat) for each in chain.stages[1:]):
            raise Mismatch("mix", "it cannot change where shard, take or skip come before batch")
        more, steps = (saved["step"] - steps) * (saved_size or 1), saved["step"]
        for at, count in enumerate(stage_of(**settings, rows_before=rows).counts(more)):
            given[at] += count
        rows += more
        log_changes(saved, changes)
    handover = Handover(
        rows,
        {name: given[at] for name, at in zip(mixture.names, theirs, strict=True) if at is not None},
        tuple(
            {**entries[at], "given": given[at]} for at in sorted({*range(len(entries))} - {*theirs})
        ),
    )
    mixture = replace(mixture, handover=handover)
    return Resumed(
        written, replace(chain, input=mixture, stages=(mixture.stage, *chain.stages[1:])), steps
    )


def _read(saved: State) -> tuple[dict[str, Any], list[dict], list[Entry]]:
    """Format 2 has only whole weights, and of each source only a version and a fingerprint."""
    if "mix" in saved:
        return saved["mix"], saved["stages"], saved["sources"]
    first, *later = saved["stages"]
    settings = {"weights": first["mix"]["weights"], "seed": first["mix"]["seed"], "is_whole": True}
    return (
        settings,
        later,
        [{"name": at, "format_2": text} for at, text in enumerate(saved["sources"])],
    )


def _check_unchanged(mixture: Mixture, settings: dict[str, Any], entries: list[Entry]) -> None:
    check_same("number of mixed sources", len(entries), len(mixture.names), may_change=True)
    names = [entry["name"] for entry in entries]
    if isinstance(names[0], str) and isinstance(mixture.names[0], str):
        check_same("list of sources", names, list(mixture.names), may_change=True)
    for what, (theirs, ours) in _other_settings(mixture, settings).items():
        raise Mismatch(what, f"{theirs:.300} there, {ours:.300} here", may_change=True)


def _other_settings(mixture: Mixture, settings: dict[str, Any]) -> dict[str, tuple[str, str]]:
    weights, found = settings["weights"], {}
    is_whole = settings.get("is_whole")
    if (tuple(weights) if is_whole else whole_weights(weights)) != whole_weights(mixture.weights):
        shown = [each / sum(weights) for each in weights] if is_whole else weights
        found["set of weights"] = _listed(shown), _listed(mixture.weights)
    schedules = settings.get("schedule", []), mixture.schedule
    theirs, ours = ([(rows, whole_weights(each)) for rows, each in it] for it in schedules)
    if theirs != ours:
        was, now = (", ".join(f"{rows}: {_listed(each)}" for rows, each in it) for it in schedules)
        found["schedule"] = f"{{{was}}}", f"{{{now}}}"
    return found


def _listed(weights: Any) -> str:
    return f"[{', '.join(f'{weight:.6g}' for weight in weights)}]"


def _changes(
    mixture: Mixture, settings: dict, entries: list[Entry], active: int, theirs: list[int | None]
) -> list[str]:
    pairs = list(zip(mixture.names, theirs, strict=True))
    kinds = {
        "new": [name for name, at in pairs if at is None],
        "back": [name for name, at in pairs if (at or 0) >= active],
        "left out": [entries[at]["name"] for at in sorted({*range(active)} - {*theirs})],
    }
    changes = [f"{kind}: {', '.join(map(repr, names))}" for kind, names in kinds.items() if names]
    if not changes and theirs != list(range(active)):
        changes.append("the order of the sources")
    others = _other_settings(mixture, settings).items()
    return changes + [
        f"{what.removeprefix('set of ')} {was} to {now}" for what, (was, now) in others
    ]


def _matched(
    mixture: Mixture, entries: list[Entry], active: int
) -> tuple[list[Chain], list[int | None]]:
    """Each source as it was saved, and its entry unless it is new. Sources go by their names, and
    else by their rows, so that one that has been renamed or has moved in a list is still known."""
    sources, theirs = list(mixture.sources), list[int | None]([None] * len(mixture.names))
    free = dict(enumerate(entries))
    named = {entry["name"]: at for at, entry in free.items() if isinstance(entry["name"], str)}
    for index, name in enumerate(mixture.names):
        if name in named:
            theirs[index] = named[name]
            sources[index] = _as_saved(name, sources[index], free.pop(named[name]))
    for index, name in enumerate(mixture.names):
        likeliest = [at for at in free if free[at]["name"] == name]
        for at in [*likeliest, *free] if theirs[index] is None else ():
            with suppress(ValueError, FileNotFoundError):
                sources[index], theirs[index] = _as_saved(name, sources[index], free[at]), at
                del free[at]
                break
    unnamed = [at for at in free if at < active and not isinstance(free[at]["name"], str)]
    if unnamed and None in theirs:
        new = theirs.index(None)
        try:
            _as_saved(mixture.names[new], sources[new], free[unnamed[0]])
        except Mismatch as error:
            raise ValueError(
                f"{error}. To put another source in its place, first resume with the sources in a "
                "dict, by name"
            ) from None
    return sources, theirs


def _as_saved(name: Name, source: Chain, entry: Entry) -> Chain:
    try:
        if "format_2" in entry:
            return as_format_2_source(source, entry["format_2"])
        check_same("first epoch", entry.get("epoch", 0), source.epoch or 0)
        return as_saved_table(source, dict(entry))
    except ValueError as error:
        reason = getattr(error, "difference", str(error).removeprefix("the state is from "))
        raise Mismatch(f"source {name!r}", reason) from None
