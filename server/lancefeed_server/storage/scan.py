"""Reads rows at given offsets from Lance, by the fastest route for their pattern."""

from collections.abc import Iterable, Iterator
from operator import methodcaller
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices, ranges
from lancefeed_core.columns.schemas import batch_bytes
from lancefeed_core.columns.taking import safe_to_take
from lancefeed_server.request.cancellation import check_cancelled
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.row_ids import allowlist
from lancefeed_server.storage.snapshot import Snapshot

SCANNER_BYTES = 32 << 20  # what Lance buffers for one scan
BATCH_BYTES = 4 << 20
GAP_BYTES_PER_COLUMN = 256  # Reading through this much costs what starting a new read does.
_COLUMNS_PER_UNWANTED = 32
_MIN_FRAGMENTS_AHEAD, _MAX_FRAGMENTS_AHEAD = 2, 64


def bounded(snapshot: Snapshot, rows_per_fragment: int) -> dict[str, int]:
    """Returns the scanner options that bound its memory.

    Without all three, a scanner whose reader stalls reads far ahead. But each fragment costs an
    object store several round trips, so many small parts are read at once.
    """
    fitting = SCANNER_BYTES // max(1, rows_per_fragment * snapshot.stored_row_bytes)
    ahead = min(_MAX_FRAGMENTS_AHEAD, max(_MIN_FRAGMENTS_AHEAD, fitting))
    return {"io_buffer_size": SCANNER_BYTES, "batch_readahead": 2, "fragment_readahead": ahead}


def scan(
    snapshot: Snapshot,
    projection: dict[str, str],
    offsets: Indices,
    batch_rows: int,
    gap_rows: int = 0,
    blob_handling: str = "all_binary",
) -> Iterator[pa.RecordBatch]:
    """Returns the rows at `offsets`, which ascend.

    Gaps of up to `gap_rows` are read and thrown away.
    """
    if not len(offsets):
        return
    covering = _close_gaps(offsets, gap_rows)
    wanted = None if len(covering) == len(offsets) else np.searchsorted(covering, offsets)
    done = 0
    with reading(snapshot.label):
        for batch in _batches(snapshot, projection, covering, batch_rows, blob_handling):
            check_cancelled()
            start, done = done, done + len(batch)
            if wanted is not None:
                first, stop = np.searchsorted(wanted, [start, done])
                batch = safe_to_take(batch).take(wanted[first:stop] - start)
            if len(batch):
                yield batch
    if done != len(covering):
        raise OSError(f"{snapshot.label}: storage gave {done} rows in place of {len(covering)}")


def fragments_holding(snapshot: Snapshot, offsets: Indices) -> list[int]:
    """Lists the fragments that hold the rows at ascending offsets."""
    return np.flatnonzero(np.diff(np.searchsorted(offsets, snapshot.starts))).tolist()


def coalesced(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Joins small batches, up to `rows` or a good size. A large one is never copied."""
    held: list[pa.RecordBatch] = []
    held_rows = held_bytes = 0
    try:
        for batch in batches:
            size = batch_bytes(batch)
            if held and (held_rows >= rows or held_bytes + size > BATCH_BYTES):
                yield _joined(held)
                held_rows = held_bytes = 0
            if size > BATCH_BYTES // 8 and not held:
                yield batch
                continue
            held.append(batch)
            held_rows, held_bytes = held_rows + len(batch), held_bytes + size
    except (OSError, ValueError):
        if held:  # what came before a failure still counts
            yield _joined(held)
        raise
    if held:
        yield _joined(held)


def _joined(held: list[pa.RecordBatch]) -> pa.RecordBatch:
    batch = pa.concat_batches(held) if held[1:] else held[0]
    held.clear()
    return batch


def _close_gaps(offsets: Indices, gap_rows: int) -> Indices:
    if not gap_rows or offsets[-1] - offsets[0] + 1 == len(offsets):
        return offsets
    ends = np.flatnonzero(np.diff(offsets) > gap_rows + 1)
    starts = offsets[np.append(0, ends + 1)]
    return ranges(starts, offsets[np.append(ends, -1)] + 1 - starts)


def _batches(
    snapshot: Snapshot,
    projection: dict[str, str],
    offsets: Indices,
    batch_rows: int,
    blob_handling: str,
) -> Iterator[pa.RecordBatch]:
    touched = fragments_holding(snapshot, offsets)
    rows: dict[str, Any]
    if offsets[-1] - offsets[0] + 1 == len(offsets):
        rows = {"offset": int(offsets[0] - snapshot.starts[touched[0]]), "limit": len(offsets)}
    elif snapshot.is_legacy:
        for start in range(0, len(offsets), batch_rows):
            part = offsets[start : start + batch_rows]
            yield from snapshot.dataset.take(part, columns=projection).to_batches()
        return
    else:
        # A scan limited to a list of rows reads runs three to four times as fast as `take`.
        rows = {"row_addr_allowlist": allowlist(snapshot, offsets)}
    columns = _columns(snapshot, projection)
    batches = snapshot.dataset.scanner(
        columns=columns,
        fragments=[snapshot.fragments[index] for index in touched],
        batch_size=batch_rows,
        blob_handling=blob_handling,
        scan_in_order=True,
        **bounded(snapshot, len(offsets) // len(touched)),
        **rows,
    ).to_batches()
    if columns is None and (names := snapshot.storage_schema.names) != list(projection):
        place_of = {name: place for place, name in enumerate(names)}
        batches = map(methodcaller("select", [place_of[name] for name in projection]), batches)
    yield from batches


def _columns(snapshot: Snapshot, projection: dict[str, str]) -> Any:
    """Returns the columns to ask Lance for.

    Naming 2,000 columns costs each scan a quarter of a second, and far more as SQL. So where only a
    few columns of numbers are left out, it returns None, which reads them all.
    """
    if not all(name.isidentifier() and sql == f"`{name}`" for name, sql in projection.items()):
        return projection
    stored = snapshot.storage_schema
    others = set(stored.names).symmetric_difference(projection)
    is_nearly_all = len(others) <= len(projection) // _COLUMNS_PER_UNWANTED and all(
        name not in projection and pa.types.is_primitive(stored.field(name).type) for name in others
    )
    return None if is_nearly_all else list(projection)
