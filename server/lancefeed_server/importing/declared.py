"""`--type`: a column's type as the command states it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa

from lancefeed_core.messages import quoted
from lancefeed_server.importing.types import cast, is_text


@dataclass(frozen=True)
class Declared:
    type: pa.DataType
    format: str = ""  # as for `strptime`

    @classmethod
    def parse(cls, text: str) -> "Declared":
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
                "string, nor json, date:FORMAT or timestamp:FORMAT"
            ) from None

    @property
    def is_json(self) -> bool:
        return isinstance(self.type, pa.JsonType)

    def applied(self, column: pa.Array) -> pa.Array:
        if self.is_json and column.type != self.type:
            write: Callable[[Any], str] = checked_json if is_text(column.type) else as_json
            texts = [None if each is None else write(each) for each in column.to_pylist()]
            column = pa.array(texts, pa.string())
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


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=str)


def checked_json(text: str) -> str:
    as_json(json.loads(text)).encode()  # which refuses NaN, and half of a surrogate pair
    return text
