"""The page: a card for each row of one step."""

import os
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field, replace
from html import escape
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from lancefeed._adapters.display import times_as_text
from lancefeed._adapters.page.cells import Cells, Row, as_plain
from lancefeed._adapters.page.tokens import TokenView
from lancefeed._adapters.reading import Reading
from lancefeed._chain.chain import Chain
from lancefeed._chain.explain import one_line
from lancefeed._position.cursor import Cursor
from lancefeed._position.origins import origins_at
from lancefeed._reader.stats import Stats
from lancefeed_core.columns.assemble import assemble, finish
from lancefeed_core.columns.schemas import extension_of, nested_fields
from lancefeed_core.order.slice import Slice

_MAX_ROWS, _MAX_COLUMNS, _MAX_ORIGINS = 256, 40, 64
_MAX_BYTES = 8 << 20
_HEAD = (
    '<!doctype html><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="'
    "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
    '"><meta name="viewport" content="width=device-width"><title>lancefeed</title>'
)
_STYLE = f"<style>{Path(__file__).with_suffix('.css').read_text()}</style>"


@dataclass(frozen=True)
class Page:
    """A batch as HTML. A notebook displays it."""

    body: str = field(repr=False)

    def save(self, path: str | os.PathLike) -> None:
        """Writes one file, which needs no other and no network."""
        Path(path).write_text(_HEAD + self.body, "utf-8", "replace")

    def _repr_html_(self) -> str:
        return self.body


def page_of(start: Cursor, step: int, title: str, tokens: TokenView) -> Page:
    """Builds the page that shows one step. The step counts from `start`."""
    (rows, count), cells = _rows_of(start.then(Slice(step, count=1))), Cells(start.rest, tokens)
    origins = defaultdict(list)
    for line in origins_at(start, start.pass_number, step).to_pylist():
        origins[line["row"]].append(line)
    cards, room = [], _MAX_BYTES
    for at, row in enumerate(rows):
        card = _card(at, origins[at], cells, row, room)
        if (room := room - len(card.encode(errors="replace"))) < 0:
            break
        cards.append(card)
    shown = f"the first {len(cards):,} of " if len(cards) < count else ""
    legend = (
        " <mark>Marked</mark> tokens are trained on." if any("<mark>" in c for c in cards) else ""
    )
    return Page(
        f'<div class="lancefeed">{_STYLE}<p><b>{escape(title)}</b>, epoch {start.epoch}: '
        f"{shown}{count:,} rows.{legend}</p>"
        f'<p class="note">{escape(one_line(start.whole_chain, None)[:2000])}</p>'
        f'<div class="rows">{"".join(cards)}</div></div>'
    )


def _card(at: int, origins: list[dict[str, Any]], cells: Cells, row: Row, room: int) -> str:
    ids = ", ".join(str(each["_rowid"]) for each in origins[:_MAX_ORIGINS])
    more = f" and {len(origins) - _MAX_ORIGINS:,} more" if origins[_MAX_ORIGINS:] else ""
    where = f"source {origins[0]['source']}, _rowid {ids}{more}" if origins else ""
    lines = []
    for name, value in islice(cells.of(row), _MAX_COLUMNS):
        if (room := room - len(value)) < _MAX_BYTES // 2 and not at:  # The first row always fits.
            value = '<span class="note">too large to show</span>'
        lines.append(f"<dt>{escape(name)}</dt><dd>{value}</dd>")
    heading = f'<b>Row {at}</b> <span class="note">{escape(where)}</span>'
    return f"<section>{heading}<dl>{''.join(lines)}</dl></section>"


def _rows_of(start: Cursor) -> tuple[list[Row], int]:
    """Gives the first rows of the only step, and how many it has."""
    start = start.map(_without_structure)
    chain = start.rest
    plain = tuple(each.name for each in chain.storage_schema if not _needs_arrays(each, chain))
    reading = Reading.of(start, Stats(), as_objects=plain)
    with closing(reading.reader(start.pass_number)) as reader:
        batches, step_rows = reader.read(0)
    if not (count := int(step_rows.sum())):
        return [], 0
    table = pa.Table.from_batches(batches)
    columns = {name: times_as_text(table[name][:_MAX_ROWS]).to_pylist() for name in plain}
    if (layout := reading.layout).leaves:
        buffers = layout.flatten([each.drop_columns(plain) for each in batches], step_rows)
        arrays = finish(layout, reading.form, assemble(layout, buffers), None)
        columns |= {
            ".".join(path): [as_plain(each) for each in array[:_MAX_ROWS]]
            for path, array in arrays.items()
        }
    places = {name: at for at, name in enumerate(chain.storage_schema.names)}
    names = sorted(columns, key=lambda name: places.get(name, len(places)))
    return [
        {name: columns[name][at] for name in names} for at in range(min(count, _MAX_ROWS))
    ], count


def _without_structure(chain: Chain) -> Chain:
    """Drops `as_supervised` and `yield_fn`.

    The page has columns by name, whatever the program makes of them.
    """
    return replace(
        chain, form=replace(chain.form, supervised=(), yield_fn=None, sparse=frozenset())
    )


def _needs_arrays(column: pa.Field, chain: Chain) -> bool:
    """Tensors do, and what is filled or padded. The others may have nulls, so they stay values."""
    is_tensor = any(
        "tensor" in extension_of(each)[0] or ".Array" in extension_of(each)[0]
        for each in nested_fields(column)
    )
    padded = chain.order.batching[0].padded
    return (
        is_tensor or chain.form.mentions(column.name) or bool(padded and padded[0] == column.name)
    )
