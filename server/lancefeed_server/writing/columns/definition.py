"""What has made a column, as its field's metadata records it."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa

from lancefeed_core.columns.made import MADE_KEY, is_made


@dataclass(frozen=True)
class Definition:
    """Users' tables hold these, so a field that is added needs a default."""

    maker: str  # "write_columns" or "add"
    columns: list[str]  # that are filled together, sorted
    functions: list[Any]  # as JSON: what decides the values, as far as we can know it
    version: int
    command: str = field(default="", compare=False)  # for a reader who meets a row with no value
    id: str = field(default="", compare=False)  # drawn when the columns are added to the table

    @classmethod
    def of(cls, column: pa.Field) -> "Definition | None":
        return cls(**json.loads(column.metadata[MADE_KEY])) if is_made(column) else None

    def marked(self, column: pa.Field) -> pa.Field:
        mark = {MADE_KEY: json.dumps(asdict(self)).encode()}
        return column.with_nullable(True).with_metadata((column.metadata or {}) | mark)

    def __str__(self) -> str:
        functions = f" with {json.dumps(self.functions):.300}" if self.functions else ""
        return f"{self.maker}{functions}, as one of the columns {self.columns}"
