"""A state as users store it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from lancefeed._chain.mixture import Blend
from lancefeed._chain.table import FORMAT
from lancefeed._position import stored
from lancefeed._position.cursor import Cursor
from lancefeed._position.fields import damaged, field
from lancefeed._position.saved import SavedSource
from lancefeed._position.state import Since, State
from lancefeed_core.order.kinds import as_json, from_json, stage_from_dict, stage_to_dict
from lancefeed_core.order.stage import MAX_POSITION, Stage
from lancefeed_core.query.clauses import Clauses, clauses_of
from lancefeed_core.query.join import Pin
from lancefeed_wire.protocol import OURS
from lancefeed_wire.v1 import lancefeed_pb2 as pb

STATE_FILE = "lancefeed_state.json"  # beside a trainer's own checkpoint
_AS_TEXT = "lancefeed"
_ALWAYS = {"version": int, "snapshot": str, "identity": str, "filters": list, "rows": int | None}
# A source has these only where they differ from those of `_BLANK`.
_OPTIONAL = ("details", "transforms", "arguments", "context", "meaning")
_OF_MIXED_SOURCE = ("epoch", "given", "drawn", "format", "fingerprint")
_BLANK = SavedSource()


def state_dict(cursor: Cursor) -> dict[str, Any]:
    state = State.of(cursor)
    found: dict[str, Any] = {"format": FORMAT}
    if state.since:
        found["since"] = {key: n for key, n in asdict(state.since).items() if n is not None}
    if blend := state.blend:
        found["mix"] = {"weights": list(blend.weights), "seed": blend.seed}
        if blend.schedule:
            found["mix"]["schedule"] = [[rows, list(each)] for rows, each in blend.schedule]
        found["sources"] = list(map(_source_dict, state.sources))
        if state.left_out:  # Stored states know them by this key.
            found["resting"] = [_source_dict(s) | {"given": s.given} for s in state.left_out]
        found["stages"] = list(map(stage_to_dict, state.stages))
    else:
        found |= _table_dict(state.sources[0])
    return found | {"epoch": state.epoch, "pass": state.earlier_passes, "step": state.step}


def state_with_fixed_keys(cursor: Cursor) -> dict[str, Any]:
    """Returns the state under three keys that never change.

    `torch.distributed.checkpoint` loads only the keys that a fresh object's state has.
    """
    state = state_dict(cursor)
    return {_AS_TEXT: json.dumps(state), "epoch": state["epoch"], "step": state["step"]}


def _source_dict(source: SavedSource) -> dict[str, Any]:
    return {"name": source.name} | _table_dict(source) | _unless_blank(source, _OF_MIXED_SOURCE)


def _table_dict(source: SavedSource) -> dict[str, Any]:
    found = {key: getattr(source, key) for key in _ALWAYS}
    found["stages"] = list(map(stage_to_dict, source.stages))
    if source.query is not None:
        found["query"] = [as_json(clause.to_proto()) for clause in source.query]
    if source.joined:
        found["joined"] = [pin._asdict() for pin in source.joined]
    if source.sequel:
        found |= stage_to_dict(source.sequel)
    return found | _unless_blank(source, _OPTIONAL)


def _unless_blank(source: SavedSource, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key in keys if (value := getattr(source, key)) != getattr(_BLANK, key)}


def opened(given: Any) -> State:
    """Checks a state of any format."""
    if isinstance(given, Mapping) and _AS_TEXT in given:
        given = json.loads(field(given, _AS_TEXT, str))
    if not isinstance(given, Mapping):
        hint = ": parse it with json.loads first" if isinstance(given, str | bytes) else ""
        raise ValueError(f"resume() takes the dict that state() gave{hint}")
    if (format := field(given, "format", int)) > FORMAT:
        raise ValueError(
            f"the state has format {format}, and this release reads up to {FORMAT}: "
            "upgrade lancefeed"
        )
    given = stored.upgraded(given)
    epoch, passes = _position(given, "epoch", int | None), _position(given, "pass", int)
    state = State((), epoch, passes, field(given, "step", int), _since(given))
    if "sources" not in given and "mix" not in given:
        return replace(state, sources=(replace(_table(given), format=format),))
    return replace(
        state,
        sources=tuple(map(_source, field(given, "sources", list))),
        blend=_blend(field(given, "mix", Mapping)),
        stages=_stages(field(given, "stages", list)),
        left_out=tuple(map(_source, field(given, "resting", list, []))),
    )


def _position(given: Mapping, key: str, kind: Any) -> Any:
    if not 0 <= ((value := field(given, key, kind)) or 0) <= MAX_POSITION:
        raise damaged(key)
    return value


def _since(given: Mapping) -> Since | None:
    if (since := field(given, "since", Mapping | None, None)) is None:
        return None
    step, rows = field(since, "step", int), field(since, "rows", int)
    return Since(step, rows, field(since, "batch", int | None, None))


def _blend(given: Mapping) -> Blend:
    schedule = tuple((rows, tuple(each)) for rows, each in field(given, "schedule", list, []))
    weights, is_whole = tuple(field(given, "weights", list)), field(given, "is_whole", bool, False)
    return Blend(weights, field(given, "seed", int), schedule, is_whole)


def _source(given: Any) -> SavedSource:
    name = field(given, "name", int | str)
    return replace(_table(given), name=name, **_or_blank(given, _OF_MIXED_SOURCE))


def _table(given: Mapping) -> SavedSource:
    found = {key: field(given, key, kind) for key, kind in _ALWAYS.items()}
    if "sequel" in given:
        (found["sequel"],) = _stages([{"sequel": given["sequel"]}])
    found["joined"] = list(map(_pin, field(given, "joined", list, [])))
    stages = _stages(field(given, "stages", list))
    return SavedSource(stages=stages, query=_query(given), **found, **_or_blank(given, _OPTIONAL))


def _pin(given: Any) -> Pin:
    return Pin(*(field(given, key, kind) for key, kind in Pin.__annotations__.items()))


def _or_blank(given: Mapping, keys: tuple[str, ...]) -> dict[str, Any]:
    blanks = {key: getattr(_BLANK, key) for key in keys}
    return {key: field(given, key, type(blank), blank) for key, blank in blanks.items()}


def _query(given: Mapping) -> Clauses | None:
    if (listed := field(given, "query", list | None, None)) is None:
        return None
    try:
        clauses = from_json({"clauses": listed}, pb.Query()).clauses
        return clauses_of(pb.Query(clauses=[OURS, *clauses]))
    except (ValueError, TypeError):
        raise damaged("query") from None


def _stages(listed: list) -> tuple[Stage, ...]:
    try:
        return tuple(map(stage_from_dict, listed))
    except (ValueError, TypeError, LookupError, AttributeError):
        raise damaged("stages") from None
