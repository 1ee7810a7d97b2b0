"""Rows as text for people, in a terminal or a notebook."""

import html
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from tabulate import tabulate

from lancefeed_core.columns.classes import class_names
from lancefeed_core.columns.schemas import Columns, rebuilt

_CELL_CHARACTERS, _CELL_ITEMS = 48, 6
_SHOWN_COLUMNS = 40


def as_html(lines: Sequence[str], first_rows: Callable[[], pa.Table]) -> str:
    """Renders these lines and the first rows for a notebook.

    A failure to read the rows is shown in their place.
    """
    try:
        table = first_rows()
        table = table.select(range(min(_SHOWN_COLUMNS, table.num_columns)))
        headers = [f"{printable(each.name)}: {each.type!s:.40}" for each in table.schema]
        body = tabulate(cells_of(table), headers, "html", disable_numparse=True)
    except (OSError, ValueError) as error:
        lines, body = [*lines, f"Its rows cannot be read: {error}"], ""
    return "".join(f"<p><code>{html.escape(line)}</code></p>" for line in lines) + body


def cells_of(table: pa.Table) -> list[list[str]]:
    names, columns = classes_in(table.schema), Columns.of(table.schema)
    return [
        [cell(value, names.get(name)) for name, value in zip(columns.names, row, strict=True)]
        for batch in map(columns.to_wire, table.to_batches())
        for row in zip(*(times_as_text(each).to_pylist() for each in batch.columns), strict=True)
    ]


def classes_in(schema: pa.Schema) -> dict[str, dict[int, str]]:
    return {name: dict(enumerate(names)) for name, names in class_names(schema).items()}


def times_as_text(array: pa.Array) -> pa.Array:
    """Casts times to text at any depth, since Python has neither nanoseconds nor years past
    9999."""
    return array.cast(rebuilt(array.type, lambda t: pa.string() if pa.types.is_temporal(t) else t))


def cell(value: Any, classes: dict[int, str] | None = None) -> str:
    if value is None:
        return "null"
    if isinstance(value, bytes):
        return repr(value) if len(value) <= 16 else f"<{len(value):,} bytes>"
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{printable(key)}: {cell(each)}" for key, each in value.items()) + "}"
        )
    if isinstance(value, list | tuple):
        more = [f"... {len(value):,} in all"] if len(value) > _CELL_ITEMS else []
        return f"[{', '.join([*map(cell, value[:_CELL_ITEMS]), *more])}]"
    if classes and value in classes:
        return f"{value} ({printable(classes[value])})"
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return printable(text if len(text) <= _CELL_CHARACTERS else text[:_CELL_CHARACTERS] + "...")


def printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
