"""How many rows Lance may decode at once.

Lance takes a count of rows, and holds several copies of them whatever their size. A sample misses
a few huge rows among small ones. They show in what each data file says of its pages, though, so
such a fragment is read a few rows at a time.
"""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from lance.file import LanceFileReader

from lancefeed_core.arrays import Indices, ceil_div
from lancefeed_core.columns.schemas import extension_of, nested_fields
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.scan import scan
from lancefeed_server.storage.snapshot import Snapshot

SAMPLE_ROWS = 64
_SAMPLE_BYTES = 2 << 20
_SMALL_FILE_BYTES = 256 << 10
_HARMLESS_BYTES = 64 << 20
_LARGE_VALUE_BYTES = 32 << 10  # Lance compresses each value of a page that holds one this large
_LARGE_DICTIONARY_ITEM_BYTES = 1 << 10  # as stored, which may be a 250th of its size
_WIDE_ROWS, _DOUBTFUL_ROWS, _UNEVEN_ROWS = 16, 4, 2
_SURVEY_THREADS = 32
_ITEMS = re.compile(r"num_items: (\d+)")
_DICTIONARY_ITEMS = re.compile(r"num_dictionary_items: ([1-9]\d*)")


@dataclass(frozen=True)
class _Survey:
    """What a fragment's pages say of some columns."""

    bytes: int = 0
    hides_sizes: bool = False  # it has large values, stored in a way that may shrink them greatly


def fixed_width(kind: pa.DataType) -> int:
    """In bytes; zero if values vary in size."""
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size * fixed_width(kind.value_type)
    is_fixed = pa.types.is_primitive(kind) or pa.types.is_fixed_size_binary(kind)
    return ceil_div(kind.bit_width, 8) if is_fixed else 0


def spread_over(rows: int) -> Iterator[Indices]:
    """Places to sample, in parts. A few come first, in case each is a whole video."""
    places = np.unique((2 * np.arange(SAMPLE_ROWS) + 1) * rows // (2 * SAMPLE_ROWS))[:rows]
    order = np.arange(len(places)) % 16
    yield from filter(
        len, (places[order == 8], places[(order != 8) & (order % 4 == 0)], places[order % 4 > 0])
    )


def sampled_sizes(parts: Iterator[Iterator[pa.RecordBatch]]) -> list[int]:
    """The sizes of rows that come one to a batch, until they add up to enough."""
    sizes: list[int] = []
    for batches in parts:
        for batch in batches:
            sizes += [batch.nbytes // len(batch)] * len(batch)
        if sum(sizes) > _SAMPLE_BYTES:
            break
    return sizes


class Sizes:
    """Of the stored columns with these names."""

    def __init__(self, snapshot: Snapshot, names: Sequence[str]) -> None:
        self._snapshot = snapshot
        stored = [snapshot.storage_schema.field(name) for name in names]
        self._varying = [column.name for column in stored if not fixed_width(column.type)]
        self._fixed_bytes = sum(fixed_width(column.type) for column in stored)
        self._has_blobs = any(map(_is_blob, (f for c in stored for f in nested_fields(c))))
        self._surveys: dict[int, _Survey] = {}
        self.is_uneven = False  # as far as is known yet

    def batch_rows(self, fragments: Sequence[int], wanted_rows: int) -> int:
        """`wanted_rows`, or as many as are safe in these fragments."""
        if self._has_blobs:  # their bytes lie outside the pages
            return min(
                wanted_rows,
                _WIDE_ROWS if self._typical_bytes > _LARGE_VALUE_BYTES else _DOUBTFUL_ROWS,
            )
        if not self._varying or self._snapshot.is_legacy or wanted_rows == 1:
            return wanted_rows
        if new := [index for index in fragments if index not in self._surveys]:
            with reading(self._snapshot.label), ThreadPoolExecutor(_SURVEY_THREADS) as pool:
                self._surveys |= zip(new, pool.map(self._survey, new), strict=True)
        rows = min([wanted_rows, *(self._safe_rows(index, wanted_rows) for index in fragments)])
        self.is_uneven |= rows < min(wanted_rows, _WIDE_ROWS)
        return rows

    def row_bytes(self, fragments: Sequence[int]) -> int:
        """About the most that a row of these fragments takes on average. They were surveyed."""
        means = [
            self._surveys[i].bytes // max(1, self._rows(i)) for i in fragments if i in self._surveys
        ]
        return max(1, self._fixed_bytes + max(means, default=0))

    def _rows(self, index: int) -> int:
        return self._snapshot.fragments[index].physical_rows

    def _safe_rows(self, index: int, wanted_rows: int) -> int:
        survey = self._surveys[index]
        if survey.bytes < _HARMLESS_BYTES and not survey.hides_sizes:
            return wanted_rows
        if survey.bytes - self._rows(index) * self._typical_bytes > _HARMLESS_BYTES:
            return _UNEVEN_ROWS
        if self._typical_bytes > _LARGE_VALUE_BYTES:
            return _WIDE_ROWS
        return _DOUBTFUL_ROWS if survey.hides_sizes else wanted_rows

    @cached_property
    def _typical_bytes(self) -> float:
        """A size that most rows are under, and so is their mean unless a few are huge."""
        snapshot, projection = self._snapshot, self._snapshot.projection(self._varying)
        parts = (scan(snapshot, projection, places, 1) for places in spread_over(snapshot.rows))
        return 1.2 * float(np.quantile(sampled_sizes(parts) or [0], 0.75, method="lower")) + 16

    @cached_property
    def _field_ids(self) -> set[int]:
        def ids(field: Any) -> set[int]:
            return {field.id()}.union(*map(ids, field.children()))

        fields = self._snapshot.dataset.lance_schema.fields()
        return set().union(*(ids(field) for field in fields if field.name() in self._varying))

    def _survey(self, index: int) -> _Survey:
        size, hides_sizes = 0, False
        for file in self._snapshot.fragments[index].metadata.files:
            places = zip(file.fields, file.column_indices, strict=False)
            columns = [
                column for field, column in places if field in self._field_ids and column >= 0
            ]
            if not columns or 0 < (file.file_size_bytes or 0) < _SMALL_FILE_BYTES:
                continue
            options = self._snapshot.dataset.latest_storage_options()
            stored = LanceFileReader(self._snapshot.location_of(file), options).metadata().columns
            for page in (page for column in columns for page in stored[column].pages):
                page_bytes, text = sum(buffer.size for buffer in page.buffers), page.encoding
                items = _ITEMS.search(text)
                size += max(page_bytes, int(items[1]) if items else 0)
                hides_sizes |= _hides_sizes(page, text)
        return _Survey(size, hides_sizes)


def _hides_sizes(page: Any, encoding: str) -> bool:
    last_bytes = page.buffers[-1].size if page.buffers else 0
    if items := _DICTIONARY_ITEMS.search(encoding):
        return last_bytes // int(items[1]) > _LARGE_DICTIONARY_ITEM_BYTES
    if "ConstantLayout" in encoding:
        return last_bytes > _LARGE_VALUE_BYTES
    return "FullZipLayout" in encoding and "BufferCompression" in encoding


def _is_blob(field: pa.Field) -> bool:
    is_marked = (field.metadata or {}).get(b"lance-encoding:blob") == b"true"
    return is_marked or extension_of(field)[0] == "lance.blob.v2"
