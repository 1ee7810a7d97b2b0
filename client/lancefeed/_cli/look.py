"""What `lancefeed describe --stats` and `lancefeed head` show."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

from lancefeed._feed import Feed
from lancefeed_core.columns.classes import class_names
from lancefeed_core.columns.schemas import Columns, rebuilt
from lancefeed_server.decoders.facts import facts_of

_SAMPLE_BYTES = 1 << 30
_SMALL_SET, _SHORT_VALUE_BYTES = 32, 100
_CELL_CHARACTERS, _CELL_ITEMS = 48, 6
_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_PROBED_FILES = 2000
_THUMBNAIL = 128
_BINARY = (pa.binary(), pa.large_binary())
_TEXT = (pa.string(), pa.large_string())


class _Column:
    def __init__(self) -> None:
        self.nulls = self.nbytes = self.probed = 0
        self.facts: dict[str, list[float]] = {}
        self.lengths: list[np.ndarray] = []
        self.values: Counter | None = Counter()  # None once they are too many

    def add(self, array: pa.Array) -> None:
        self.nulls += array.null_count
        self.nbytes += array.nbytes
        array = array.drop_null()
        kind = array.type
        files = (
            array.field("bytes") if pa.types.is_struct(kind) and "bytes" in kind.names else array
        )
        if files.type in _BINARY:
            for data in files.drop_null()[: max(0, _PROBED_FILES - self.probed)].to_pylist():
                self.probed += 1
                for name, value in facts_of(data).items():
                    self.facts.setdefault(name, []).append(value)
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            self.lengths.append(pc.list_value_length(array).to_numpy())
        elif kind in _BINARY + _TEXT:
            self.lengths.append(pc.binary_length(array).to_numpy())
        is_long = self.lengths and self.lengths[-1].max(initial=0) > _SHORT_VALUE_BYTES
        if self.values is None or is_long or pa.types.is_nested(kind) or kind == pa.float16():
            self.values = None
            return
        counts = pc.value_counts(_times_as_text(array))[: _SMALL_SET + 1].to_pylist()
        # NaN equals nothing, so as a key it would be new each time.
        self.values.update(
            {"NaN" if c["values"] != c["values"] else c["values"]: c["counts"] for c in counts}
        )
        self.values = self.values if len(self.values) <= _SMALL_SET else None


def column_stats(feed: Feed, most_rows: int) -> tuple[int, list[list[str]]]:
    """The rows that were looked at, and a line for each column. Many rows are sampled."""
    row_bytes = feed._chain.tables[0].ask(measure=True).row_bytes
    rows = min(feed.num_rows, most_rows, max(1, _SAMPLE_BYTES // row_bytes))
    sample = feed if rows == feed.num_rows else feed.shuffle(exact=True).take(rows)
    columns = {name: _Column() for name in feed.schema.names}
    with tqdm(total=rows, unit=" rows", unit_scale=True, leave=False, delay=1) as progress:
        for batch in _without_extensions(sample):
            for column, array in zip(columns.values(), batch.columns, strict=True):
                column.add(array)
            progress.update(len(batch))
    names = _classes(feed.schema)
    return rows, [_line(name, column, names.get(name, {})) for name, column in columns.items()]


def _line(name: str, column: _Column, classes: dict[int, str]) -> list[str]:
    lengths, spread = np.concatenate([np.zeros(0, np.int64), *column.lengths]), ""
    if len(lengths):
        found = np.percentile(lengths, list(_PERCENTILES.values()), method="inverted_cdf")
        spread = ", ".join(
            f"{label} {at:,.0f}" for label, at in zip(_PERCENTILES, found, strict=True)
        )
    for fact, values in column.facts.items():
        low, middle, high = np.percentile(values, [0, 50, 100], method="inverted_cdf")
        spread += f"\n{fact} of {len(values):,}: min {low:g}, p50 {middle:g}, max {high:g}"
    counts = (
        f"{cell(value, classes)}: {count:,}"
        for value, count in (column.values or Counter()).most_common()
    )
    size = tqdm.format_sizeof(column.nbytes, "B")
    return [printable(name), f"{column.nulls:,}", size, spread, "\n".join(counts)]


def _classes(schema: pa.Schema) -> dict[str, dict[int, str]]:
    return {name: dict(enumerate(names)) for name, names in class_names(schema).items()}


def first_rows(feed: Feed) -> list[list[str]]:
    names = _classes(feed.schema)
    return [
        [cell(value, names.get(name)) for name, value in zip(batch.schema.names, row, strict=True)]
        for batch in _without_extensions(feed)
        for row in zip(*(_times_as_text(each).to_pylist() for each in batch.columns), strict=True)
    ]


def _without_extensions(feed: Feed) -> Iterator[pa.RecordBatch]:
    reader = feed.to_arrow()
    return map(Columns.of(reader.schema).to_wire, reader)


def _times_as_text(array: pa.Array) -> pa.Array:
    """At any depth, since Python has neither nanoseconds nor years past 9999."""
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


def save_contact_sheet(feed: Feed, column: str | None, path: Path) -> tuple[int, int]:
    """The worker decodes them. Gives how many there were, and how many could not be decoded."""
    try:
        from PIL import Image
    except ImportError:
        raise ImportError('a contact sheet needs `pip install "lancefeed[images]"`') from None
    column = column or _only_image_column(feed)
    decoded = feed.select({"image": column}).decode_image("image", _THUMBNAIL, on_error="mask")
    rows = list(decoded.epoch(0))
    if not rows:
        raise ValueError("no rows match, so there is nothing to show")
    across = math.ceil(math.sqrt(len(rows)))
    sheet = Image.new(
        "RGB", (across * _THUMBNAIL, math.ceil(len(rows) / across) * _THUMBNAIL), "white"
    )
    for index, row in enumerate(rows):
        sheet.paste(
            Image.fromarray(row["image"]),
            (index % across * _THUMBNAIL, index // across * _THUMBNAIL),
        )
    sheet.save(path)
    return len(rows), sum(not row["image_valid"] for row in rows)


def _only_image_column(feed: Feed) -> str:
    found = [
        field.name
        for field in feed._chain.storage_schema
        if field.type in _BINARY
        or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
    ]
    if len(found) != 1:
        raise ValueError(f"name the images' column with --column; those of bytes are {found}")
    return found[0]
