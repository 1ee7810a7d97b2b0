"""How much to ask of Lance at once.

A scan loads all the rows that it wants of a page together, and a page may take gigabytes. A sample
misses a few huge rows among small ones. So scans are cut by what the data files say of their pages.
"""

import logging
import math
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices, ceil_div, groups
from lancefeed_core.columns.schemas import is_blob, nested_fields
from lancefeed_server.storage import deletions
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.page_index import Profile, page_bytes, profile
from lancefeed_server.storage.scan import fragments_holding
from lancefeed_server.storage.snapshot import Snapshot

SAMPLE_ROWS = 64
_SAMPLE_BYTES = 2 << 20
_SMALL_FILE_BYTES = 256 << 10
_HARMLESS_BYTES = 64 << 20
_SCAN_BYTES = 32 << 20
_LARGE_VALUE_BYTES = 32 << 10  # Lance compresses each value of a page that holds one this large
_LARGE_DICTIONARY_ITEM_BYTES = 1 << 10  # as stored, which may be a 250th of its size
_DOUBTFUL_ROWS = 4
_SURVEY_THREADS = 32
_GUESS_SECONDS = 10.0
_KNOWN_LAYOUTS = re.compile(r"MiniBlock|FullZip|Constant|AllNull|Blob|^(?!\w+Layout)")
_DICTIONARY_ITEMS = re.compile(r"num_dictionary_items: ([1-9]\d*)")


@dataclass(frozen=True)
class _Survey:
    """What a fragment's pages say of some columns."""

    bytes: int = 0
    profiles: tuple[Profile, ...] = ()  # if there are many bytes
    hides_sizes: bool = False  # it has large values, stored in a way that may shrink them greatly
    stale_at: float = math.inf  # a guess is tried again


_NOTHING = _Survey()
log = logging.getLogger("lancefeed.worker")


