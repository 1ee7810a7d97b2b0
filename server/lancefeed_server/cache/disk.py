"""Blocks of bytes on local disk, for all the processes that use one folder. It never raises.

A block is a file whose path follows from its name, so reading one takes no lock and no index.

Training goes round and round a table, so evicting what was used longest ago would evict each block
just before its next use. A full cache keeps what it has of a table instead. It makes room only by
taking from a table that nobody reads, or that has more than the one that is asking.
"""

import errno
import hashlib
import json
import logging
import os
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cachetools.func
import filelock
import numpy as np
import pyarrow as pa
import xxhash

from lancefeed_core.contexts import contextmanager
from lancefeed_wire.buffers import allocate

IDLE_SECONDS = 600.0
_SHARES = 16  # a table gives up its blocks in this many parts
_NOTE_USE_SECONDS = _SCRAP_SECONDS = _WARN_SECONDS = 60.0
_LOCK_SECONDS, _POLL_SECONDS = 5.0, 0.001
_SPARE_DISK_BYTES = 64 << 20
_CHECKSUM_BYTES = 4
_MAX_FILES_BYTES = 32 << 20
_FORMAT = 3  # of blocks and of keys. Raising it leaves what is on disk unread, until it is evicted

Ledger = dict[str, dict]  # for each table: when it was used, and the bytes of each of its shares
log = logging.getLogger("lancefeed.worker")


def key_of(*parts: object) -> str:
    """A name for what these parts make, alike in every process. Each `repr` must stand for it."""
    return hashlib.blake2b(repr((_FORMAT, parts)).encode(), digest_size=16).hexdigest()


class Gone(ConnectionError):
    """A file that was in the cache cannot be read. Its row can be had from storage."""


