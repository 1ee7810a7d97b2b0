"""Values that users give for nulls and padding, as the bytes of one tensor element."""

import datetime
import decimal
import math
import numbers
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed_core.columns.describe import Leaf, numpy_dtype
from lancefeed_core.messages import quoted

_TIMES = (datetime.date, datetime.time, datetime.timedelta)


def suits(value: Any, leaf: Leaf) -> bool:
    """Whether `value` is of the leaf's kind. It may still not fit."""
    value = _python(value)
    if isinstance(value, str | bytes) or leaf.dtype == "string":
        return isinstance(value, str | bytes) and leaf.dtype == "string"
    if isinstance(value, _TIMES):
        return pa.types.is_temporal(leaf.arrow_type)
    if isinstance(value, bool) or leaf.dtype == "bool":
        return leaf.dtype == "bool" and value in (0, 1)
    return isinstance(value, numbers.Real | decimal.Decimal)


def encode(value: Any, leaf: Leaf) -> bytes:
    value = _python(value)
    if suits(value, leaf):
        if leaf.dtype == "string":
            return value.encode() if isinstance(value, str) else value
        with suppress(OverflowError, ValueError, TypeError), np.errstate(all="ignore"):
            number = pa.scalar(value, leaf.arrow_type).value if isinstance(value, _TIMES) else value
            held = np.array(number).astype(numpy_dtype(leaf.dtype))
            if "float" in leaf.dtype:
                fits = math.isfinite(float(held)) == math.isfinite(number)
            else:
                fits = held.item() == number
            if fits:
                return held.tobytes()
    raise ValueError(f"{value!r} does not fit column {quoted(leaf.name)}, which holds {leaf.dtype}")


def decode(encoded: bytes, dtype: str) -> Any:
    return encoded if dtype == "string" else np.frombuffer(encoded, numpy_dtype(dtype))[0]


def _python(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
