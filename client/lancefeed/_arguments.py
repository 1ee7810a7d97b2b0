"""Arguments as people give them, to plain values."""

import math
from collections.abc import Iterable, Mapping, Set
from typing import Any


def integer(name: str, value: Any) -> int:
    """Takes NumPy's and the frameworks' scalars too, such as an optimizer's count of steps."""
    if hasattr(value, "numpy") and not hasattr(value, "item"):
        value = value.numpy()
    if getattr(value, "shape", None) == ():
        value = value.item()
    if not isinstance(value, int | float) or value % 1 or not -(1 << 63) <= value < 1 << 63:
        raise ValueError(f"{name} must be a 64-bit integer, not {value!r}")
    return int(value)


def at_least(lowest: int, name: str, value: Any) -> int:
    number = integer(name, value)
    if number < lowest:
        raise ValueError(f"{name} must be at least {lowest}, not {number}")
    return number


def plain_value(value: Any) -> Any:
    """NumPy's scalars and arrays as Python's."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"{type(value).__name__} is not one")
    return value.tolist()


def shares(name: str, values: Any) -> list[float]:
    is_listed = isinstance(values, Iterable) and not isinstance(values, str | Mapping | Set)
    listed = list(values) if is_listed else []
    if not listed or not all(
        hasattr(value, "__float__") and 0 <= float(value) < math.inf for value in listed
    ):
        raise ValueError(f"{name} must be a list of numbers from 0 up, not {values!r}")
    return list(map(float, listed))
