"""A state as users store it. Each format is checked and upgraded here, and nowhere else."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from lancefeed._chain.identity import FORMAT
from lancefeed._chain.mixture import Blend
from lancefeed._chain.source import SavedSource
from lancefeed._state.state import Since, State
from lancefeed_core.order.kinds import as_json, from_json, stage_from_dict, stage_to_dict
from lancefeed_core.order.mix import Mix
from lancefeed_core.order.stage import MAX_POSITION, Stage
from lancefeed_core.query.clauses import Clauses, clauses_of
from lancefeed_wire.protocol import OURS
from lancefeed_wire.v1 import lancefeed_pb2 as pb

STATE_FILE = "lancefeed_state.json"  # beside a trainer's own checkpoint
_AS_TEXT = "lancefeed"
_REQUIRED = object()
_OF_TABLE = {"version": int, "snapshot": str, "filters": list, "rows": int}
_LEFT_OUT_IF_EMPTY: dict[str, type] = {"details": list, "transforms": dict, "arguments": list}
_LEFT_OUT_IF_EMPTY |= {"context": list, "means_as_format_3": bool}


def written(state: State) -> dict[str, Any]:
    found: dict[str, Any] = {"format": FORMAT}
    if state.since:
        found["since"] = {key: n for key, n in asdict(state.since).items() if n is not None}
    if blend := state.blend:
        found["mix"] = {"weights": list(blend.weights), "seed": blend.seed}
        if blend.schedule:
            found["mix"]["schedule"] = [[rows, list(each)] for rows, each in blend.schedule]
        found["sources"] = list(map(_written_source, state.sources))
        if state.resting:
            found["resting"] = [_written_source(s) | {"given": s.given} for s in state.resting]
        found["stages"] = list(map(stage_to_dict, state.stages))
    else:
        found |= _written_table(state.sources[0])
    return found | {"epoch": state.epoch, "pass": state.earlier_passes, "step": state.step}


def _written_source(source: SavedSource) -> dict[str, Any]:
    own = {"format_2": source.format_2} if source.format_2 else _written_table(source)
    numbers = {"epoch": source.epoch, "given": source.given}
    if source.context is None and not source.format_2:  # it has rested since that format
        numbers["format"] = 3
    return {"name": source.name} | own | {key: n for key, n in numbers.items() if n}


def _written_table(source: SavedSource) -> dict[str, Any]:
    found = {key: getattr(source, key) for key in (*_OF_TABLE, "identity")}
    found["stages"] = list(map(stage_to_dict, source.stages))
    if source.query is not None:
        found["query"] = [as_json(clause.to_proto()) for clause in source.query]
    if source.sequel:
        found |= stage_to_dict(source.sequel)
    return found | {key: v for key in _LEFT_OUT_IF_EMPTY if (v := getattr(source, key))}


def as_one_text(stored: Mapping[str, Any]) -> dict[str, Any]:
    """`torch.distributed.checkpoint` loads only the keys that a fresh object's state has."""
    return {_AS_TEXT: json.dumps(stored), "epoch": stored["epoch"], "step": stored["step"]}


def opened(stored: Any) -> State:
    if isinstance(stored, Mapping) and _AS_TEXT in stored:
        stored = json.loads(_value(stored, _AS_TEXT, str))
    if not isinstance(stored, Mapping):
        hint = ": parse it with json.loads first" if isinstance(stored, str | bytes) else ""
        raise ValueError(f"resume() takes the dict that state() gave{hint}")
    format = _value(stored, "format", int)
    if format > FORMAT:
        raise ValueError(
            f"the state has format {format}, and this release reads up to {FORMAT}: "
            "upgrade lancefeed"
        )
    if format == 1:
        stored = {"identity": "", "epoch": None, "pass": 0, **stored}
    epoch, passes = _value(stored, "epoch", int | None), _value(stored, "pass", int)
    state = State((), epoch, passes, _value(stored, "step", int), _since(stored))
    if "sources" not in stored and "mix" not in stored:
        return replace(state, sources=(_table(stored, format),))
    sources, stages = _value(stored, "sources", list), _stages(stored)
    if format < 3:
        if not (stages and isinstance(mix := stages[0], Mix)):
            raise _damaged("stages")
        blend, stages = Blend(mix.weights, mix.seed, is_whole=True), stages[1:]
        sources = [{"name": at, "format_2": text} for at, text in enumerate(sources)]
    else:
        blend = _blend(_value(stored, "mix", Mapping))
    resting = tuple(_source(each, format) for each in _value(stored, "resting", list, []))
    active = tuple(_source(each, format) for each in sources)
    return replace(state, sources=active, blend=blend, stages=stages, resting=resting)


def _since(stored: Mapping) -> Since | None:
    if (since := _value(stored, "since", Mapping | None, None)) is None:
        return None
    step, rows = _value(since, "step", int), _value(since, "rows", int)
    return Since(step, rows, _value(since, "batch", int | None, None))


def _blend(stored: Mapping) -> Blend:
    schedule = tuple((rows, tuple(each)) for rows, each in _value(stored, "schedule", list, []))
    return Blend(tuple(_value(stored, "weights", list)), _value(stored, "seed", int), schedule)


def _source(stored: Any, format: int) -> SavedSource:
    if not isinstance(stored, Mapping):
        raise _damaged("sources")
    if "format_2" not in stored:
        source = _table(stored, _value(stored, "format", int, format))
    elif re.fullmatch(r"\d+:\w+", text := str(stored["format_2"])):
        source = SavedSource(version=int(text.partition(":")[0]), format_2=text)
    else:
        raise _damaged("sources")
    epoch, given = _value(stored, "epoch", int, 0), _value(stored, "given", int, 0)
    return replace(source, name=_value(stored, "name", int | str), epoch=epoch, given=given)


def _table(stored: Mapping, format: int) -> SavedSource:
    found = {key: _value(stored, key, kind) for key, kind in _OF_TABLE.items()}
    found |= {key: _value(stored, key, kind, kind()) for key, kind in _LEFT_OUT_IF_EMPTY.items()}
    if format < 3:
        found["details"] = None
    if format < 4:
        found |= {"context": None, "means_as_format_3": True}
    identity = _value(stored, "identity", str) or None
    found |= {"query": _query(stored), "sequel": _sequel(stored)}
    return SavedSource(identity=identity, stages=_stages(stored), **found)


def _query(stored: Mapping) -> Clauses | None:
    if (listed := _value(stored, "query", list | None, None)) is None:
        return None
    try:
        return clauses_of(
            pb.Query(clauses=[OURS, *from_json({"clauses": listed}, pb.Query()).clauses])
        )
    except (ValueError, TypeError):
        raise _damaged("query") from None


def _sequel(stored: Mapping) -> Stage | None:
    return _stages({"stages": [{"sequel": stored["sequel"]}]})[0] if "sequel" in stored else None


def _stages(stored: Mapping) -> tuple[Stage, ...]:
    try:
        return tuple(map(stage_from_dict, _value(stored, "stages", list)))
    except (ValueError, TypeError, LookupError, AttributeError):
        raise _damaged("stages") from None


def _value(stored: Mapping, key: str, kind: Any, default: Any = _REQUIRED) -> Any:
    value = stored.get(key, default)
    if not isinstance(value, kind):
        raise _damaged(key)
    if key in ("epoch", "pass") and not 0 <= (value or 0) <= MAX_POSITION:
        raise _damaged(key)
    return value


def _damaged(key: str) -> ValueError:
    return ValueError(f"this is not a whole lancefeed state: its {key!r} is missing or damaged")
