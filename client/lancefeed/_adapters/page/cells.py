"""Shows each value of a row in the way that suits what the chain has made of its column."""

import json
from collections.abc import Iterator, Sequence
from html import escape
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed._adapters.display import cell, classes_in
from lancefeed._adapters.page import media
from lancefeed._adapters.page.tokens import TokenView
from lancefeed._chain.chain import Chain
from lancefeed_core.columns.ragged import Ragged
from lancefeed_core.columns.schemas import is_list
from lancefeed_core.media import AudioSettings, ImageSettings
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.pack import Pack
from lancefeed_core.query.select import meaning_of
from lancefeed_core.query.transform import Transform

_SHOWN_ITEMS, _SHOWN_CHARACTERS = 16, 2000

Row = dict[str, Any]


class Cells:
    def __init__(self, chain: Chain, tokens: TokenView) -> None:
        schema, clauses = chain.storage_schema, chain.tables[0].clauses
        self._tokens, self._classes = tokens, classes_in(schema)
        self._sounds = _arguments_by_column(AudioSettings.name, schema.names, clauses)
        self._images = _arguments_by_column(ImageSettings.name, schema.names, clauses)
        packed = [each.columns[0] for each in clauses if isinstance(each, Pack)]
        self._texts = [each.name for each in schema if _holds_tokens(each, packed)]
        self._shown_in_text = {each for name in self._texts for each in tokens.helpers_of(name)}

    def of(self, row: Row) -> Iterator[tuple[str, str]]:
        """Yields the name and the HTML of each."""
        for name, value in row.items():
            if name in self._texts and value is not None:
                yield name, self._tokens.html(name, row)
            elif name in self._sounds and np.ndim(value) == 1:
                yield name, media.sound(np.array(value, float), self._sounds[name]["sample_rate"])
            elif name in self._images and isinstance(value, np.ndarray):
                yield name, self._decoded(name, row)
            elif not (name in self._shown_in_text and _is_numbers(value)):
                yield name, self._plain(name, value)

    def _decoded(self, name: str, row: Row) -> str:
        arguments, value = self._images[name], row[name]
        if _is_mask(arguments):
            return self._plain(name, media.coloured(value)) if value.dtype.kind in "iu" else ""
        if not media.is_picture(value):
            return self._plain(name, value)
        boxes = np.array(row.get(arguments.get("boxes", ""), ()), float).reshape(-1, 4)
        masks = (
            row[other]
            for other, own in self._images.items()
            if _is_mask(own) and _cropping(own) == _cropping(arguments)
        )
        return media.picture(value, boxes.tolist(), next(masks, None))

    def _plain(self, name: str, value: Any) -> str:
        if shown := "".join(islice(_media_in(value), _SHOWN_ITEMS)):
            count = len(value) if isinstance(value, list | np.ndarray) else 0
            is_cut = count > _SHOWN_ITEMS and not (
                isinstance(value, np.ndarray) and value.ndim == 3
            )
            return shown + (f'<span class="note">{count:,} in all</span>' if is_cut else "")
        if isinstance(value, np.ndarray):
            return escape(f"{value.dtype} {list(value.shape)} {cell(value.ravel()[:6].tolist())}")
        if isinstance(value, list | dict) and not _is_numbers(value):
            value = json.dumps(value, ensure_ascii=False, default=cell)
        if isinstance(value, str):
            is_cut = len(value) > _SHOWN_CHARACTERS
            more = f'<span class="note">{len(value):,} in all</span>' if is_cut else ""
            return f'<div class="text">{escape(value[:_SHOWN_CHARACTERS])}{more}</div>'
        return escape(cell(value, self._classes.get(name)))


def as_plain(value: Any) -> Any:
    """Gives a ragged value as an array if it has one shape, and else as a list of its items."""
    if not isinstance(value, Ragged):
        return value.item() if isinstance(value, np.generic) else value
    sizes = np.diff(value.row_splits)
    items = as_plain(value.values)
    if isinstance(items, np.ndarray) and len({*sizes.tolist()}) <= 1:
        return items.reshape(len(value), int(sizes.max(initial=0)), *items.shape[1:])
    return [as_plain(each) for each in value]


def _media_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = value.get("bytes")
    if isinstance(value, bytes):
        yield from filter(None, [media.encoded(value)])
    elif isinstance(value, np.ndarray) and media.is_picture(value):
        yield media.picture(value)
    elif isinstance(value, list) or (
        isinstance(value, np.ndarray) and (value.ndim > 3 or value.dtype == object)
    ):
        for each in value[:_SHOWN_ITEMS]:
            yield from _media_in(each)


def _is_numbers(value: Any) -> bool:
    is_listed = isinstance(value, list | np.ndarray)
    return is_listed and all(
        isinstance(each, int | float | np.number | None) for each in value[:_SHOWN_ITEMS]
    )


def _holds_tokens(field: pa.Field, packed: list[str]) -> bool:
    is_named = field.name.endswith(("input_ids", "tokens")) or field.name in packed
    return is_named and is_list(field.type) and pa.types.is_integer(field.type.value_type)


def _arguments_by_column(
    decoder: str, names: list[str], clauses: Sequence[Clause]
) -> dict[str, Row]:
    """Finds the columns that it has made, under the names that later selects gave them."""
    return {
        name: arguments
        for at, clause in enumerate(clauses)
        if isinstance(clause, Transform) and clause.name == decoder
        for arguments in [json.loads(clause.arguments)]
        for name in names
        if meaning_of(name, clauses[at:]) == (-1, arguments["column"])
    }


def _is_mask(arguments: Row) -> bool:
    return arguments.get("mode") == "labels"


def _cropping(arguments: Row) -> list[Any]:
    return [arguments.get(name) for name in ("size", "crop", "flip", "scale", "ratio", "view")]
