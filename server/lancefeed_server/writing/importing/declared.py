"""`--type`: a column's type as the command states it."""

import ast
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import running_total
from lancefeed_core.columns.schemas import is_list, is_number
from lancefeed_core.messages import quoted
from lancefeed_server.writing.importing.types import cast, is_text


@dataclass(frozen=True)
class Declared:
    type: pa.DataType
    format: str = ""  # as for `strptime`

    @classmethod
    def parse(cls, text: str) -> "Declared":
        if listed := re.fullmatch(r"(.+)\[([1-9]\d{0,8})?\]", text):
            return cls(pa.list_(cls.parse(listed[1]).type, int(listed[2] or -1)))
        kind, _, format = text.partition(":")
        if format and kind in ("date", "timestamp"):
            zone = "UTC" if "%z" in format else None
            return cls(pa.date32() if kind == "date" else pa.timestamp("us", zone), format)
        named = {"json": pa.json_(), "date": pa.date32(), "timestamp": pa.timestamp("us")}
        try:
            return cls(named.get(text) or pa.type_for_alias(text))
        except ValueError:
            raise ValueError(
                f"--type: {quoted(text)} is not an Arrow type such as int32, float32, bool or "
                "string, a list such as int64[] or float32[768], nor json, date:FORMAT or "
                "timestamp:FORMAT"
            ) from None

    @property
    def is_json(self) -> bool:
        return isinstance(self.type, pa.JsonType)

    def applied(self, column: pa.Array) -> pa.Array:
        if self.is_json and column.type != self.type:
            write: Callable[[Any], str] = checked_json if is_text(column.type) else as_json
            texts = [None if each is None else write(each) for each in column.to_pylist()]
            column = pa.array(texts, pa.string())
        elif is_list(self.type) and is_text(column.type):
            column = _lists(column, self.type.value_type)
        elif self.format:
            texts = column.cast(pa.string()).dictionary_encode()
            times = [
                datetime.strptime(t.strip(), self.format) for t in texts.dictionary.to_pylist()
            ]
            is_date = pa.types.is_date(self.type)
            return pa.array([t.date() if is_date else t for t in times], self.type).take(
                texts.indices
            )
        return cast(column, self.type)


@dataclass(frozen=True)
class FileNames(Declared):
    """A field of JSON in which some records have one name, and others a list of them."""

    type: pa.DataType = pa.list_(pa.string())  # noqa: RUF009 (immutable)

    @property
    def is_json(self) -> bool:
        return True

    def applied(self, column: pa.Array) -> pa.Array:
        values = (text and json.loads(text) for text in column.to_pylist())
        return pa.array([[each] if isinstance(each, str) else each for each in values], self.type)


def _lists(texts: pa.Array, item: pa.DataType) -> pa.Array:
    """Reads them as JSON, Python or NumPy print them, with or without brackets."""
    if not is_number(item):
        return pa.array([text and _literal(text) for text in texts.to_pylist()], pa.list_(item))
    bare = pc.utf8_trim(texts.cast(pa.string()), "[](){} \t\r\n")
    words = pc.split_pattern_regex(bare, r"\s*,\s*|\s+")
    words = pc.if_else(pc.equal(bare, ""), pa.scalar([], words.type), words)
    lengths = pc.list_value_length(words).fill_null(0).to_numpy()
    offsets = running_total(lengths).astype("int32")
    return pa.ListArray.from_arrays(offsets, cast(words.flatten(), item), mask=texts.is_null())


def _literal(text: str) -> list:
    with suppress(ValueError):
        if isinstance(found := json.loads(text), list):
            return found
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
        # Python would join NumPy's ['a' 'b'] into one string.
        if isinstance(found := ast.literal_eval(text), list) and not re.search(
            r"['\"]\s+['\"]", text
        ):
            return found
    raise ValueError(f"{quoted(text)} is not a list, as JSON or Python write one")


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=str)


def checked_json(text: str) -> str:
    as_json(json.loads(text)).encode()  # which refuses NaN, and half of a surrogate pair
    return text
