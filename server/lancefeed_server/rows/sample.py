"""`random_split`: a share of the rows. Stored states depend on this arithmetic."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices
from lancefeed_core.order.permutation import derive_key, permute, scramble
from lancefeed_server.request.cancellation import check_cancelled
from lancefeed_server.rows.rows import Rows, whole_column
from lancefeed_server.storage.plan import Share
from lancefeed_server.storage.row_ids import ids_ascend, row_ids

_PART_ROWS = 1 << 18
_NULL = np.uint64(derive_key("null"))


def sampled(rows: Rows, sample: Share) -> Iterator[Indices]:
    """Returns the offsets of the rows that stay.

    The only column of `rows` is `by`, or their ids.
    """
    key = derive_key(sample.seed, "sample")
    if not sample.by_position:
        key = key if sample.by else derive_key(key, "id")  # a column may count as the ids do
        for numbers, column in whole_column(rows) if sample.by else _ids(rows):
            places = (scramble(scramble(_bits(column), key), key) >> np.uint64(11)) * 2.0**-53
            yield rows.places(numbers[(sample.start <= places) & (places < sample.stop)])
        return
    start, stop = round(sample.start * rows.count), round(sample.stop * rows.count)
    for first in range(0, rows.count, _PART_ROWS):
        check_cancelled()
        numbers = np.arange(first, min(rows.count, first + _PART_ROWS))
        moved = permute(numbers, rows.count, key)
        yield rows.places(numbers[(start <= moved) & (moved < stop)])


def _ids(rows: Rows) -> Iterator[tuple[Indices, pa.Array]]:
    """Returns the ids of the rows. Where the manifest tells them, no fragment needs a scan."""
    if not ids_ascend(snapshot := rows.plan.snapshot):
        yield from whole_column(rows)
        return
    for first in range(0, rows.count, _PART_ROWS):
        check_cancelled()
        numbers = np.arange(first, min(rows.count, first + _PART_ROWS))
        yield numbers, pa.array(row_ids(snapshot, rows.places(numbers)))


def _bits(column: pa.Array) -> np.ndarray:
    """Returns bits that are the same for equal values, however wide the column's type is."""
    kind = column.type
    if pa.types.is_floating(kind):
        bits = (column.cast(pa.float64()).fill_null(0).to_numpy() + 0.0).view(np.uint64)
    elif pa.types.is_primitive(kind):
        if pa.types.is_temporal(kind):
            column = column.view(pa.int64() if kind.bit_width == 64 else pa.int32())
        bits = column.cast(pa.int64(), safe=False).fill_null(0).to_numpy().view(np.uint64)
    elif pa.types.is_nested(kind):
        raise ValueError(f"random_split() goes by a number, a time or a string, not by {kind}")
    else:
        text = column.cast(pa.string()) if pa.types.is_decimal(kind) else column
        words = text.cast(pa.large_binary()).fill_null(b"").dictionary_encode()
        hashes = (hashlib.blake2b(w, digest_size=8).digest() for w in words.dictionary.to_pylist())
        bits = np.frombuffer(b"".join(hashes), "<u8")[words.indices.to_numpy()]
    return np.where(column.is_null().to_numpy(zero_copy_only=False), _NULL, bits)
