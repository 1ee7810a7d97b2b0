"""States and checkpoints' notes of earlier formats, with the keys of the current one."""

import re
from collections.abc import Mapping
from typing import Any

from lancefeed._chain.table import FORMAT
from lancefeed._position.fields import damaged, field


def upgraded(state: Mapping[str, Any]) -> Mapping[str, Any]:
    if (format := state["format"]) == FORMAT:
        return state
    if format == 1:
        state = {"identity": "", "epoch": None, "pass": 0, **state}
    if "sources" not in state and "mix" not in state:
        return _source(state, format)
    if format < 3:
        state = _with_named_sources(state)
    listed = {key: field(state, key, list, []) for key in ("sources", "resting") if key in state}
    return {**state, **{key: [_source(s, format) for s in own] for key, own in listed.items()}}


def upgraded_note(note: dict[str, Any]) -> dict[str, Any]:
    return {"meaning": 3 if note.get("is_format_3") else 4, **note}


def _with_named_sources(state: Mapping[str, Any]) -> dict[str, Any]:
    """Upgrades the mix in a state of format 2.

    Format 2 has the mix as its first stage, and only a text for each source.
    """
    first, *later = field(state, "stages", list) or [None]
    mix = field(first, "mix", Mapping)
    sources = [{"name": at, "format_2": s} for at, s in enumerate(field(state, "sources", list))]
    return {**state, "mix": {**mix, "is_whole": True}, "stages": later, "sources": sources}


def _source(source: Any, format: int) -> dict[str, Any]:
    """Upgrades one stored source.

    A source that a mix leaves out keeps the format in which it was last read.
    """
    format = field(source, "format", int, format)
    if "format_2" in source:
        if not (found := re.fullmatch(r"(\d+):(\w+)", str(source["format_2"]))):
            raise damaged("sources")
        unknown: Any = {"snapshot": "", "identity": "", "filters": [], "rows": None, "stages": []}
        source, format = {**source, **unknown, "version": int(found[1]), "fingerprint": found[2]}, 2
    meaning = 3 if format < 4 or source.get("means_as_format_3") else 4
    return {**source, "format": format, "meaning": meaning}
