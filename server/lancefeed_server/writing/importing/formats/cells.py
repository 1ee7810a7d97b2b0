"""What a column of text cells holds. A reading is taken only if every cell bears it out."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_server.writing.importing.types import EXACT, has_overflowed

TYPES = {"bool": pa.bool_(), "integer": pa.int64(), "float": pa.float64(), "date": pa.date32()}
TYPES |= {
    f"{unit} {zone}": pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")
}
_WHOLE, _GROUPS = r"-?(0|[1-9]\d{0,14})", r"-?[1-9]\d{0,2}(%s\d{3})+"
_THIN = "\xa0\u202f'"  # between thousands
COMMA, THOUSANDS, LOCAL = "decimal commas", "thousands", "a number in some country"
_PATTERNS = {
    COMMA: rf"{_WHOLE}(,\d+)?([eE][-+]?\d+)?",
    THOUSANDS: f"{_WHOLE}|{_GROUPS % '[.,]'}",
    LOCAL: rf"({_WHOLE}|{_GROUPS % f'[.,{_THIN}]'})([.,]\d+)?",
}
_READINGS_BY_TYPE = {kind: reading for reading, kind in TYPES.items()}
READINGS = (*TYPES, *_PATTERNS)
_MISSING = pa.array(["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N"])
_FEW = 3
_GLANCE = 16  # cells. A cast that fails is slow, and nearly always fails at once


def cleaned(cells: pa.Array, decimal: str | None) -> pa.Array:
    """Cleans the cells as a cast to anything but text needs them."""
    cells = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.is_in(cells, _MISSING), None, cells)
    if decimal:
        mark = "." if decimal == "," else ","
        is_grouped = _matching(cells, rf"{_GROUPS % f'[{mark} {_THIN}]'}([{decimal}]\d+)?")
        plain = pc.replace_substring_regex(cells, f"[{mark} {_THIN}]", "")
        cells = pc.replace_substring(pc.if_else(is_grouped, plain, cells), decimal, ".")
    return cells


def refuted(cells: pa.Array, readings: Collection[str], decimal: str | None) -> set[str] | None:
    """Returns those of the readings that a cell rules out; None if no cell has a value."""
    if cells.null_count == len(cells):
        return None
    quick = next((each for each in ("integer", "float") if each in readings), None)
    number = quick if quick and not decimal and _holds(cells, quick) else None
    if not number:
        cells = cleaned(cells, decimal).drop_null()
        if not len(cells):
            return None
        number = next((n for n in ("integer", "float") if n in readings and _holds(cells, n)), None)
    if number == "integer":
        held = {"integer", *_other_readings_of_integers(cells)}
    elif number == "float":
        held = {"float", LOCAL}
        if THOUSANDS in readings and _holds(cells, THOUSANDS):
            held.add(THOUSANDS)
    else:
        held = {each for each in {*readings} - {"integer", "float"} if _holds(cells, each)}
    return {*readings} - held


def as_proposed(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Gives them in that type, or None if a survey of these cells would rule it out."""
    if (reading := _READINGS_BY_TYPE.get(kind)) is None:
        return pa.nulls(len(cells)) if cleaned(cells, None).null_count == len(cells) else None
    if (values := _read(cells, reading)) is None:
        values = _read(cleaned(cells, None), reading)
    return values


def stray(cells: pa.Array, decimal: str | None) -> int | None:
    """Returns where a column of numbers first has one of a few words, such as "Total" or
    "#DIV/0!"."""
    cells = cleaned(cells, decimal)
    is_word = pc.invert(_matching(cells, r"[-+]?[\d.,]+([eE][-+]?\d+)?"))
    words = cells.filter(is_word)
    is_rare = 0 < 2 * len(words) < len(cells) - cells.null_count
    return pc.index(is_word, True).as_py() if is_rare and len(words.unique()) <= _FEW else None


def _holds(cells: pa.Array, reading: str) -> bool:
    if len(cells) > _GLANCE and not _holds(cells[:_GLANCE], reading):
        return False
    if reading not in _PATTERNS:
        return _read(cells, reading) is not None
    return pc.all(_matching(cells, _PATTERNS[reading]), min_count=0).as_py()


def _read(cells: pa.Array, reading: str) -> pa.Array | None:
    """Gives their values, if each of them bears that reading out."""
    if reading == "bool" and not pc.all(_matching(cells, "(?i)true|false"), min_count=0).as_py():
        return None  # Arrow takes 0 and 1 too.
    try:
        values = cells.cast(TYPES[reading])
    except pa.ArrowInvalid:
        return None
    if reading == "float" and (np.abs(values.to_numpy(zero_copy_only=False)) >= EXACT).any():
        large = cells.filter(pc.greater_equal(pc.abs(values), float(EXACT)))
        # An id such as 12e45678 is no number.
        if pc.any(_matching(large, r"-?\d+")).as_py() or has_overflowed(cells, values):
            return None
    return None if reading in ("integer", "float") and _has_code(cells) else values


def _other_readings_of_integers(integers: pa.Array) -> list[str]:
    """Lists the other readings that a column of integers allows.

    Each of them makes floats, which may not hold a long integer.
    """
    readings = ["float", *_PATTERNS]
    if pc.max(pc.binary_length(integers)).as_py() < len(str(EXACT)):
        return readings
    return [each for each in readings if _holds(integers, each)]


def _has_code(numbers: pa.Array) -> bool:
    """Tells whether a cell is a code such as 007, 0x1f or a telephone's +49, which a number would
    not give back."""
    _, offsets, data = numbers.buffers()
    edges = np.frombuffer(offsets, np.int32, len(numbers) + 1, 4 * numbers.offset)
    if not (characters := np.frombuffer(data or b"", np.uint8)).size:
        return False
    first = characters.take(starts := edges[:-1].astype(np.intp), mode="clip")
    if (first == ord("+")).any():
        return pc.any(_matching(numbers, r"\+\d+|0[\dxX].*")).as_py()
    second = characters[1:].take(starts, mode="clip") if characters.size > 1 else first
    if not len(odd := np.flatnonzero((first == ord("0")) & (second != ord(".")))):
        return False
    return bool(((second[odd] | 0x20 != ord("e")) & (edges[odd + 1] - edges[odd] > 1)).any())


def _matching(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")
