"""Blocks of bytes on local disk, for all the processes that use one folder. It never raises.

Training goes round and round a table, so evicting what was used longest ago would evict each block
just before its next use. A full cache keeps what it has of a table instead. It makes room only by
taking from a table that nobody reads, or that has more than the one that is asking.
"""

import json
import logging
import shutil
import sqlite3
import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import cachetools.func
import diskcache

IDLE_SECONDS = 600.0
_SHARES = 16  # a table gives up its blocks in this many parts
_THREADS = 4  # each has a connection to the index
_NOTE_USE_SECONDS = _WARN_SECONDS = 60.0
_LOCK_SECONDS = 5.0
_SPARE_DISK_BYTES = 64 << 20
_LEDGER = "ledger"
_FAULTS = (OSError, ValueError, TypeError, LookupError, sqlite3.Error, diskcache.Timeout)

Result = TypeVar("Result")
log = logging.getLogger("lancefeed.worker")


class _NoPickles(diskcache.Disk):
    def fetch(self, mode: int, *arguments: Any) -> Any:
        if mode == diskcache.core.MODE_PICKLE:
            raise ValueError("the cache holds something that no worker wrote")
        return super().fetch(mode, *arguments)


class DiskCache:
    """A table is a name for some rows, and a block is a number."""

    def __init__(self, folder: Path, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self.hit_bytes = self.nbytes = 0
        self._folder = folder / "lancefeed-blocks"
        self._threads = ThreadPoolExecutor(_THREADS, "lancefeed-cache")
        self._noted = cachetools.func.ttl_cache(1024, _NOTE_USE_SECONDS)(self._note_use)
        self._warned_at = -_WARN_SECONDS
        try:
            self._store = self._open()
        except (sqlite3.OperationalError, diskcache.Timeout) as error:
            raise OSError(f"cannot keep a cache in {folder}: {error}") from None
        except (sqlite3.DatabaseError, ValueError, TypeError):
            log.warning("the index of the cache in %s is damaged: starting afresh", folder)
            for file in [*self._folder.glob("cache.db*"), *self._folder.glob("*/*/*.val")]:
                file.unlink(missing_ok=True)
            self._store = self._open()

    def held(self, table: str, blocks: Sequence[int]) -> set[int]:
        def find() -> set[int]:
            self._noted(table)
            return {block for block in blocks if f"{table}/{block}" in self._store}

        return self._guarded(find, set())

    def get(self, table: str, block: int) -> memoryview | None:
        key = f"{table}/{block}"

        def read() -> memoryview | None:
            if (value := self._store.get(key)) is not None:
                data = memoryview(value)[:-4]
                if _checksum(key, data) == value[-4:]:
                    self.hit_bytes += len(data)
                    return data
            # The ledger knows the size of its share, but not its own.
            self._changing(lambda ledger: self._evict(ledger, table, block % _SHARES))
            return None

        return self._guarded(read, None)

    def make_room(self, table: str, size: int) -> int:
        """How much of `size` the table may add."""
        return self._guarded(lambda: self._changing(lambda held: self._room(held, table, size)), 0)

    def put(self, table: str, block: int, data: memoryview) -> None:
        key, share = f"{table}/{block}", block % _SHARES

        def write(ledger: dict) -> None:
            if _total(ledger) + len(value) <= self.capacity_bytes and self._store.add(
                key, value, tag=f"{table}/{share}"
            ):
                _entry(ledger, table)["shares"][share] += len(value)

        value = b"".join([data, _checksum(key, data)])
        self._guarded(lambda: self._changing(write), None)

    def forget(self, table: str) -> None:
        def drop(ledger: dict) -> None:
            for share in range(_SHARES):
                self._evict(ledger, table, share)

        self._guarded(lambda: self._changing(drop), None)

    def _open(self) -> diskcache.Cache:
        store = diskcache.Cache(
            str(self._folder),
            _LOCK_SECONDS,
            _NoPickles,
            eviction_policy="none",
            cull_limit=0,
            tag_index=True,
        )
        self.nbytes = _total(json.loads(store.get(_LEDGER, "{}")))
        return store

    def _room(self, ledger: dict, table: str, size: int) -> int:
        own = _entry(ledger, table)
        while (free := self.capacity_bytes - _total(ledger)) < size:
            spare = {
                (time.time() - other["used"] > IDLE_SECONDS, sum(other["shares"]), name)
                for name, other in ledger.items()
                if any(other["shares"]) and (name != table or free < 0)
            }
            is_idle, held, name = max(spare, default=(False, 0, ""))
            shares = ledger[name]["shares"] if name else [0]
            if not (is_idle or free < 0 or held - max(shares) > sum(own["shares"]) + free):
                break
            self._evict(ledger, name, shares.index(max(shares)))
        return max(0, min(size, free, shutil.disk_usage(self._folder).free - _SPARE_DISK_BYTES))

    def _evict(self, ledger: dict, table: str, share: int) -> None:
        self._store.evict(f"{table}/{share}")
        if table in ledger:
            ledger[table]["shares"][share] = 0

    def _note_use(self, table: str) -> None:
        self._changing(lambda ledger: _entry(ledger, table))

    def _changing(self, change: Callable[[dict], Result]) -> Result:
        """The ledger says when each table was used, and how many bytes each of its shares has."""
        with self._store.transact():
            ledger = json.loads(self._store.get(_LEDGER, "{}"))
            result = change(ledger)
            kept = {name: entry for name, entry in ledger.items() if any(entry["shares"])}
            self._store.set(_LEDGER, json.dumps(kept))
        self.nbytes = _total(kept)
        return result

    def _guarded(self, work: Callable[[], Result], otherwise: Result) -> Result:
        try:
            return self._threads.submit(work).result()
        except _FAULTS as error:
            if time.monotonic() - self._warned_at > _WARN_SECONDS:
                self._warned_at = time.monotonic()
                log.warning("the disk cache failed, so rows come from storage: %r", error)
            return otherwise


def _entry(ledger: dict, table: str) -> dict:
    entry = ledger.setdefault(table, {"shares": [0] * _SHARES})
    entry["used"] = time.time()
    return entry


def _total(ledger: dict) -> int:
    return sum(sum(entry["shares"]) for entry in ledger.values())


def _checksum(key: str, data: memoryview) -> bytes:
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(4, "little")
