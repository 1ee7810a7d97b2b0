"""Vectors and long strings of bytes, read from a local file straight to their place in a batch.

Lance would copy each of them two or three times more. This follows the file format's specification
for the few layouts that it knows by their whole description, and leaves all others to Lance.
"""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from lance.file import LanceFileSession

from lancefeed_core.arrays import Indices, groups, running_total
from lancefeed_core.columns.schemas import is_blob, is_number
from lancefeed_server.request.cancellation import check_cancelled
from lancefeed_server.storage import deletions
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.page_index import page_starts
from lancefeed_server.storage.scattered import IS_POSSIBLE, read_ranges
from lancefeed_server.storage.sizes import fixed_width
from lancefeed_server.storage.snapshot import Snapshot
from lancefeed_wire.buffers import allocate

_MIN_VECTOR_BYTES, _MIN_STRING_BYTES = 1 << 10, 16 << 10
_MAX_BATCH_BYTES = 16 << 20
_INDEX_SLAB_ROWS, _KEPT_INDEX_SLABS = 1024, 8192
_THREADS = 32
_FILE_VERSIONS = {(2, 1), (2, 2)}
_FILLERS = {"Some", "CompressiveEncoding", "compression", "values"}
_ZIPPED = (
    r"PageLayout layout FullZipLayout FullZipLayout bits_rep 0 bits_def 0 num_items (\d+) "
    r"num_visible_items \1 value_compression {} layers RepdefAllValidItem details {}"
)
_FLAT = r"Flat Flat bits_per_value \d+ data None"
_VECTORS = re.compile(
    _ZIPPED.format(
        rf"FixedSizeList FixedSizeList items_per_value \d+ has_validity false {_FLAT}",
        r"BitsPerValue \d+",
    )
)
_STRINGS = re.compile(
    _ZIPPED.format(
        r"(?P<zstd>General General BufferCompression scheme CompressionAlgorithmZstd level \w+ )?"
        rf"Variable Variable offsets {_FLAT} None",
        r"BitsPerOffset (?P<bits>32|64)",
    )
)
_SIZE_BYTES = 8  # before a compressed value

# Of one page. A string follows its length, and an index says where each length is.
_PAGE = np.dtype(
    [
        ("first_row", "i8"),
        ("rows", "i8"),
        ("position", "i8"),
        ("bytes", "i8"),  # zero if its layout is not known
        ("index_position", "i8"),
        ("entry_bytes", "i1"),
        ("length_bytes", "i1"),
        ("is_compressed", "?"),
    ]
)


@dataclass(frozen=True)
class Places:
    """Says where some values lie in their files."""

    paths: list[str]
    pages: np.ndarray  # of those files
    page_files: Indices
    page_of: Indices  # each value
    rows: Indices  # in its page

    def __getitem__(self, part: slice) -> "Places":
        return replace(self, page_of=self.page_of[part], rows=self.rows[part])

    @property
    def files(self) -> Indices:
        return self.page_files[self.page_of]

    def of_page(self, field: str) -> np.ndarray:
        return self.pages[field][self.page_of]


