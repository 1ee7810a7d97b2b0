"""What takes a pass over a table's rows: computed once, and kept in memory and in the store."""

import contextvars
import json
import logging
import threading
import time
from collections.abc import Callable, Hashable, MutableMapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from cachetools import LRUCache

from lancefeed_core.contexts import holding
from lancefeed_server.cache.keys import key_of
from lancefeed_server.cache.once import Once
from lancefeed_server.cache.store import Store
from lancefeed_server.cache.table_file import Block, TableFile
from lancefeed_server.request.admission import Budget, Lease
from lancefeed_server.request.cancellation import cancelled_when
from lancefeed_server.storage.scan import SCANNER_BYTES
from lancefeed_wire.errors import BusyError

_PATIENCE_SECONDS = 0.5
_MAX_IN_BACKGROUND = 16
_REBUILDS_TO_WARN = 3
_GROUPS_BYTES = 96 << 20
_BLOCK_BYTES, _MAX_BLOCKS = 32 << 20, 4096

log = logging.getLogger("lancefeed.worker")
_may_decline = contextvars.ContextVar("may_decline", default=False)
# Inside, a pass that is not soon done goes on in the background, and raises `BusyError`.
declining = partial(holding, _may_decline)


class Results:
    def __init__(self, budget: Budget, capacity_bytes: int, store: Store | None) -> None:
        self.kept: Once[Any] = Once(capacity_bytes)
        self.evaluations = 0
        self._budget, self._store = budget, store
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(_MAX_IN_BACKGROUND, "lancefeed-plan")
        self._running: dict[Hashable, tuple[Future, float]] = {}
        self._builds: LRUCache[int, int] = LRUCache(4096)
        self._groups: LRUCache = LRUCache(_GROUPS_BYTES, getsizeof=lambda group: group.nbytes)

    def find(self, key: Hashable) -> Any:
        entry = self.kept.find(key)
        return entry and entry.value()

    def get(self, key: Hashable, work_bytes: int | None, make: Callable[[], Any]) -> Any:
        """Returns the result for a key, and makes it only once.

        `make` gives something that has `nbytes`, or a list of such. With no `work_bytes`, it takes
        `room_for` its work itself.
        """
        if (found := self.find(key)) is not None:
            return found
        load = partial(self._made, key, work_bytes, make)
        if not _may_decline.get() or len(self._running) >= _MAX_IN_BACKGROUND:
            return self.kept.get(key, load)

        def in_background() -> Any:
            try:
                with declining(False), cancelled_when(lambda: False):
                    return self.kept.get(key, load)
            finally:
                with self._lock:
                    del self._running[key]

        with self._lock:
            if key not in self._running:
                context = contextvars.copy_context()
                self._running[key] = (
                    self._threads.submit(context.run, in_background),
                    time.monotonic(),
                )
            task, since = self._running[key]
        if not wait([task], max(0, since + _PATIENCE_SECONDS - time.monotonic())).done:
            raise BusyError("the worker is still planning this query")
        return task.result()

    def arrays(
        self, key: Hashable, work_bytes: int, make: Callable[[], list[np.ndarray]]
    ) -> list[np.ndarray]:
        """Does what `get` does, and shares the arrays through the store.

        The key's `repr` must stand for it.
        """

        def from_store() -> list[np.ndarray]:
            if not (
                self._store and (table := self._store.table(key_of("arrays", key), _MAX_BLOCKS))
            ):
                return make()
            with self._store.guarded():
                if (arrays := _loaded(table)) is not None:
                    return arrays
            _store(self._store, table, arrays := make())
            return arrays

        return self.get(key, work_bytes, from_store)

    def groups_of(self, *key: Hashable) -> MutableMapping[Hashable, Any]:
        """Returns room for a packing's groups, which all packings share."""
        return _Part(self._groups, key, self._lock)

    def room_for(self, work_bytes: int) -> Lease:
        return self._budget.reserve(work_bytes + 2 * SCANNER_BYTES)

    def _made(
        self, key: Hashable, work_bytes: int | None, make: Callable[[], Any]
    ) -> tuple[Any, int]:
        with nullcontext() if work_bytes is None else self.room_for(work_bytes):
            self.evaluations += 1
            result = make()
        parts = result if isinstance(result, list) else [result]
        size = sum(each.nbytes for each in parts) + len(str(key)) + 1024
        if size > self.kept.capacity_bytes:
            raise ValueError(
                f"the rows that this query chooses take {size >> 20} MiB to remember: the "
                "operator must raise --cache-mib"
            )
        with self._lock:
            builds = self._builds[hash(key)] = self._builds.get(hash(key), 0) + 1
        if builds == _REBUILDS_TO_WARN:
            log.warning("the queries in use keep pushing each other out: raise --cache-mib")
        return result, size


def _store(store: Store, table: TableFile, arrays: list[np.ndarray]) -> None:
    """Writes arrays to the store.

    Block 0 has their types and shapes. It is written last, since it says that all are there.
    """
    size = sum(each.nbytes for each in arrays) + 1024
    blocks = _blocks([np.ascontiguousarray(each) for each in arrays])
    if len(blocks) >= table.blocks or store.make_room(table, size, size) < size:
        return
    for number, block in enumerate(blocks, 1):
        store.put(table, [Block(number, block.data)])
    header = json.dumps([[each.shape, each.dtype.str] for each in arrays])
    store.put(table, [Block(0, memoryview(header.encode()))])


def _loaded(table: TableFile) -> list[np.ndarray] | None:
    if (header := table.read(0)) is None:
        return None
    arrays = [np.empty(shape, dtype) for shape, dtype in json.loads(header)]
    for number, block in enumerate(_blocks(arrays), 1):
        if (data := table.read(number)) is None:
            return None
        block[:] = np.frombuffer(data, np.uint8)
    return arrays


def _blocks(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Views of their bytes, so that a large array is never held twice."""
    flat = (each.reshape(-1).view(np.uint8) for each in arrays)
    return [own[at : at + _BLOCK_BYTES] for own in flat for at in range(0, len(own), _BLOCK_BYTES)]


class _Part(dict):
    def __init__(self, whole: LRUCache, key: Hashable, lock: threading.Lock) -> None:
        self._whole, self._key, self._lock = whole, key, lock

    def get(self, number: Any, default: Any = None) -> Any:
        with self._lock:
            return self._whole.get((self._key, number), default)

    def __setitem__(self, number: Hashable, group: Any) -> None:
        with self._lock:
            self._whole[self._key, number] = group
