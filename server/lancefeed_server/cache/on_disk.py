"""The store under `--cache-dir`, which outlasts the worker."""

import errno
import io
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from lancefeed_server.cache import shares
from lancefeed_server.cache.mapping import survive_bus_errors
from lancefeed_server.cache.shares import Entry, Ledger
from lancefeed_server.cache.store import Store

_SPARE_DISK_BYTES = 64 << 20
_RECOUNT_SECONDS = 5.0
_SUFFIX = ".rows"


class DiskStore(Store):
    is_on_disk = True

    def __init__(self, folder: Path, capacity_bytes: int) -> None:
        own = folder.absolute() / "lancefeed-cache"
        super().__init__(capacity_bytes, own)
        self._tables, self._counted_at = own / "rows", -_RECOUNT_SECONDS
        survive_bus_errors()
        try:
            own.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=own).close()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise OSError(f"cannot keep a cache in {folder}: {error}") from None
        for of_release_0_2 in ("tables", "scraps"):  # Nothing else would free their room.
            shutil.rmtree(own / of_release_0_2, ignore_errors=True)
        with self.guarded(), self._ledger() as ledger:
            while shares.total(ledger) > capacity_bytes:  # It may have been larger before.
                self._drop(ledger, min(ledger, key=lambda name: ledger[name].used_at))

    def _open(self, name: str, entry: Entry) -> io.FileIO | None:
        with suppress(FileNotFoundError):
            return io.FileIO(self._path(name), "r+")
        return None

    def _create(self, name: str, entry: Entry) -> io.FileIO:
        self._tables.mkdir(exist_ok=True)
        self._remove(name)
        return io.FileIO(self._path(name), "x+")

    def _remove(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._tables).free - _SPARE_DISK_BYTES

    def _recounted(self, ledger: Ledger | None) -> Ledger:
        """Rebuilds the ledger from the files. A kill, or a user's `rm`, leaves the ledger wrong."""
        if ledger is not None and time.monotonic() - self._counted_at < _RECOUNT_SECONDS:
            return ledger
        self._counted_at = time.monotonic()
        found = {
            name: each for name, each in (ledger or {}).items() if not (each.inode or each.is_idle)
        }
        for file in self._tables.glob(f"*{_SUFFIX}"):
            with suppress(FileNotFoundError):
                status: os.stat_result = file.stat()
                found[file.stem] = entry = (ledger or {}).get(file.stem) or Entry()
                entry.held, entry.inode = min(status.st_size, status.st_blocks * 512), status.st_ino
        return {name: entry for name, entry in found.items() if name.isalnum()}

    def _path(self, name: str) -> Path:
        return self._tables / f"{name}{_SUFFIX}"