class LongColumn:
    """Whatever is not as it should be in a file raises an `OSError`."""

    def __init__(self, snapshot: Snapshot, name: str) -> None:
        self._snapshot, self._kind = snapshot, snapshot.storage_schema.field(name).type
        self._field_id = next(
            field.id() for field in snapshot.dataset.lance_schema.fields() if field.name() == name
        )
        self.width = fixed_width(self._kind)
        self._surveys: dict[int, tuple[str, np.ndarray]] = {}

    @staticmethod
    def suits(snapshot: Snapshot, name: str) -> bool:
        field = snapshot.storage_schema.field(name)
        if not IS_POSSIBLE or not os.path.isabs(snapshot.location) or is_blob(field):
            return False
        if pa.types.is_fixed_size_list(field.type):
            return is_number(field.type.value_type) and fixed_width(field.type) >= _MIN_VECTOR_BYTES
        is_bytes = field.type in (pa.binary(), pa.large_binary())
        return is_bytes and snapshot.stored_row_bytes >= _MIN_STRING_BYTES

    def locate(self, offsets: Indices) -> Places | None:
        """Finds where these values lie, or returns None unless all can be read alike and it
        pays."""
        snapshot, order = self._snapshot, np.argsort(offsets)
        holders = groups(snapshot.starts.searchsorted(offsets[order], "right") - 1)
        if new := [index for index, _ in holders if index not in self._surveys]:
            try:
                with reading(snapshot.label), ThreadPoolExecutor(_THREADS) as pool:
                    self._surveys |= zip(new, pool.map(self._survey, new), strict=True)
            except ValueError:
                return None
        paths, tables = zip(*(self._surveys[index] for index, _ in holders), strict=True)
        counts = np.array(list(map(len, tables)))
        first_pages = running_total(counts).tolist()
        page_of, rows = np.empty_like(offsets), np.empty_like(offsets)
        for (index, part), table, before in zip(holders, tables, first_pages, strict=False):
            own, firsts = order[part], table["first_row"]
            stored = deletions.stored_places(snapshot, index, offsets[own] - snapshot.starts[index])
            page = firsts.searchsorted(stored, "right") - 1
            page_of[own], rows[own] = page + before, stored - firsts[page]
        files = np.repeat(np.arange(len(paths)), counts)
        places = Places(list(paths), np.concatenate(tables, dtype=_PAGE), files, page_of, rows)
        if not (sizes := places.of_page("bytes")).all():
            return None
        if self.width:
            return places
        is_alike = not np.ptp(places.of_page("length_bytes") + places.of_page("is_compressed"))
        is_long = np.mean(sizes / places.of_page("rows")) > _MIN_STRING_BYTES
        return places if is_alike and is_long else None

    def vectors(self, places: Places, cuts: list[int]) -> list[pa.Array]:
        """Reads the vectors into arrays that end at those rows.

        Neighbours in a file are read together.
        """
        positions = places.of_page("position") + places.rows * self.width
        buffers = [allocate(rows * self.width) for rows in np.diff(cuts, prepend=0).tolist()]
        sizes = np.full(len(positions), self.width)
        self._read(places, positions, sizes, buffers)
        return list(map(self._as_vectors, buffers))

    def strings(self, places: Places) -> Iterator[pa.Array]:
        """Reads the strings into as few arrays as their sizes allow."""
        starts, stops = _bounds(places)
        head_bytes = int(places.of_page("length_bytes")[0])
        is_compressed = bool(places.of_page("is_compressed")[0])
        prefix_bytes = _SIZE_BYTES if is_compressed else 0
        sizes = stops - starts - head_bytes - prefix_bytes
        if (sizes < 0).any() or (starts < 0).any() or (stops > places.of_page("bytes")).any():
            raise OSError("a page's index does not fit it")
        positions = places.of_page("position") + starts
        for part in _fitting(sizes):
            check_cancelled()
            heads = np.empty((len(sizes[part]), head_bytes + prefix_bytes), np.uint8)
            data = allocate(int(sizes[part].sum()))
            self._read(places[part], positions[part], sizes[part], [data], heads)
            lengths = heads[:, :head_bytes].view(f"<u{head_bytes}")[:, 0]
            if (lengths != sizes[part] + prefix_bytes).any():
                raise OSError("a value's length does not fit its page's index")
            if is_compressed:
                whole_sizes = heads[:, head_bytes:].view("<i8")[:, 0]
                yield from self._inflated(data, sizes[part], whole_sizes)
            else:
                yield self._as_strings(pa.py_buffer(data), sizes[part])

    def _read(self, places: Places, positions: Indices, sizes: Indices, *targets: Any) -> None:
        traffic = read_ranges(places.paths, places.files, positions, sizes, *targets)
        self._snapshot.own_traffic.add(*traffic)

    def _inflated(self, frames: np.ndarray, sizes: Indices, whole: Indices) -> Iterator[pa.Array]:
        """Decompresses strings. Zstandard takes frames that lie end to end as one."""
        edges = running_total(sizes)
        if not 0 <= whole.min() <= whole.max() < 1 << 31:
            raise OSError("a value is too large")
        for part in _fitting(whole):
            own = frames[edges[part.start] : edges[part.stop]]
            yield self._as_strings(pa.decompress(own, whole[part].sum(), "zstd"), whole[part])

    def _as_vectors(self, data: np.ndarray) -> pa.Array:
        kind, buffers = self._kind.value_type, [None, pa.py_buffer(data)]
        values = pa.Array.from_buffers(kind, len(data) // kind.byte_width, buffers)
        return pa.FixedSizeListArray.from_arrays(values, type=self._kind)

    def _as_strings(self, data: pa.Buffer, sizes: Indices) -> pa.Array:
        edges = running_total(sizes).astype(np.int32 if self._kind == pa.binary() else np.int64)
        return pa.Array.from_buffers(self._kind, len(sizes), [None, pa.py_buffer(edges), data])

    def _survey(self, index: int) -> tuple[str, np.ndarray]:
        manifest, unknown = self._snapshot.fragments[index].metadata, ("", np.zeros(1, _PAGE))
        holders = [
            (file, column)
            for file in manifest.files
            for field, column in zip(file.fields, file.column_indices, strict=False)
            if field == self._field_id
        ]
        if len(holders) != 1 or manifest.overlays:
            return unknown
        ((file, column),) = holders
        folder, version = self._snapshot.folder_of(file), file.file_major_version
        is_local = os.path.isabs(folder) and re.fullmatch(r"[\w-]+\.lance", file.path)
        if not is_local or (version, file.file_minor_version) not in _FILE_VERSIONS:
            return unknown
        session = LanceFileSession(folder)
        pages = session.open_reader(file.path).metadata().columns[column].pages
        read, size = partial(session.read_range, file.path), session.size(file.path)
        if (starts := page_starts(read, size, column, manifest.physical_rows)) is None:
            return unknown
        described = map(self._described, pages, starts[:-1].tolist(), np.diff(starts).tolist())
        return os.path.join(folder, file.path), np.array(list(described), _PAGE)

    def _described(self, page: Any, first_row: int, rows: int) -> tuple:
        words = " ".join(w for w in re.findall(r"\w+", page.encoding) if w not in _FILLERS)
        found = (_VECTORS if self.width else _STRINGS).fullmatch(words)
        buffers = [(each.position, each.size) for each in page.buffers]
        if found and int(found[1]) == rows:
            if self.width and [size for _, size in buffers] == [rows * self.width]:
                return first_row, rows, *buffers[0], 0, 0, 0, False
            if not self.width and len(buffers) == 2 and buffers[1][1] / (rows + 1) in (1, 2, 4, 8):
                index = buffers[1][0], buffers[1][1] // (rows + 1)
                lengths = int(found["bits"]) // 8, bool(found["zstd"])
                return first_row, rows, *buffers[0], *index, *lengths
        return first_row, rows, 0, 0, 0, 0, 0, False


def _bounds(places: Places) -> tuple[Indices, Indices]:
    """Returns where each string's length starts in its page, and where the string ends."""
    bounds = []
    slabs, within = np.divmod(places.rows, _INDEX_SLAB_ROWS)
    firsts, widths = slabs * _INDEX_SLAB_ROWS, places.of_page("entry_bytes")
    positions = places.of_page("index_position") + firsts * widths
    entries = np.minimum(places.of_page("rows") - firsts, _INDEX_SLAB_ROWS) + 1
    for file, *slab, row in np.stack(
        [places.files, positions, entries, widths, within], 1
    ).tolist():
        bounds.append(_index_slab(places.paths[file], *slab)[row : row + 2])
    starts, stops = np.array(bounds, np.int64).T
    return starts, stops


@lru_cache(_KEPT_INDEX_SLABS)
def _index_slab(path: str, position: int, entries: int, entry_bytes: int) -> np.ndarray:
    slab = np.fromfile(path, f"<u{entry_bytes}", entries, offset=position)
    if len(slab) < entries:
        raise OSError("a file has been cut short")
    return slab


def _fitting(sizes: Indices) -> Iterator[slice]:
    """Parts of a good size, or of one value."""
    start, edges = 0, running_total(sizes)
    while start < len(sizes):
        stop = int(edges.searchsorted(edges[start] + _MAX_BATCH_BYTES, "right")) - 1
        yield slice(start, start := max(stop, start + 1))
