"""Dates and times in users' SQL, rewritten so that Lance compares what they mean.

Lance refuses a string beside a column of times. And it takes the result of `to_timestamp`, which
is in UTC, for a time in the zone of the column beside it.
"""

import re
from collections.abc import Callable

import pyarrow as pa
from sqlglot.tokens import Token, TokenType

from lancefeed_core.messages import quoted
from lancefeed_server.sql.checks import tokenize

TypeOf = Callable[[list[str]], pa.DataType | None]  # of the stored column at a path

_COMPARISONS = {
    TokenType.EQ,
    TokenType.NEQ,
    TokenType.LT,
    TokenType.LTE,
    TokenType.GT,
    TokenType.GTE,
}
_SEPARATORS = {TokenType[name] for name in ("AND", "OR", "COMMA", "WHEN", "THEN", "ELSE")}
_OPENERS = {*_SEPARATORS, TokenType.L_PAREN, TokenType.NOT}
_CLOSERS = {*_SEPARATORS, TokenType.R_PAREN, TokenType.END}
_UNITS = {"s": "Second", "ms": "Millisecond", "us": "Microsecond", "ns": "Nanosecond"}
_INSTANT_CALLS = {
    **{"to_timestamp": "ns", "to_timestamp_nanos": "ns", "to_timestamp_micros": "us"},
    **{"to_timestamp_millis": "ms", "to_timestamp_seconds": "s", "from_unixtime": "s"},
}
_HAS_OFFSET = re.compile(r"\d:\d\d[\d:.]*\s*(Z|UTC|[+-]\d\d(:?\d\d)?|\w+/\w+)\s*$", re.I)


def with_typed_times(sql: str, type_of: TypeOf) -> str:
    tokens, changes, is_zoned = tokenize(sql), {}, False
    for first, stop, path in _paths(tokens):
        kind = type_of(path)
        if kind is not None and pa.types.is_temporal(kind) and not pa.types.is_duration(kind):
            is_zoned |= getattr(kind, "tz", None) not in (None, "UTC", "+00:00")
            for index in _strings_beside(tokens, first, stop):
                changes[tokens[index].start, tokens[index].end + 1] = _typed(
                    tokens[index].text, kind
                )
    if is_zoned:
        for index in range(len(tokens)):
            if found := _instant_at(tokens, index):
                start, end = tokens[index].start, tokens[found[0]].end + 1
                changes[start, start] = "arrow_cast("
                changes[end, end] = f", '{_spelled(pa.timestamp(found[1], 'UTC'))}')"
    parts, done = [], 0
    for (start, end), text in sorted(changes.items()):
        parts += [sql[done:start], text]
        done = end
    return "".join([*parts, sql[done:]])


def _kind_at(tokens: list[Token], index: int) -> TokenType | None:
    return tokens[index].token_type if 0 <= index < len(tokens) else None


def _paths(tokens: list[Token]) -> list[tuple[int, int, list[str]]]:
    """Returns each run of names between dots, and the tokens that it spans."""
    found = []
    for first, token in enumerate(tokens):
        if token.token_type != TokenType.STRING and _kind_at(tokens, first - 1) != TokenType.DOT:
            stop = first + 1
            while _kind_at(tokens, stop) == TokenType.DOT and stop + 1 < len(tokens):
                stop += 2
            found.append((first, stop, [each.text for each in tokens[first:stop:2]]))
    return found


def _strings_beside(tokens: list[Token], first: int, stop: int) -> list[int]:
    """Returns the plain strings with which tokens [first, stop) are compared."""
    before, after = _kind_at(tokens, first - 1), _kind_at(tokens, stop)
    if before in _COMPARISONS and after in _CLOSERS:
        return [first - 2] if _is_plain_string(tokens, first - 2) else []
    if before not in _OPENERS:
        return []
    places = []
    stop += _kind_at(tokens, stop) == TokenType.NOT
    operator = _kind_at(tokens, stop)
    if operator in _COMPARISONS:
        places.append(stop + 1)
    elif operator == TokenType.BETWEEN:
        ands = (i for i in range(stop, len(tokens)) if tokens[i].token_type == TokenType.AND)
        places += [stop + 1, next(ands, stop) + 1]
    elif operator == TokenType.IN:
        index, end = stop + 2, _closing(tokens, stop + 1)
        while index < end:  # the items, but not the arguments of calls among them
            places.append(index)
            index = _closing(tokens, index) + 1
    return [index for index in places if _is_plain_string(tokens, index)]


def _is_plain_string(tokens: list[Token], index: int) -> bool:
    return (
        _kind_at(tokens, index) == TokenType.STRING
        and _kind_at(tokens, index - 1) in {*_OPENERS, *_COMPARISONS, TokenType.BETWEEN}
        and _kind_at(tokens, index + 1) not in (TokenType.DCOLON, TokenType.DPIPE)
    )


def _typed(text: str, kind: pa.DataType) -> str:
    literal = "'" + text.strip().replace("'", "''") + "'"
    digits = {"s": 0, "ms": 3, "us": 6, "ns": 9}[getattr(kind, "unit", "s")]
    if pa.types.is_date(kind):
        if not re.fullmatch(r"\d{4}-\d\d?-\d\d?([ T]00:00(:00(\.0*)?)?)?", text.strip()):
            raise ValueError(f"{quoted(text)} is compared with a date: write it as '2025-01-31'")
        return f"date '{re.split('[ T]', text.strip())[0]}'"
    if re.search(rf":\d\d\.\d{{{digits}}}\d*[1-9]", text):
        raise ValueError(f"{quoted(text)} is finer than the column, which is {kind}")
    return f"arrow_cast({literal}, '{_spelled(kind)}')"


def _spelled(kind: pa.DataType) -> str:
    """Spells a type as `arrow_cast` names it."""
    if pa.types.is_time(kind):
        return f"Time{kind.bit_width}({_UNITS[kind.unit]})"
    zone = f'Some("{kind.tz}")' if kind.tz else "None"
    return f"Timestamp({_UNITS[kind.unit]}, {zone})".replace("'", "''")


def _instant_at(tokens: list[Token], index: int) -> tuple[int, str] | None:
    """Returns the last token and the unit of an instant that Lance gives as a time with no zone."""
    word, after = tokens[index].text.lower(), tokens[index + 1 : index + 5]
    if tokens[index].token_type == TokenType.STRING:
        is_cast = [each.token_type for each in after[:2]] == [TokenType.DCOLON, TokenType.TIMESTAMP]
        is_plain = is_cast and _kind_at(tokens, index + 3) != TokenType.L_PAREN
        return (index + 2, "us") if is_plain and _HAS_OFFSET.search(word) else None
    if _kind_at(tokens, index + 1) != TokenType.L_PAREN or len(after) < 3:
        return None
    is_string = after[1].token_type == TokenType.STRING
    if is_string and not _HAS_OFFSET.search(after[1].text):
        return None  # it is a time on the column's own clock
    if word == "cast" and is_string and after[-1].token_type == TokenType.TIMESTAMP:
        return _closing(tokens, index + 1), "ns"
    return (_closing(tokens, index + 1), _INSTANT_CALLS[word]) if word in _INSTANT_CALLS else None


def _closing(tokens: list[Token], opening: int) -> int:
    """Returns the bracket that closes this token, or the token itself if it opens none."""
    depth = 0
    for index in range(opening, len(tokens)):
        kind = tokens[index].token_type
        depth += (kind == TokenType.L_PAREN) - (kind == TokenType.R_PAREN)
        if depth <= 0:
            return index
    return opening
