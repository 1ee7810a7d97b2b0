"""The store in shared memory. Its files have no names, so they go when their processes do."""

import io
import os
from contextlib import suppress
from pathlib import Path

from lancefeed_server.cache.shares import Entry, Ledger
from lancefeed_server.cache.store import Store
from lancefeed_server.machine import Memory
from lancefeed_server.shared_memory import shared_file

# The kernel cannot take this memory back, so we keep such shares of the limit free for others.
_FREE_TO_GROW, _FREE_TO_STAY = 1 / 4, 1 / 8
_EMBEDDED_BYTES, _EMBEDDED_TABLES = 256 << 20, 64


class MemoryStore(Store):
    is_on_disk = False

    @classmethod
    def embedded(cls) -> "MemoryStore":
        """Makes the store for a trainer's own process, which keeps only small tables."""
        store = cls(_EMBEDDED_BYTES, None, _EMBEDDED_TABLES)
        store.takes_parts = False
        return store

    def _open(self, name: str, entry: Entry) -> io.FileIO | None:
        """Opens a table's file.

        It is reached through the process that has made it, unless that has ended.
        """
        with suppress(OSError):
            if name in os.readlink(entry.path) and Path(entry.path).stat().st_ino == entry.inode:
                return io.FileIO(entry.path, "r+")
        return None

    def _create(self, name: str, entry: Entry) -> io.FileIO:
        descriptor = shared_file(f"lancefeed-{name}")
        entry.path = f"/proc/{os.getpid()}/fd/{descriptor}"
        return io.FileIO(descriptor, "r+")

    def _free_bytes(self) -> int:
        memory = Memory.now()
        return memory.available - int(memory.limit * _FREE_TO_GROW)

    def _shed(self, ledger: Ledger) -> None:
        memory = Memory.now()
        lacking = memory.limit * _FREE_TO_STAY - memory.available
        for name, entry in sorted(ledger.items(), key=lambda each: each[1].used_at):
            if entry.is_idle or lacking > 0:
                lacking -= entry.held
                self._drop(ledger, name)
