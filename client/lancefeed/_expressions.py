"""`pyarrow.compute` expressions as Lance SQL, so that they meet the same checks and limits."""

import ctypes
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.messages import quoted

_COMPARISONS = {
    "equal": "=",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_OPERATORS = {
    "and_kleene": "AND",
    "or_kleene": "OR",
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
}
_CALLS = {
    "invert": "(NOT {0})",
    "negate": "(- {0})",
    "abs": "abs({0})",
    "is_valid": "({0} IS NOT NULL)",
    "is_null": "({0} IS NULL)",
    "is_nan": "isnan({0})",
    "utf8_lower": "lower({0})",
    "utf8_upper": "upper({0})",
    "utf8_length": "character_length({0})",
    "list_value_length": "array_length({0})",
    "starts_with": "starts_with({0}, {pattern})",
    "ends_with": "ends_with({0}, {pattern})",
    "match_substring": "contains({0}, {pattern})",
    "match_substring_regex": "regexp_like({0}, {pattern})",
    "match_like": "({0} LIKE {pattern})",
    **{part: f"date_part('{part}', {{0}})" for part in ("year", "month", "day", "hour")},
}
_UNITS = {"s": "Second", "ms": "Millisecond", "us": "Microsecond", "ns": "Nanosecond"}


@dataclass
class _Call:
    name: str
    arguments: list[str] = field(default_factory=list)
    options: pa.StructScalar | None = None


def to_sql(expression: pc.Expression, schema: pa.Schema) -> str:
    """Arrow serializes one as a record batch of its constants, with its tree in the metadata."""
    try:
        constants = pa.ipc.open_file(expression.__reduce__()[1][0]).read_all()
    except pa.ArrowException:
        raise ValueError("a filter's fields must be given by name") from None
    floats = {_name(each.name) for each in schema if pa.types.is_floating(each.type)}
    calls, entries = [_Call("")], _metadata(constants.schema)
    for key, value in entries:
        if key == "call":
            calls.append(_Call(value.removesuffix("_checked")))
        elif key == "options":
            calls[-1].options = constants[int(value)][0]
        elif key == "literal":
            calls[-1].arguments.append(_literal(constants[int(value)][0]))
        elif key != "end":
            path = (
                [next(entries)[1] for _ in range(int(value))]
                if key == "nested_field_ref"
                else [value]
            )
            calls[-1].arguments.append(".".join(map(_name, path)))
        elif (ended := calls.pop()).name == calls[-1].name and ended.name.endswith("_kleene"):
            calls[-1].arguments += ended.arguments  # a long chain of them is not deep
        else:
            calls[-1].arguments.append(_sql(ended, floats))
    return calls[0].arguments[0]


def _metadata(schema: pa.Schema) -> Iterator[tuple[str, str]]:
    """In order and with its repeated keys, which only Arrow's C interface keeps."""
    capsule = schema.__arrow_c_schema__()
    pointer_in = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    fields = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"arrow_schema")
    address, texts = fields[2] + 4, []  # after `format` and `name`
    for _ in range(2 * ctypes.c_int32.from_address(fields[2]).value):
        size = ctypes.c_int32.from_address(address).value
        texts.append(ctypes.string_at(address + 4, size).decode())
        address += 4 + size
    return zip(texts[::2], texts[1::2], strict=True)


def _sql(call: _Call, floats: set[str]) -> str:
    name, arguments = call.name, call.arguments
    options: Any = call.options or {}
    if name in _OPERATORS:
        return "(" + f" {_OPERATORS[name]} ".join(arguments) + ")"
    if name in _COMPARISONS:
        # To Lance, NaN is the greatest number. To Arrow, it compares with nothing.
        guards = [
            f"NOT isnan({each})"
            for each in arguments
            if each in floats and "equal" not in (name, name[4:])
        ]
        return "(" + " AND ".join([f" {_COMPARISONS[name]} ".join(arguments), *guards]) + ")"
    if name == "is_in" and options["null_matching_behavior"].as_py() <= 1:
        values, (subject,) = options["value_set"].values, arguments
        listed = ", ".join(map(_literal, values.drop_null()))
        has_null = values.null_count and not options["null_matching_behavior"].as_py()
        nulls = f"OR {subject} IS NULL" if has_null else f"AND {subject} IS NOT NULL"
        return f"({f'{subject} IN ({listed})' if listed else 'false'} {nulls})"
    settings = {key: options[key] for key in options if key != "_type_name"}
    pattern = settings.pop("pattern", None)
    if name not in _CALLS or any(value.as_py() for value in settings.values()):
        how = " with these options" if name in _CALLS else ""
        raise ValueError(
            f"a filter cannot use pyarrow's {quoted(name)}{how}: write it as Lance SQL"
        )
    return _CALLS[name].format(*arguments, pattern=pattern and _literal(pattern.cast(pa.string())))


def _name(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _literal(scalar: pa.Scalar) -> str:
    kind = scalar.type
    if not scalar.is_valid:
        return "NULL"
    if pa.types.is_timestamp(kind):
        zone = f'Some("{kind.tz}")' if kind.tz else "None"
        spelled = _literal(pa.scalar(f"Timestamp({_UNITS[kind.unit]}, {zone})"))
        return f"arrow_cast({scalar.value}, {spelled})"
    value = (scalar.cast(pa.string()) if pa.types.is_time(kind) else scalar).as_py()
    if pa.types.is_date(kind):
        return f"date '{value}'"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision}, {kind.scale}) '{value:f}'"
    if isinstance(value, float) and not math.isfinite(value):
        return f"cast('{value}' as double)"
    if isinstance(value, int | float):
        return repr(value)
    raise ValueError(f"a filter cannot hold a constant of type {kind}: write it as Lance SQL")
