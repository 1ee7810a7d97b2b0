"""The formats of a resume state. Each is checked here, and read as the latest."""

import re
from collections.abc import Mapping
from typing import Any

from lancefeed._chain.identity import FORMAT
from lancefeed_core.order.stage import MAX_POSITION

_TABLE = {"version": int, "snapshot": str, "filters": list, "rows": int, "stages": list}
_POSITION = {"step": int, "epoch": int | None, "pass": int}
_OPTIONAL: dict[str, type] = {
    "transforms": dict,
    "arguments": list,
    "details": list,
    "sources": list,
}
_OPTIONAL |= {"since": dict, "resting": list, "schedule": list, "given": int}


def checked(saved: Any) -> dict[str, Any]:
    """A source of format 2 stays a string: its version and its fingerprint."""
    if not isinstance(saved, Mapping):
        hint = ": parse it with json.loads first" if isinstance(saved, str | bytes) else ""
        raise ValueError(f"resume() takes the dict that state() gave{hint}")
    _check_keys(saved, {"format": int})
    if saved["format"] > FORMAT:
        raise ValueError(
            f"the state has format {saved['format']}, and this release reads up to {FORMAT}: "
            "upgrade lancefeed"
        )
    state = (
        {"identity": "", "epoch": None, "pass": 0, **saved} if saved["format"] == 1 else {**saved}
    )
    is_mix = state["format"] > 2 and "mix" in state
    _check_keys(state, {"mix": dict, "stages": list} if is_mix else _TABLE | {"identity": str})
    _check_keys(state, _POSITION)
    if is_mix:
        _check_keys(state, {"sources": list})
        _check_keys(state["mix"], {"weights": list, "seed": int})
    elif "sources" in state and not (state["stages"] and "mix" in state["stages"][0]):
        raise _damaged("stages")
    if "since" in state:
        _check_keys(state["since"], {"step": int, "rows": int})
    for source in state.get("resting", ()):
        is_old = isinstance(source, Mapping) and "format_2" in source
        _check_keys(source, ({} if is_old else _TABLE) | {"name": int | str, "given": int})
    for source in state.get("sources", ()):
        if is_mix:
            _check_keys(source, _TABLE | {"name": int | str})
        elif not re.fullmatch(r"\d+:\w+", str(source)):
            raise _damaged("sources")
    return state


def _check_keys(state: Any, kinds: Mapping[str, Any]) -> None:
    if not isinstance(state, Mapping):
        raise _damaged("sources")
    optional = {key: kind for key, kind in _OPTIONAL.items() if key in state}
    for key, kind in {**kinds, **optional}.items():
        value = state.get(key, ...)
        if (
            not isinstance(value, kind)
            or (key in ("epoch", "pass") and not 0 <= (value or 0) <= MAX_POSITION)
            or (key == "stages" and not all(map(_is_stage, value)))
        ):
            raise _damaged(key)


def _damaged(key: str) -> ValueError:
    return ValueError(f"this is not a whole lancefeed state: its {key!r} is missing or damaged")


def _is_stage(value: Any) -> bool:
    return isinstance(value, dict) and [type(settings) for settings in value.values()] == [dict]
