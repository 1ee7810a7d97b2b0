"""Rows that are read through the disk cache, in blocks of neighbours."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from lancefeed_core.arrays import Indices, groups
from lancefeed_core.columns.schemas import batch_bytes
from lancefeed_server.cache.disk import DiskCache, Gone, RowFiles, key_of
from lancefeed_server.request.cancellation import check_cancelled
from lancefeed_server.rows.rows import Rows, Wanted, check_still_stored
from lancefeed_server.storage.scan import BATCH_BYTES, coalesced

_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN = 128 << 10, 8 << 10  # about a shuffle's runs
_MAX_BLOCK_BYTES = 48 << 20
_BLOCKS_PER_CHECK = 32
_MAX_RUNS_PER_BLOCK = 4
_OWN_BLOCK_BYTES = 32 << 10  # such rows are read one by one, at random
# A read of a few scattered rows fills only some of their blocks, or it would wait for the table.
_MAX_FILL_OVER_WANTED, _FREE_FILL_BYTES = 4, 4 << 20


@dataclass(frozen=True)
class Cached(Rows):
    inner: Rows
    cache: DiskCache
    row_bytes: int  # equal in every process, so that all cut the same blocks

    @property
    def key(self) -> str:
        return self.inner.key

    @property
    def uncached(self) -> Rows:
        return self.inner

    def takes_any_order(self, count: int) -> bool:
        return self._block_rows == 1 and self.inner.takes_any_order(count)

    def files(self, numbers: Indices) -> RowFiles | None:
        if self._block_rows > 1:
            return None
        if found := self.cache.files(self._table(1), numbers.tolist(), self.columns.wire):
            self._check_still_stored(self._table(1), numbers)
        return found

    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        done = 0
        if files := self.files(wanted.numbers):
            with suppress(Gone):
                for part in files.cut(wanted.batches):
                    yield (batch := part.read())
                    done += len(batch)
        elif self._block_rows > 1:
            for batch in self._while_held(wanted.numbers):
                done += len(batch)
                yield batch
        yield from coalesced(self._read(wanted.part(done)), wanted.batch_rows)

    def _while_held(self, numbers: Indices) -> Iterator[pa.RecordBatch]:
        """Many blocks at a time, up to where one is missing."""
        size, table = self._block_rows, self._table(self._block_rows)
        blocks, at_once = groups(numbers // size), max(1, BATCH_BYTES // (size * self.row_bytes))
        for first in range(0, len(blocks), at_once):
            check_cancelled()
            names, parts = zip(*blocks[first : first + at_once], strict=True)
            if not (found := self.cache.batches(table, names, self.columns.wire, 4 * BATCH_BYTES)):
                return
            own = numbers[parts[0].start : parts[-1].stop]
            self._check_still_stored(table, own)
            yield _picked(found, size, np.searchsorted(names, own // size) * size + own % size)

    def _read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        if not len(wanted.numbers):
            return
        done, new = 0, _NewBlocks(self.cache, self._table(self._block_rows))
        try:
            for batch in self._by_block(wanted, new):
                done += len(batch)
                yield batch
        except ConnectionError:
            raise
        except (OSError, ValueError):  # perhaps of a row that was read only to fill its block
            if done < len(wanted.numbers):
                yield from self.inner.read(wanted.part(done))
        finally:
            new.flush()

    def _by_block(self, wanted: Wanted, new: "_NewBlocks") -> Iterator[pa.RecordBatch]:
        def uncached(numbers: Indices) -> Iterator[pa.RecordBatch]:
            sizes = wanted.batch_rows, wanted.gap_rows
            return self.inner.read(Wanted(numbers, *sizes, limit_bytes=wanted.limit_bytes))

        numbers, row_bytes, size = wanted.numbers, self.row_bytes, self._block_rows
        table, blocks = new.table, groups(numbers // size)
        held = self.cache.held(table, [block for block, _ in blocks])
        if held:
            self._check_still_stored(table, numbers)
        missing = [block for block, _ in blocks if block not in held]
        most = _FREE_FILL_BYTES + _MAX_FILL_OVER_WANTED * len(numbers) * row_bytes
        room = (
            self.cache.make_room(table, min(most, len(missing) * size * row_bytes))
            if missing
            else 0
        )
        filled = set(missing[: room // (size * row_bytes)])
        needed = [
            self._rows_of(block, size) if block in filled else numbers[part]
            for block, part in blocks
            if block not in held
        ]
        stored = _Queue(uncached(np.concatenate(needed)) if needed else iter(()))
        for index, (block, part) in enumerate(blocks):
            if not index % _BLOCKS_PER_CHECK:
                check_cancelled()
            own = numbers[part] - block * size
            if block in filled:
                yield from self._filling(
                    new, block, stored.take(len(self._rows_of(block, size))), own
                )
            elif block not in held:
                yield from stored.take(len(own))
            elif (data := self.cache.get(table, block)) is not None:
                yield _rows_at(pa.ipc.read_record_batch(data, self.columns.wire), own)
            else:
                yield from uncached(numbers[part])

    def _rows_of(self, block: int, size: int) -> Indices:
        return np.arange(block * size, min(self.count, (block + 1) * size))

    def _filling(
        self, new: "_NewBlocks", block: int, batches: Iterator[pa.RecordBatch], own: Indices
    ) -> Iterator[pa.RecordBatch]:
        kept: list[pa.RecordBatch] = []
        done = size = 0
        for batch in batches:
            size += batch_bytes(batch)
            kept = [*kept, batch] if size <= _MAX_BLOCK_BYTES else []
            first, stop = own.searchsorted([done, done + len(batch)])
            if first < stop:
                yield _rows_at(batch, own[first:stop] - done)
            done += len(batch)
        if kept and all(map(self._may_keep, kept)):
            whole = pa.concat_batches(kept) if kept[1:] else kept[0]
            new.add(block, memoryview(whole.serialize()))

    def _may_keep(self, batch: pa.RecordBatch) -> bool:
        return True

    def _check_still_stored(self, table: str, numbers: Indices) -> None:
        try:
            check_still_stored(self, numbers)
        except FileNotFoundError:
            self.cache.forget(table)
            raise

    @property
    def _block_rows(self) -> int:
        row_bytes = self.row_bytes
        size = max(_BLOCK_BYTES, len(self.columns.names) * _BLOCK_BYTES_PER_COLUMN) // row_bytes
        return 1 if row_bytes >= _OWN_BLOCK_BYTES else max(1, size)

    def _table(self, block_rows: int) -> str:
        return key_of(self.key, block_rows, xxhash.xxh3_128_hexdigest(self.columns.message))


class _NewBlocks:
    def __init__(self, cache: DiskCache, table: str) -> None:
        self._cache, self.table = cache, table
        self._blocks: dict[int, memoryview] = {}

    def add(self, block: int, data: memoryview) -> None:
        self._blocks[block] = data
        if sum(map(len, self._blocks.values())) > BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._blocks:
            self._cache.put(self.table, self._blocks)
        self._blocks = {}


class _Queue:
    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches = batches
        self._rest: pa.RecordBatch | None = None

    def take(self, rows: int) -> Iterator[pa.RecordBatch]:
        while rows:
            batch = self._rest or next(self._batches)
            batch, self._rest = batch.slice(0, rows), batch.slice(min(rows, len(batch)))
            rows -= len(batch)
            yield batch


def _rows_at(batch: pa.RecordBatch, rows: Indices) -> pa.RecordBatch:
    """A slice may keep the whole block in memory, so only a large part is one."""
    if len(rows) == len(batch) == 1:
        return batch
    is_run = rows[-1] - rows[0] + 1 == len(rows) and 4 * len(rows) >= len(batch)
    return batch.slice(rows[0], len(rows)) if is_run else batch.take(rows)


def _picked(blocks: list[pa.RecordBatch], size: int, rows: Indices) -> pa.RecordBatch:
    """Those rows of blocks of that size, copied once if they lie in long runs."""
    firsts = np.flatnonzero((np.diff(rows, prepend=-2) != 1) | (rows % size == 0))
    if len(firsts) > _MAX_RUNS_PER_BLOCK * len(blocks):
        return pa.concat_batches(blocks).take(rows)
    runs = zip(rows[firsts].tolist(), np.diff(firsts, append=len(rows)).tolist(), strict=True)
    return pa.concat_batches([blocks[row // size].slice(row % size, count) for row, count in runs])
