"""Arguments as people give them, to plain values."""

import math
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np


def unwrapped(value: Any) -> Any:
    """Converts NumPy's and the frameworks' scalars and small arrays to Python's, except for NumPy's
    times."""
    if hasattr(value, "numpy") and not hasattr(value, "tolist"):
        value = value.numpy()
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "mM":
        return np.asarray(value)[()]
    return value.tolist() if hasattr(value, "tolist") else value


def flag(name: str, value: Any) -> bool:
    """Returns the value as a bool, or raises.

    A word such as "false" or "left" would count as true.
    """
    value = unwrapped(value)
    if value is not None and not isinstance(value, int | float):
        raise ValueError(f"{name} is True or False, not {value!r}")
    return bool(value)


def integer(name: str, value: Any) -> int:
    value = unwrapped(value)
    if not isinstance(value, int | float) or value % 1 or not -(1 << 63) <= value < 1 << 63:
        raise ValueError(f"{name} must be a 64-bit integer, not {value!r}")
    return int(value)


def at_least(lowest: int, name: str, value: Any) -> int:
    number = integer(name, value)
    if number < lowest:
        raise ValueError(f"{name} must be at least {lowest}, not {number}")
    return number


def plain_value(value: Any) -> Any:
    """Converts a value that `json.dumps` does not know."""
    if (plain := unwrapped(value)) is value or isinstance(plain, np.generic):
        raise TypeError(f"{type(value).__name__} is not one")
    return plain


def shares(name: str, values: Any) -> list[float]:
    is_listed = isinstance(values, Iterable) and not isinstance(values, str | Mapping | Set)
    listed = list(values) if is_listed else []
    if not listed or not all(
        hasattr(value, "__float__") and 0 <= float(value) < math.inf for value in listed
    ):
        raise ValueError(f"{name} must be a list of numbers from 0 up, not {values!r}")
    return list(map(float, listed))


def column_names(columns: str | Iterable[str]) -> list[str]:
    if isinstance(columns, set | frozenset):
        columns = sorted(columns)  # a set's order differs between processes
    names = list(columns) if isinstance(columns, Iterable) else [columns]
    if isinstance(columns, str):
        return [columns]
    for name in names:
        if not isinstance(name, str):
            raise ValueError(f"a column is given as a string, not as {name!r}")
    return names
