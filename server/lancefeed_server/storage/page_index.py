"""Where a column's bytes lie among its rows, from the indexes in a Lance data file.

It follows the file format's specification. Whatever it does not recognise counts as even, so a
mistake here can cost memory, but never a row.
"""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from lancefeed_core.arrays import Indices, running_total

ReadRange = Callable[[int, int], bytes]  # from an offset, of a length
Profile = tuple[Indices, Indices]  # some rows, and the bytes before each

_FOOTER = struct.Struct("<QQQIIHH4s")
_PAGES_FIELD, _LENGTH_FIELD, _FIRST_ROW_FIELD = 2, 3, 5
_LARGE_PAGE_BYTES = 32 << 20
_GRAIN_BYTES = 1 << 20


def profile(read: ReadRange, file_bytes: int, column: int, pages: list[Any], rows: int) -> Profile:
    """Finds how a column's bytes are spread over its rows.

    `pages` are the column's, as `LanceFileReader.metadata` gives them.
    """
    sizes = np.array([page_bytes(page) for page in pages], np.int64)
    starts, totals = page_starts(read, file_bytes, column, rows), running_total(sizes)
    if starts is None:
        return np.array([0, rows]), totals[[0, -1]]
    places, before = [starts], [totals]
    for index in np.flatnonzero(sizes > _LARGE_PAGE_BYTES):
        inside = _inside(read, pages[index], int(starts[index + 1] - starts[index]))
        if inside is not None:
            edges = inside * (sizes[index] / max(1, inside[-1]))
            crossing = np.flatnonzero(np.diff(edges // _GRAIN_BYTES))
            kept = np.union1d(crossing, crossing + 1)
            places.append(starts[index] + kept)
            before.append(totals[index] + edges[kept].astype(np.int64))
    distinct, first = np.unique(np.concatenate(places), return_index=True)
    return distinct, np.concatenate(before)[first]


def page_bytes(page: Any) -> int:
    return sum(buffer.size for buffer in page.buffers)


def page_starts(read: ReadRange, file_bytes: int, column: int, rows: int) -> Indices | None:
    table = _FOOTER.unpack(read(file_bytes - _FOOTER.size, _FOOTER.size))[1]
    metadata = read(*struct.unpack("<QQ", read(table + 16 * column, 16)))
    pages = [
        dict(proto_fields(data))
        for number, data in proto_fields(metadata)
        if number == _PAGES_FIELD
    ]
    starts = running_total(np.array([page.get(_LENGTH_FIELD, 0) for page in pages], np.int64))
    if starts[-1] != rows:  # in format 2.0, the items of lists
        starts = np.array([*(page.get(_FIRST_ROW_FIELD, 0) for page in pages), rows])
    return starts if (np.diff(starts) > 0).all() else None


def proto_fields(message: bytes) -> list[tuple[int, Any]]:
    fields: Any = UnknownFieldSet(Empty.FromString(message))
    return [(each.field_number, each.data) for each in fields]


def _inside(read: ReadRange, page: Any, rows: int) -> np.ndarray | None:
    """Measures the bytes before each row of a page, and before its end."""
    encoding, first, last = page.encoding, page.buffers[0], page.buffers[-1]
    if "FullZipLayout" in encoding and last.size / (rows + 1) in (4, 8):
        return np.frombuffer(read(last.position, last.size), f"<u{last.size // (rows + 1)}")
    if "Binary" in encoding and first.size == 8 * rows:
        ends = np.frombuffer(read(first.position, first.size), "<u8")
        return np.append(0, ends % (last.size + 1))  # a null's end has that much added
    if "MiniBlockLayout" in encoding and len(page.buffers) > 2 and last.size % 16 == 0:
        rows_ended = np.frombuffer(read(last.position, last.size), "<i8")[::2]
        if rows_ended.min() >= 0 and rows_ended.sum() == rows:
            return np.searchsorted(running_total(rows_ended), np.arange(rows + 1))
    return None
