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

_TIMES = {
    datetime.date: lambda kind: pa.types.is_timestamp(kind) or pa.types.is_date(kind),
    np.datetime64: lambda kind: pa.types.is_timestamp(kind) or pa.types.is_date(kind),
    datetime.time: pa.types.is_time,
    datetime.timedelta: pa.types.is_duration,
    np.timedelta64: pa.types.is_duration,
}


def suits(value: Any, leaf: Leaf) -> bool:
    """Tells whether `value` is of the leaf's kind. It may still not fit."""
    if isinstance(value, str | bytes) or leaf.dtype == "string":
        return isinstance(value, str | bytes) and leaf.dtype == "string"
    for kind, holds in _TIMES.items():
        if isinstance(value, kind):
            return holds(leaf.arrow_type)
    if isinstance(value, bool) or leaf.dtype == "bool":
        return leaf.dtype == "bool" and value in (0, 1)
    return isinstance(value, numbers.Real | decimal.Decimal)


def encode(value: Any, leaf: Leaf) -> bytes:
    if suits(value, leaf):
        if leaf.dtype == "string":
            return value.encode() if isinstance(value, str) else value
        with suppress(OverflowError, ValueError, TypeError), np.errstate(all="ignore"):
            number = _ticks(value, leaf.arrow_type) if isinstance(value, tuple(_TIMES)) else value
            held = np.array(number).astype(numpy_dtype(leaf.dtype))
            if "float" in leaf.dtype:
                fits = math.isfinite(float(held)) == math.isfinite(number)
            else:
                fits = held.item() == number
            if fits:
                return held.tobytes()
    holds = leaf.arrow_type if pa.types.is_temporal(leaf.arrow_type) else leaf.dtype
    raise ValueError(f"{value!r} does not fit column {quoted(leaf.name)}, which holds {holds}")


def _ticks(value: Any, kind: pa.DataType) -> int:
    """Returns the time in the column's unit, rounded down."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        if np.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as") and not np.isnat(value):
            unit = "ns" if getattr(kind, "unit", "") == "ns" else "us"
            value = value.astype(f"{value.dtype.kind}8[{unit}]")
            if unit == "ns":
                return value.item()
        value = value.item()
        if not isinstance(value, datetime.date | datetime.timedelta):  # NaT, or months
            raise ValueError(value)
    if type(value) is datetime.date and pa.types.is_timestamp(kind):
        value = datetime.datetime.combine(value, datetime.time())
    return pa.scalar(value, kind).value


def decode(encoded: bytes, dtype: str) -> Any:
    return encoded if dtype == "string" else np.frombuffer(encoded, numpy_dtype(dtype))[0]
