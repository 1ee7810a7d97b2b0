"""`pyarrow.compute` expressions as Lance SQL, so that they meet the same checks and limits."""

import math
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.messages import quoted
from lancefeed_core.query.filter import Filter
from lancefeed_core.query.select import quote_name
from lancefeed_wire.flatbuffers import schema_metadata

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


_INTEGER_RESULTS = {"utf8_length": pa.int32(), "list_value_length": pa.int32()}
_INTEGER_RESULTS |= dict.fromkeys(("year", "month", "day", "hour"), pa.int64())
_ARITHMETIC = {"add", "subtract", "multiply", "divide", "negate", "abs"}


@dataclass(frozen=True)
class _Term:
    sql: str  # that gives pyarrow's value, or fails
    plain: str  # as it reads, which is how states know a filter
    type: pa.DataType
    constant: pa.Scalar | None = None


@dataclass
class _Call:
    name: str
    arguments: list[_Term] = field(default_factory=list)
    options: pa.StructScalar | None = None


def to_filter(
    expression: pc.Expression,
    selected: pa.Schema,
    types_of: Callable[[list[str]], list[pa.DataType]],
) -> Filter:
    """Translates a pyarrow expression into SQL.

    Arrow serializes one as a record batch of its constants, with its tree in the metadata.
    """
    try:
        constants = pa.ipc.open_file(expression.__reduce__()[1][0]).read_all()
    except pa.ArrowException:
        raise ValueError("a filter's fields must be given by name") from None
    entries = list(_entries(constants.schema))
    names = list(dict.fromkeys(value for key, value in entries if key == "field"))
    types = dict(zip(names, types_of(names), strict=True)) if names else {}
    floats = {quote_name(each.name) for each in selected if pa.types.is_floating(each.type)}
    calls = [_Call("")]
    for key, value in entries:
        if key == "call":
            calls.append(_Call(value.removesuffix("_checked")))
        elif key == "options":
            calls[-1].options = constants[int(value)][0]
        elif key == "literal":
            constant = constants[int(value)][0]
            text = _literal(constant)
            calls[-1].arguments.append(_Term(text, text, constant.type, constant))
        elif key == "field":
            calls[-1].arguments.append(_Term(value, value, types[value]))
        elif (ended := calls.pop()).name == calls[-1].name and ended.name.endswith("_kleene"):
            calls[-1].arguments += ended.arguments  # a long chain of them is not deep
        else:
            calls[-1].arguments.append(_term(ended, floats))
    (whole,) = calls[0].arguments
    return Filter(whole.sql, whole.plain)


def _entries(schema: pa.Schema) -> Iterator[tuple[str, str]]:
    entries = schema_metadata(schema.serialize().to_pybytes())
    for key, value in entries:
        if key == "nested_field_ref":
            yield "field", ".".join(quote_name(next(entries)[1]) for _ in range(int(value)))
        else:
            yield ("field", quote_name(value)) if key == "field_ref" else (key, value)


def _term(call: _Call, floats: set[str]) -> _Term:
    """Translates one call so that it means what it does in pyarrow.

    Lance wraps integers round, rounds a constant to its column's type, and orders floats totally:
    NaN is the greatest, and -0.0 is below 0.0. Arrow does none of that.
    """
    name, terms = call.name, call.arguments
    plain = _sql(call, [term.plain for term in terms], floats)
    are_numbers = all(pa.types.is_integer(t.type) or pa.types.is_floating(t.type) for t in terms)
    if not are_numbers or name not in (*_ARITHMETIC, *_COMPARISONS):
        if name in _COMPARISONS and any(pa.types.is_floating(term.type) for term in terms):
            return _Term(_float_comparison(name, terms, pa.float64()), plain, pa.bool_())
        kind = _INTEGER_RESULTS.get(name, pa.null())
        return _Term(_sql(call, [term.sql for term in terms]), plain, kind)
    kind = _result_type(terms)
    if name in _COMPARISONS and pa.types.is_floating(kind):
        return _Term(_float_comparison(name, terms, kind), plain, pa.bool_())
    if name in _COMPARISONS:
        return _Term(_sql(call, [term.sql for term in terms]), plain, pa.bool_())
    if pa.types.is_floating(kind) or name == "divide":
        return _Term(_sql(call, [_as(kind, term) for term in terms]), plain, kind)
    exact = _sql(call, [f"arrow_cast({term.sql}, 'Decimal128(20, 0)')" for term in terms])
    # The cast fails if the result does not fit. Without the sum, Lance would plan it away.
    return _Term(f"({_cast(exact, kind)} + 0)", plain, kind)


def _result_type(terms: list[_Term]) -> pa.DataType:
    """Returns the type in which pyarrow works on these numbers."""
    from pyarrow import dataset  # here: it is slow to load

    schema = pa.schema([(str(index), term.type) for index, term in enumerate(terms)])
    operands = [
        pc.field(str(index)) if term.constant is None else pc.scalar(term.constant)
        for index, term in enumerate(terms)
    ]
    if not operands[1:] or pa.float16() in schema.types:
        return pa.float32() if pa.float16() in schema.types else terms[0].type
    scanner = dataset.dataset(schema.empty_table()).scanner({"sum": pc.add(*operands)})
    return scanner.projected_schema.types[0]


def _cast(sql: str, kind: pa.DataType) -> str:
    family = "Float" if pa.types.is_floating(kind) else "Int"
    sign = "U" if pa.types.is_unsigned_integer(kind) else ""
    return f"arrow_cast({sql}, '{sign}{family}{kind.bit_width}')"


def _as(kind: pa.DataType, term: _Term) -> str:
    return term.sql if term.type == kind and term.constant is None else _cast(term.sql, kind)


def _float_comparison(name: str, terms: list[_Term], kind: pa.DataType) -> str:
    sides = [_as(kind, term) for term in terms]
    values = [term.constant.as_py() for term in terms if term.constant is not None]
    if any(value and value == value for value in values):  # an index can still serve this
        varying = [side for side, term in zip(sides, terms, strict=True) if term.constant is None]
        sides = [
            term.sql if term.type == kind else side for side, term in zip(sides, terms, strict=True)
        ]
        if name in ("equal", "not_equal") or not varying:
            return f"({f' {_COMPARISONS[name]} '.join(sides)})"
        is_nan = f"isnan({varying[0]})"
    else:
        is_nan = f"isnan({' + '.join(f'abs({side})' for side in sides)})"  # null if either is
        sides = [f"({side} + {_cast('0', kind)})" for side in sides]
    guard = f"OR {is_nan}" if name == "not_equal" else f"AND NOT {is_nan}"
    return f"({f' {_COMPARISONS[name]} '.join(sides)} {guard})"


def _sql(call: _Call, arguments: list[str], floats: Container[str] = ()) -> str:
    name = call.name
    options: Any = call.options or {}
    if name in _OPERATORS:
        return "(" + f" {_OPERATORS[name]} ".join(arguments) + ")"
    if name in _COMPARISONS:
        is_ordering = name not in ("equal", "not_equal")
        guards = [f"NOT isnan({each})" for each in arguments if each in floats and is_ordering]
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
