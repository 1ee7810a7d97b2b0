"""Blocks of bytes on local disk, for all the processes that use one folder. It never raises.

Training goes round and round a table, so evicting what was used longest ago would evict each block
just before its next use. A full cache keeps what it has of a table instead. It makes room only by
taking from a table that nobody reads, or that has more than the one that is asking.
"""

import errno
import json
import logging
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import cachetools.func
import diskcache
import pyarrow as pa
import xxhash

IDLE_SECONDS = 600.0
_SHARES = 16  # a table gives up its blocks in this many parts
_THREADS = 4  # each has a connection to the index
_NOTE_USE_SECONDS = _WARN_SECONDS = 60.0
_LOCK_SECONDS = 5.0
_SPARE_DISK_BYTES = 64 << 20
_REOPEN_SECONDS = 1.0
_READ_BYTES, _CHECKSUM_BYTES = 4 << 20, 4
_LEDGER, _INDEX = "ledger", diskcache.core.DBNAME
_FAULTS = (OSError, ValueError, TypeError, LookupError, sqlite3.Error, diskcache.Timeout)

Result = TypeVar("Result")
log = logging.getLogger("lancefeed.worker")


class _Disk(diskcache.Disk):
    written = threading.local()  # the files of this thread's transaction

    def filename(self, *arguments: Any) -> tuple[str, str]:
        name, path = super().filename(*arguments)
        self.written.files.append(path)
        return name, path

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
        self._opened: diskcache.Cache | None = None
        self._opened_at, self._opening = -_REOPEN_SECONDS, threading.Lock()
        self._opened_index: int | None = None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._folder).close()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise OSError(f"cannot keep a cache in {folder}: {error}") from None
        self._guarded(lambda: self._store, None)

    def held(self, table: str, blocks: Sequence[int]) -> set[int]:
        def find() -> set[int]:
            self._noted(table)
            return {block for block in blocks if f"{table}/{block}" in self._store}

        return self._guarded(find, set())

    def get(self, table: str, block: int) -> pa.Buffer | None:
        return next(self.get_all(table, [block]))

    def get_all(self, table: str, blocks: Sequence[int]) -> Iterator[pa.Buffer | None]:
        """A few megabytes at a time, since each turn on the cache's threads has its price."""

        def read_some() -> list[pa.Buffer | None]:
            found: list[pa.Buffer | None] = []
            size = 0
            while size < _READ_BYTES and done + len(found) < len(blocks):
                found.append(data := self._read(table, blocks[done + len(found)]))
                size += len(data or b"")
            self.hit_bytes += size
            return found

        done = 0
        while done < len(blocks):
            yield from (found := self._guarded(read_some, [None]))
            done += len(found)

    def _read(self, table: str, block: int) -> pa.Buffer | None:
        key = f"{table}/{block}"
        if (value := self._store.get(key)) is not None:
            data = memoryview(value)[:-_CHECKSUM_BYTES]
            if _checksum(key, data) == value[-_CHECKSUM_BYTES:]:
                return pa.py_buffer(data)
        # The ledger knows the size of its share, but not its own.
        self._changing(lambda ledger: self._evict(ledger, table, block % _SHARES))
        return None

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

    @property
    def _store(self) -> diskcache.Cache:
        """A cache that could not be opened, or whose folder was deleted, is tried now and then."""
        with self._opening:
            if time.monotonic() - self._opened_at > _REOPEN_SECONDS:
                self._opened_at = time.monotonic()
                if self._opened is None or self._index_number() != self._opened_index:
                    self._opened, self.nbytes = None, 0
                    self._opened = self._open()
                    self._opened_index = self._index_number()
            if self._opened is None:
                raise OSError("it is not open")
            return self._opened

    def _index_number(self) -> int | None:
        with suppress(FileNotFoundError):
            return (self._folder / _INDEX).stat().st_ino
        return None

    def _open(self) -> diskcache.Cache:
        def opened() -> diskcache.Cache:
            settings = {"eviction_policy": "none", "cull_limit": 0, "tag_index": True}
            store = diskcache.Cache(str(self._folder), _LOCK_SECONDS, _Disk, **settings)
            self.nbytes = _total(json.loads(store.get(_LEDGER, "{}")))
            return store

        try:
            store = opened()
        except sqlite3.OperationalError:
            raise
        except (sqlite3.DatabaseError, ValueError, TypeError):
            log.warning("the index of the cache in %s is damaged: starting afresh", self._folder)
            for file in self._folder.glob(f"{_INDEX}*"):
                file.unlink(missing_ok=True)
            store = opened()
        threading.Thread(target=self._sweep, args=[store], daemon=True).start()
        return store

    def _sweep(self, store: diskcache.Cache) -> None:
        """Removes the files that the index does not know, as a kill in mid-write leaves them."""
        with suppress(*_FAULTS), store:
            files = set(self._folder.glob("*/*/*.val"))
            with store.transact(), closing(sqlite3.connect(self._folder / _INDEX)) as index:
                known = index.execute("SELECT filename FROM Cache WHERE filename IS NOT NULL")
                files -= {self._folder / name for (name,) in known}
            for file in files:
                file.unlink(missing_ok=True)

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
        store, _Disk.written.files = self._store, []
        try:
            with store.transact():
                ledger = json.loads(store.get(_LEDGER, "{}"))
                result = change(ledger)
                kept = {name: entry for name, entry in ledger.items() if any(entry["shares"])}
                store.set(_LEDGER, json.dumps(kept))
        except BaseException:
            store.close()  # which ends the transaction, even if committing it is what failed
            for file in _Disk.written.files:  # diskcache would leave them
                Path(file).unlink(missing_ok=True)
            raise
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
    return xxhash.xxh32_digest(key.encode() + xxhash.xxh3_64_digest(data))