@dataclass(frozen=True)
class RowFiles:
    """Rows that the process which needs them reads for itself."""

    files: list[tuple[str, int]]  # each one's path and size
    schema: pa.Schema

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: slice) -> "RowFiles":
        return RowFiles(self.files[rows], self.schema)

    def cut(self, parts: Iterable[slice]) -> Iterator["RowFiles"]:
        """Into these parts, and further where their rows are too large to be held at once."""
        for part in map(self.__getitem__, parts):
            if len(part) > 1 and sum(size for _, size in part.files) > _MAX_FILES_BYTES:
                yield from part.cut([slice(len(part) // 2), slice(len(part) // 2, None)])
            else:
                yield part

    def read(self) -> pa.RecordBatch:
        try:
            rows = [pa.ipc.read_record_batch(_read(*file), self.schema) for file in self.files]
        except OSError as error:
            raise Gone(str(error)) from None
        return pa.concat_batches(rows)


class DiskCache:
    """A table is a name for some rows, and a block is a number."""

    def __init__(self, folder: Path, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self.hit_bytes = self.nbytes = 0
        self._folder = folder.absolute() / "lancefeed-cache"
        self._tables, self._scraps = f"{self._folder}/tables", self._folder / "scraps"
        self._lock = threading.Lock()
        self._noted = cachetools.func.ttl_cache(1024, _NOTE_USE_SECONDS)(self._note_use)
        self._warned_at = -_WARN_SECONDS
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._folder).close()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise OSError(f"cannot keep a cache in {folder}: {error}") from None
        self._start_sweep()

    def held(self, table: str, blocks: Iterable[int]) -> set[int]:
        self._noted(table)
        return {block for block in blocks if os.access(self._path(table, block), os.F_OK)}

    def get(self, table: str, block: int) -> pa.Buffer | None:
        path = self._path(table, block)
        try:
            data = _read(path, os.path.getsize(path))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            self._warn(error)
            with self._guarded(), self._ledger() as ledger:
                os.unlink(path)
                self._count(ledger, table, block % _SHARES)
            return None
        self.hit_bytes += len(data)
        return data

    def batches(
        self, table: str, blocks: Iterable[int], schema: pa.Schema, most_bytes: int
    ) -> list[pa.RecordBatch] | None:
        """If it has them all, sound and within that size. They are parsed as one stream, since each
        call that gives up the GIL costs about what reading a block does."""
        self._noted(table)
        head = schema.serialize()
        stream, end = allocate(len(head) + most_bytes).data, len(head)
        stream[:end] = memoryview(head).cast("B")
        try:
            for block in blocks:
                end += len(_read_into(stream[end:], self._path(table, block)))
        except OSError:
            return None
        self.hit_bytes += end - len(head)
        return pa.ipc.open_stream(pa.py_buffer(stream[:end])).read_all().to_batches()

    def files(self, table: str, blocks: Iterable[int], schema: pa.Schema) -> "RowFiles | None":
        """For blocks of one row each, if it has them all."""
        self._noted(table)
        paths = [self._path(table, block) for block in blocks]
        with suppress(OSError):
            sizes = list(map(os.path.getsize, paths))
            self.hit_bytes += sum(sizes)
            return RowFiles(list(zip(paths, sizes, strict=True)), schema)
        return None

    def make_room(self, table: str, size: int) -> int:
        """How much of `size` the table may add."""
        with self._guarded(), self._ledger() as ledger:
            return self._room(ledger, table, size)
        return 0

    def put(self, table: str, blocks: Mapping[int, memoryview]) -> None:
        """Several at once, since each turn at the ledger costs more than a block does."""
        scraps: dict[int, str] = {}
        with self._guarded():
            try:
                self._scraps.mkdir(parents=True, exist_ok=True)
                for block, data in blocks.items():
                    scraps[block] = f"{self._scraps}/{secrets.token_hex(8)}"
                    with open(scraps[block], "wb") as file:
                        file.writelines([data, _checksum(self._path(table, block), data)])
                with self._ledger() as ledger:
                    free = self.capacity_bytes - _total(ledger)
                    for block, data in blocks.items():
                        path, size = self._path(table, block), len(data) + _CHECKSUM_BYTES
                        if size <= free and not os.access(path, os.F_OK):
                            _move(scraps[block], path)
                            del scraps[block]
                            _entry(ledger, table)["shares"][block % _SHARES] += size
                            free -= size
            finally:
                for scrap in scraps.values():
                    Path(scrap).unlink(missing_ok=True)

    def forget(self, table: str) -> None:
        with self._guarded(), self._ledger() as ledger:
            shutil.rmtree(f"{self._tables}/{table}", ignore_errors=True)
            ledger.pop(table, None)

    def _path(self, table: str, block: int) -> str:
        return f"{self._tables}/{table}/{block % _SHARES}/{block}.val"

    def _room(self, ledger: Ledger, table: str, size: int) -> int:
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
            share = shares.index(max(shares))
            shutil.rmtree(Path(self._tables, name, str(share)), ignore_errors=True)
            shares[share] = 0
            with suppress(OSError):  # unless it has other shares
                Path(self._tables, name).rmdir()
        return max(0, min(size, free, shutil.disk_usage(self._folder).free - _SPARE_DISK_BYTES))

    def _note_use(self, table: str) -> None:
        with self._guarded(), self._ledger() as ledger:
            _entry(ledger, table)

    def _count(self, ledger: Ledger, table: str, share: int) -> None:
        files = Path(self._tables, table, str(share)).glob("*")
        entry = ledger.get(table) or _entry(ledger, table)
        entry["shares"][share] = sum(file.stat().st_size for file in files)

    def _start_sweep(self) -> None:
        """Counts the files again, since a kill or a user's `rm` leaves the ledger wrong."""

        def sweep() -> None:
            with self._guarded():
                for scrap in self._scraps.glob("*"):
                    with suppress(FileNotFoundError):  # it was being written
                        if time.time() - scrap.stat().st_mtime > _SCRAP_SECONDS:
                            scrap.unlink()
                with self._ledger() as ledger:
                    tables = {*ledger, *(each.name for each in Path(self._tables).glob("*"))}
                for table in filter(str.isalnum, tables):
                    for share in range(_SHARES):
                        with self._ledger() as ledger:
                            self._count(ledger, table, share)

        threading.Thread(target=sweep, name="lancefeed-cache", daemon=True).start()

    @contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        """Files are added and removed only inside this."""
        lock = filelock.FileLock(self._folder / "lock")
        with self._lock, lock.acquire(_LOCK_SECONDS, _POLL_SECONDS):
            descriptor = os.open(self._folder / "ledger", os.O_RDWR | os.O_CREAT, 0o666)
            with open(descriptor, "r+b") as file:
                found = _parsed(file.read())
                yield (ledger := found or {})
                kept = {name: entry for name, entry in ledger.items() if any(entry["shares"])}
                file.seek(0)
                file.write(json.dumps(kept).encode())
                file.truncate()
            self.nbytes = _total(kept)
        if found is None:
            self._start_sweep()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._warn(error)

    def _warn(self, error: OSError) -> None:
        if time.monotonic() - self._warned_at > _WARN_SECONDS:
            self._warned_at = time.monotonic()
            log.warning("the disk cache failed, so rows come from storage: %r", error)


def _parsed(text: bytes) -> Ledger | None:
    """Tables' names become paths that are deleted, so a ledger with odd ones is not believed."""
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        ledger = json.loads(text)
        if _total(ledger) >= 0 and all(
            name.isalnum() and len(entry["shares"]) == _SHARES and entry["used"] > 0
            for name, entry in ledger.items()
        ):
            return ledger
    return None


def _entry(ledger: Ledger, table: str) -> dict:
    entry = ledger.setdefault(table, {"shares": [0] * _SHARES})
    entry["used"] = time.time()
    return entry


def _total(ledger: Ledger) -> int:
    return sum(sum(entry["shares"]) for entry in ledger.values())


def _move(scrap: str, path: str) -> None:
    try:
        os.rename(scrap, path)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.rename(scrap, path)


def _read(path: str, size: int) -> pa.Buffer:
    return pa.py_buffer(_read_into(np.empty(size, np.uint8).data, path))


def _read_into(buffer: memoryview, path: str) -> memoryview:
    """In as few calls as can be, since each gives up the GIL."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        value = buffer[: os.readv(descriptor, [buffer])]
    finally:
        os.close(descriptor)
    data = value[:-_CHECKSUM_BYTES]
    if _checksum(path, data) != value[-_CHECKSUM_BYTES:]:
        raise OSError(f"{path} is damaged")
    return data


def _checksum(path: str, data: memoryview) -> bytes:
    """It covers the table and the block too, but not where the cache is."""
    name = "/".join(path.rsplit("/", 3)[1:])
    return xxhash.xxh32_digest(name.encode() + xxhash.xxh3_64_digest(data))
