"""The fields of a stored state, which may be damaged."""

from collections.abc import Mapping
from typing import Any

_REQUIRED = object()


def field(stored: Any, key: str, kind: Any, default: Any = _REQUIRED) -> Any:
    value = stored.get(key, default) if isinstance(stored, Mapping) else _REQUIRED
    if not isinstance(value, kind):
        raise damaged(key)
    return value


def damaged(key: str) -> ValueError:
    return ValueError(f"this is not a whole lancefeed state: its {key!r} is missing or damaged")
