"""A fragment's deleted rows. Asking Lance where each live one is costs more than reading it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
from cachetools import LRUCache
from pyroaring import BitMap

from lancefeed_core.arrays import Indices
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.root import extended
from lancefeed_server.storage.snapshot import Snapshot

_KEPT_BYTES, _ENTRY_BYTES = 128 << 20, 512
_THREADS = 32

_kept: LRUCache = LRUCache(_KEPT_BYTES, lambda rows: min(_KEPT_BYTES, rows.nbytes + _ENTRY_BYTES))
_lock = threading.Lock()


def stored_places(snapshot: Snapshot, index: int, rows: Indices) -> Indices:
    """Returns where a fragment's live rows with these numbers are among all that it stores."""
    if not snapshot.has_deletions[index]:
        return rows
    return rows + _live_before(snapshot, index).searchsorted(rows.astype(np.uint32), "right")


def live_mask(snapshot: Snapshot, index: int) -> np.ndarray:
    mask = np.ones(snapshot.fragments[index].metadata.physical_rows, bool)
    if snapshot.has_deletions[index]:
        before = _live_before(snapshot, index)
        mask[before + np.arange(len(before))] = False
    return mask


def load(snapshot: Snapshot, fragments: Indices) -> None:
    """Loads the fragments' deleted rows side by side, since each costs an object store two round
    trips."""
    marked = fragments[snapshot.has_deletions[fragments]].tolist()
    if len(missing := [index for index in marked if _key(snapshot, index) not in _kept]) > 1:
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(partial(_live_before, snapshot), missing))


def _key(snapshot: Snapshot, index: int) -> tuple[str, str, int]:
    return snapshot.location, snapshot.identity, index


def _live_before(snapshot: Snapshot, index: int) -> np.ndarray:
    """Counts for each deleted row how many live ones come before it."""
    with _lock:
        found = _kept.get(key := _key(snapshot, index))
    if found is None:
        with reading(snapshot.label):
            deleted = _deleted(snapshot, index)
        found = (deleted - np.arange(len(deleted))).astype(np.uint32)
        with _lock:
            _kept[key] = found
    return found


def _deleted(snapshot: Snapshot, index: int) -> np.ndarray:
    """Reads a deletion file as the table format specifies it: a column of Arrow, or a roaring
    bitmap."""
    manifest = snapshot.fragments[index].metadata
    file, root = manifest.deletion_file, snapshot.location
    assert file
    if file.base_id is not None:
        root = snapshot.dataset.base_paths()[file.base_id].path
    is_array = file.file_type == "array"
    name = f"{manifest.id}-{file.read_version}-{file.id}.{'arrow' if is_array else 'bin'}"
    folder = snapshot.files_in(extended(root, "/_deletions"), file.base_id)
    data = folder.read_range(name, 0, folder.size(name))
    if is_array:
        deleted = np.unique(pa.ipc.open_file(data).read_all()[0].to_numpy())
    else:
        deleted = np.frombuffer(BitMap.deserialize(data).to_array(), np.uint32)
    if manifest.physical_rows - len(deleted) != np.diff(snapshot.starts[index : index + 2])[0]:
        raise OSError("a deletion file is corrupt: it does not fit its fragment")
    return deleted
