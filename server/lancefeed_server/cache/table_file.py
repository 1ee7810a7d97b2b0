"""One table's blocks, in one file that only grows and that every process maps.

The file starts with an index, which says for each block where it is. A process checks a block when
it first needs it, and trusts it from then on, unless another program has changed the file. To tell
that, each of our own writes ends by setting the file's time back to a stamp from 1970.
"""

import io
import os
import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xxhash

from lancefeed_core.arrays import Indices, running_total
from lancefeed_server.cache.mapping import Mapping

ENTRY_BYTES = 32  # of the index: a block's start, size, flags and checksum
_STAMPS = 1 << 24  # in seconds, so all in 1970


class Damaged(OSError):
    """The file is not as it was written."""


class Block(NamedTuple):
    number: int
    data: memoryview  # Of blocks that are added together, all but the last have 8 n bytes.
    flags: int = 0  # of the writer's own


@dataclass(eq=False)
class Checked:
    """What this process has found sound, while the file had one stamp."""

    stamp: float
    starts: Indices  # for each block, and 0 for one that is not known to be there
    mapping: Mapping | None = None  # Take it after the starts, since it only grows.
    flags: int = 0  # of all those blocks together


class TableFile:
    def __init__(
        self,
        file: io.FileIO,
        name: str,
        blocks: int,
        writing: Callable[[], AbstractContextManager] | None,
    ) -> None:
        """Opens the blocks in a file.

        `writing` keeps out the other writers. It is None where no other program has the file.
        """
        self.file, self.name, self.blocks = file, name, blocks
        self.index_bytes = blocks * ENTRY_BYTES
        self._seed, self._writing = xxhash.xxh3_64_intdigest(name.encode()), writing
        self._checked = Checked(0, np.zeros(blocks, np.int64))
        self._lock = threading.Lock()
        self.damaged_blocks = 0
        # These blocks were far larger than expected, so they are read again only if they fit.
        self.found_bytes: dict[int, int] = {}

    def checked(self) -> Checked:
        """Gives the same object for as long as what it says holds."""
        if self._writing and self._stamp() is None:
            with self._writing():  # One of ours may be in the middle of a write.
                return self._checked_while_writing()
        return self._checked_at(self._stamp() or self._checked.stamp)

    def check(self, checked: Checked, numbers: Indices) -> None:
        """Looks for these distinct blocks in the index, and takes in those that are sound."""
        if not len(numbers) or (size := self.size) <= self.index_bytes:
            return
        with self._lock:
            if not checked.mapping or len(checked.mapping.bytes) < size:
                checked.mapping = Mapping(self.file.fileno(), size)
            mapping = checked.mapping
        data = mapping.bytes
        entries = data[: self.index_bytes].view(np.uint64).reshape(-1, 4)[numbers]
        there = np.flatnonzero(entries[:, 1])
        for number, entry in zip(numbers[there].tolist(), entries[there].tolist(), strict=True):
            start, length, flags, checksum = entry
            if self._checksum(Block(number, data[start : start + length].data, flags)) == checksum:
                with self._lock:
                    checked.flags |= flags
                    checked.starts[number] = start
            elif start + length <= len(data):  # Otherwise it may have been added just now.
                self.damaged_blocks += 1

    def append(self, blocks: Sequence[Block]) -> None:
        """Writes blocks at the end of the file.

        Call it while writing. It adds those that are not there.
        """
        checked = self._checked_while_writing()
        numbers = np.array([each.number for each in blocks])
        self.check(checked, numbers[checked.starts[numbers] == 0])
        if not (blocks := [each for each in blocks if not checked.starts[each.number]]):
            return
        first = -(-max(self.size, self.index_bytes) // 8) * 8
        starts = (first + running_total(np.array([len(each.data) for each in blocks]))).tolist()
        try:
            # A buffered writer goes on after a short write, and joins neighbouring entries.
            with open(self.file.fileno(), "r+b", closefd=False) as file:
                file.seek(first)
                file.writelines(each.data for each in blocks)
                for at, block in enumerate(blocks):
                    if not at or block.number != blocks[at - 1].number + 1:
                        file.seek(block.number * ENTRY_BYTES)
                    entry = starts[at], len(block.data), block.flags, self._checksum(block)
                    file.write(np.array(entry, np.uint64).data)
        finally:
            if self._writing:
                os.utime(self.file.fileno(), (checked.stamp, checked.stamp))
        with self._lock:
            checked.mapping = Mapping(self.file.fileno(), starts[-1])
            for block, start in zip(blocks, starts, strict=False):
                checked.flags |= block.flags
                checked.starts[block.number] = start

    def read(self, number: int) -> bytes | None:
        """Gives a copy of one block."""
        self.check(checked := self.checked(), np.array([number]))
        if not ((start := checked.starts[number]) and (mapping := checked.mapping)):
            return None
        length = int(mapping.bytes[number * ENTRY_BYTES :][8:16].view(np.uint64)[0])
        data = mapping.bytes[start:][:length].tobytes()
        self.confirm(checked, mapping)
        return data

    def confirm(self, checked: Checked, mapping: Mapping) -> None:
        """Raises unless what has just been read from that mapping can be trusted."""
        if mapping.is_spoilt and self._checked is checked:
            self._checked = Checked(checked.stamp, np.zeros(self.blocks, np.int64))
        if self.checked() is not checked:
            raise Damaged(f"{self.file.name} has changed while it was read")

    @property
    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def _stamp(self) -> float | None:
        if not self._writing:
            return None
        seconds = os.fstat(self.file.fileno()).st_mtime
        return seconds if seconds < _STAMPS else None

    def _checked_while_writing(self) -> Checked:
        if self._writing and self._stamp() is None:
            os.utime(self.file.fileno(), (stamp := 1 + secrets.randbelow(_STAMPS - 1), stamp))
        return self._checked_at(self._stamp() or self._checked.stamp)

    def _checked_at(self, stamp: float) -> Checked:
        with self._lock:
            mapping = self._checked.mapping
            if stamp != self._checked.stamp or (mapping and mapping.is_spoilt):
                self._checked = Checked(stamp, np.zeros(self.blocks, np.int64))
            return self._checked

    def _checksum(self, block: Block) -> int:
        """Hashes a block. It covers the table, the block's number and its flags too."""
        seed = (self._seed + block.number + block.flags * 0x9E3779B97F4A7C15) % (1 << 64)
        return xxhash.xxh3_64_intdigest(block.data, seed)
