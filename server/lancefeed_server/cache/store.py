"""The store of decoded rows, which all of a worker's processes share. It never raises.

Each table is a name for some rows, and has a file. A ledger says what each one holds.
"""

import io
import json
import logging
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import filelock

from lancefeed_core.contexts import contextmanager
from lancefeed_server.cache import shares
from lancefeed_server.cache.shares import Entry, Ledger
from lancefeed_server.cache.table_file import ENTRY_BYTES, Block, TableFile

MAX_TABLES = 2048  # Each takes two file descriptors.
_NOTE_USE_SECONDS = _WARN_SECONDS = 60.0
_TIDY_SECONDS = 1.0
_LOCK_SECONDS, _POLL_SECONDS = 2.0, 0.001

log = logging.getLogger("lancefeed.worker")


class Store(ABC):
    is_on_disk: bool
    takes_parts = True  # of tables that do not fit it

    def __init__(
        self, capacity_bytes: int, folder: Path | None, max_tables: int = MAX_TABLES
    ) -> None:
        """Processes share it through a ledger in that folder. Without one, it has one process."""
        self.capacity_bytes, self._folder, self._max_tables = capacity_bytes, folder, max_tables
        self.hit_bytes = self.nbytes = 0
        self._lock = threading.RLock()
        self._own_ledger: Ledger = {}
        self._files: dict[str, tuple[TableFile, int]] = {}  # with their inodes
        self._noted_at: dict[str, float] = {}
        self._warned_at = self._tidied_at = -_WARN_SECONDS

    @property
    def is_shared(self) -> bool:
        return self._folder is not None

    def table(self, name: str, blocks: int) -> TableFile | None:
        """Opens it, or makes it."""
        opened = self._files.get(name)
        if opened and time.monotonic() - self._noted_at.get(name, 0) < _NOTE_USE_SECONDS:
            return opened[0]
        with self.guarded(), self._ledger() as ledger:
            if name not in self._files:
                file = self._opened(ledger, name)
                writing = self._locked if self.is_on_disk else None
                self._files[name] = TableFile(file, name, blocks, writing), ledger[name].inode
            ledger[name].used_at, self._noted_at[name] = time.time(), time.monotonic()
            return self._files[name][0]
        return None

    def make_room(self, table: TableFile, size: int, whole_size: int) -> int:
        """Gives how much of `size` a table may add, which has `whole_size` in all."""
        with self.guarded(), self._ledger() as ledger:
            if not (entry := self._entry_of(table, ledger)):
                return 0
            entry.wanted = min(whole_size, max(entry.wanted, entry.held) + size)
            room, dropped = shares.room_for(ledger, table.name, size, self.capacity_bytes)
            for name in dropped:
                other = ledger[name]
                self._drop(ledger, name)
                if not other.is_idle:  # It keeps its share, or it would take its turn at evicting.
                    ledger[name] = Entry(
                        wanted=max(other.wanted, other.held), used_at=other.used_at
                    )
            return max(0, min(room, self._free_bytes()))
        return 0

    def put(self, table: TableFile, blocks: Sequence[Block]) -> None:
        """Adds as many as fit. They come together, since a turn at the ledger is costly."""
        with self.guarded(), self._ledger() as ledger:
            if not (entry := self._entry_of(table, ledger)):
                return
            free, fitting = self.capacity_bytes - shares.total(ledger), []
            for block in blocks:
                if (free := free - len(block.data) - ENTRY_BYTES) >= 0:
                    fitting.append(block)
            before = max(table.size, table.index_bytes)
            with self.guarded():  # The ledger must count what a full disk did take.
                if fitting:
                    table.append(fitting)
            entry.held += max(0, table.size - before) + ENTRY_BYTES * len(fitting)

    def forget(self, name: str) -> None:
        with self.guarded(), self._ledger() as ledger:
            self._drop(ledger, name)

    def tidy(self) -> None:
        """Lets go of the files that another process has dropped. Call it often."""
        if (self._files or self.nbytes) and time.monotonic() - self._tidied_at > _TIDY_SECONDS:
            self._tidied_at = time.monotonic()
            with self.guarded(), self._ledger() as ledger:
                self._shed(ledger)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.warn(repr(error))

    def warn(self, reason: str) -> None:
        if time.monotonic() - self._warned_at > _WARN_SECONDS:
            self._warned_at = time.monotonic()
            kind = "disk cache" if self.is_on_disk else "store of tables"
            log.warning("the %s failed, so rows come from storage: %s", kind, reason)

    @abstractmethod
    def _open(self, name: str, entry: Entry) -> io.FileIO | None:
        """Gives None if the file is gone."""

    @abstractmethod
    def _create(self, name: str, entry: Entry) -> io.FileIO: ...

    @abstractmethod
    def _free_bytes(self) -> int:
        """Returns what the machine can spare now, whatever the capacity is."""

    def _remove(self, name: str) -> None:  # noqa: B027 (a file in memory goes with its last user)
        pass

    def _shed(self, ledger: Ledger) -> None:  # noqa: B027 (a disk is given back only when needed)
        pass

    def _recounted(self, ledger: Ledger | None) -> Ledger:
        """Corrects what was read from the folder, which is None if that made no sense."""
        return ledger or {}

    def _opened(self, ledger: Ledger, name: str) -> io.FileIO:
        if not (name in ledger and (file := self._open(name, ledger[name]))):
            if len(ledger) >= self._max_tables:
                self._drop(
                    ledger, min(ledger, key=lambda n: (not ledger[n].is_idle, ledger[n].held))
                )
            entry = Entry(wanted=ledger[name].wanted if name in ledger else 0)
            file, ledger[name] = self._create(name, entry), entry
        ledger[name].inode = os.fstat(file.fileno()).st_ino
        return file

    def _entry_of(self, table: TableFile, ledger: Ledger) -> Entry | None:
        """Gives None if the table has been dropped since it was opened."""
        return ledger[table.name] if self._files.get(table.name, [None])[0] is table else None

    def _drop(self, ledger: Ledger, name: str) -> None:
        """Removes a table. Whoever is reading it has the file until they are done."""
        self._remove(name)
        for each in (ledger, self._files, self._noted_at):
            each.pop(name, None)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock:
            if self._folder is None:
                yield
                return
            with filelock.FileLock(self._folder / "lock").acquire(_LOCK_SECONDS, _POLL_SECONDS):
                yield

    @contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        """Locks the ledger and gives it. Files are made, written and removed only inside this."""
        with self._locked():
            if self._folder is None:
                yield (ledger := self._own_ledger)
            else:
                descriptor = os.open(self._folder / "ledger", os.O_RDWR | os.O_CREAT, 0o666)
                with open(descriptor, "r+b") as file:
                    ledger = self._recounted(_parsed(before := file.read()))
                    for name, (_, inode) in list(self._files.items()):
                        if name not in ledger or ledger[name].inode != inode:
                            del self._files[name]
                    yield ledger
                    text = json.dumps({name: vars(each) for name, each in ledger.items()}).encode()
                    if text != before:
                        file.seek(0)
                        file.write(text)
                        file.truncate()
            self.nbytes = shares.total(ledger)


def _parsed(text: bytes) -> Ledger | None:
    """Parses the ledger, or returns None.

    Tables' names become paths that are deleted, so a ledger with odd ones is not believed.
    """
    with suppress(ValueError, TypeError, AttributeError):
        ledger = {name: Entry(**fields) for name, fields in json.loads(text).items()}
        if all(n.isalnum() and min(e.held, e.wanted, e.used_at) >= 0 for n, e in ledger.items()):
            return ledger
    return None