def fixed_width(kind: pa.DataType) -> int:
    """Returns the bytes in each value, or zero if values vary in size."""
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
    """Returns the sizes of rows that come one to a batch, until they add up to enough."""
    sizes: list[int] = []
    for batches in parts:
        for batch in batches:
            sizes += [batch.nbytes // len(batch)] * len(batch)
        if sum(sizes) > _SAMPLE_BYTES:
            break
    return sizes


class Sizes:
    """Estimates the sizes of the rows in some stored columns."""

    def __init__(self, snapshot: Snapshot, names: Sequence[str]) -> None:
        self._snapshot = snapshot
        stored = [snapshot.storage_schema.field(name) for name in names]
        self._varying = [column.name for column in stored if not fixed_width(column.type)]
        self._fixed_bytes = sum(fixed_width(column.type) for column in stored)
        self._has_blobs = any(map(is_blob, (f for c in stored for f in nested_fields(c))))
        self._surveys: dict[int, _Survey] = {}
        self.is_uneven = False  # whether rows far above their fragment's mean have been met

    def survey(self, fragments: Sequence[int]) -> None:
        if not self._varying or self._snapshot.is_legacy:
            return
        now = time.monotonic()
        if new := [i for i in fragments if i not in self._surveys or self._of(i).stale_at < now]:
            with ThreadPoolExecutor(_SURVEY_THREADS) as pool:
                self._surveys |= zip(new, pool.map(self._survey_or_guess, new), strict=True)

    def batch_rows(self, fragments: Sequence[int], wanted_rows: int) -> int:
        """Returns `wanted_rows`, or a few where what is stored says little of the rows' real
        size."""
        is_doubtful = self._has_blobs or any(
            self._of(index).hides_sizes and self._mean_bytes(index) < _LARGE_VALUE_BYTES
            for index in fragments
        )
        return min(wanted_rows, _DOUBTFUL_ROWS) if is_doubtful else wanted_rows

    def is_large(self, index: int) -> bool:
        return self._mean_bytes(index) * self._rows(index) > _HARMLESS_BYTES

    def row_bytes(self, fragments: Sequence[int]) -> int:
        return max(1, *map(self._mean_bytes, fragments))

    def cut(self, offsets: Indices) -> list[Indices]:
        """Cuts ascending offsets in surveyed fragments into parts that one scan each can hold."""
        snapshot = self._snapshot
        fragments = fragments_holding(snapshot, offsets)
        if not self._varying:
            return np.array_split(
                offsets, ceil_div(len(offsets) * self._fixed_bytes + 1, 4 * _SCAN_BYTES)
            )
        if not any(map(self.is_large, fragments)):
            return [offsets]
        edges, sizes = np.searchsorted(offsets, snapshot.starts), []
        for index in fragments:
            own, profiles = offsets[edges[index] : edges[index + 1]], self._of(index).profiles
            if not profiles:
                sizes.append(np.full(len(own), float(self._mean_bytes(index))))
                continue
            rows = deletions.stored_places(snapshot, index, own - snapshot.starts[index])
            size = np.full(len(own), float(self._fixed_bytes))
            for places, before in profiles:
                size += np.interp(rows + 1, places, before) - np.interp(rows, places, before)
            sizes.append(size)
            self.is_uneven |= bool(np.max(size) > _SCAN_BYTES // 32 + 16 * self._mean_bytes(index))
        ends = np.cumsum(np.concatenate(sizes))
        if ends[-1] < 1.5 * _SCAN_BYTES:
            return [offsets]
        return [offsets[part] for _, part in groups((ends // _SCAN_BYTES).astype(np.int64))]

    def _of(self, index: int) -> _Survey:
        return self._surveys.get(index, _NOTHING)

    def _rows(self, index: int) -> int:
        return self._snapshot.fragments[index].physical_rows

    def _mean_bytes(self, index: int) -> int:
        return self._fixed_bytes + self._of(index).bytes // max(1, self._rows(index))

    @cached_property
    def _field_ids(self) -> set[int]:
        def ids(field: Any) -> set[int]:
            return {field.id()}.union(*map(ids, field.children()))

        fields = self._snapshot.dataset.lance_schema.fields()
        return set().union(*(ids(field) for field in fields if field.name() in self._varying))

    def _survey_or_guess(self, index: int) -> _Survey:
        """Surveys the sizes in a fragment, or estimates them if that fails.

        A survey only saves memory. If storage is really out, the scan will say so.
        """
        try:
            with reading(self._snapshot.label):
                return self._survey(index)
        except (OSError, ValueError) as error:
            log.info("reading with cautious sizes, since the survey failed: %r", error.__cause__)
        files = self._snapshot.fragments[index].metadata.files
        size = sum(file.file_size_bytes or 0 for file in files)
        return _Survey(size, (), hides_sizes=True, stale_at=time.monotonic() + _GUESS_SECONDS)

    def _survey(self, index: int) -> _Survey:
        size, hides_sizes, profilers = 0, False, []
        for file in self._snapshot.fragments[index].metadata.files:
            places = zip(file.fields, file.column_indices, strict=False)
            columns = [
                column for field, column in places if field in self._field_ids and column >= 0
            ]
            if not columns or 0 < (file.file_size_bytes or 0) < _SMALL_FILE_BYTES:
                continue
            folder = self._snapshot.files_in(self._snapshot.folder_of(file), file.base_id)
            stored = folder.open_reader(file.path).metadata().columns
            for column in columns:
                pages = stored[column].pages
                column_bytes = sum(map(page_bytes, pages))
                size += column_bytes
                hides_sizes |= any(_hides_sizes(page, page.encoding) for page in pages)
                if column_bytes > _SCAN_BYTES // 8:
                    read = partial(folder.read_range, file.path)
                    file_bytes = file.file_size_bytes or folder.size(file.path)
                    profilers.append(partial(profile, read, file_bytes, column, pages))
        profiles = [each(self._rows(index)) for each in profilers if size > _HARMLESS_BYTES]
        return _Survey(size, tuple(profiles), hides_sizes)


def _hides_sizes(page: Any, encoding: str) -> bool:
    last_bytes = page.buffers[-1].size if page.buffers else 0
    if items := _DICTIONARY_ITEMS.search(encoding):
        return last_bytes // int(items[1]) > _LARGE_DICTIONARY_ITEM_BYTES
    if not _KNOWN_LAYOUTS.search(encoding):  # so go by what any compressed large value looks like
        return bool(re.search("Compress|Dictionary", encoding))
    if "ConstantLayout" in encoding:
        return last_bytes > _LARGE_VALUE_BYTES
    return "FullZipLayout" in encoding and "BufferCompression" in encoding
