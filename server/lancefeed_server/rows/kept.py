"""Rows that the worker's store keeps, in blocks of neighbours, from when they are first read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices, ascends, ceil_div, distinct_and_places, ranges
from lancefeed_core.columns.schemas import Columns, batch_bytes
from lancefeed_core.columns.taking import safe_to_take
from lancefeed_server.cache.gathering import Gatherer
from lancefeed_server.cache.keys import key_of
from lancefeed_server.cache.layout import Layout, can_hold
from lancefeed_server.cache.store import Store
from lancefeed_server.cache.table_file import Checked, Damaged, TableFile
from lancefeed_server.cache.writing import blocks_of
from lancefeed_server.request.cancellation import check_cancelled
from lancefeed_server.rows.arranged import Arranged
from lancefeed_server.rows.gathered import Gathered, TooLarge
from lancefeed_server.rows.rows import Rows, Wanted, check_still_stored
from lancefeed_server.storage.scan import BATCH_BYTES, coalesced

Batches = Iterator[pa.RecordBatch]
Result = TypeVar("Result")

_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN = 96 << 10, 8 << 10  # about a shuffle's runs
# A block is copied a few times on its way in, so one that is far above its estimate is not kept.
_MAX_OVER_ESTIMATE, _HARMLESS_BLOCK_BYTES, _MAX_BLOCK_BYTES = 16, 8 << 20, 48 << 20
# Each process has a place for each of a table's blocks, so the rows of later ones are not kept.
_MAX_BLOCKS = 1 << 24
_FREE_FILL_BYTES = 1 << 20
# A read fills whole blocks, with up to so many times the rows that it wants. A row that is looked
# up at random costs storage as much as many in a scan.
SCANNED, LOOKED_UP = 4, 64


@dataclass(frozen=True)
class Kept(Rows):
    inner: Rows  # It is asked for rows in ascending order, unless it takes any.
    store: Store
    measure: Callable[[], int]  # gives a row's bytes, alike in every process
    overreach: int = SCANNED
    is_mapped_already: bool = False  # from local files, so it pays to keep them only if all fit

    _is_costly = False  # to make a second time

    @property
    def key(self) -> str:
        return self.inner.key

    @property
    def uncached(self) -> Rows:
        return self.inner

    def takes_any_order(self, count: int) -> bool:
        return True

    def holds(self, numbers: Indices) -> bool:
        with self.store.guarded():
            if len(numbers) and (table := self._table()):
                return bool(self._starts(table.checked(), numbers).all())
        return False

    def read(self, wanted: Wanted) -> Batches:
        done = 0
        if len(wanted.numbers) and (table := self._table()):
            try:
                for batch in self._through(table, wanted):
                    done += len(batch)
                    yield batch
            except Damaged as error:
                self.store.warn(str(error))
        if done < len(wanted.numbers):
            yield from map(self._conformed, Arranged(self.inner).read(wanted.part(done)))

    def _may_keep(self, batch: pa.RecordBatch) -> np.ndarray | None:
        """Says it for each row, or gives None for all."""
        return None

    def _through(self, table: TableFile, wanted: Wanted) -> Batches:
        """Yields nothing if the store has none of the rows, and has taken none."""
        numbers, checked = wanted.numbers, self._checked(table)
        if (starts := self._starts(checked, numbers)).all():
            yield from self._gathered(table, checked, starts, wanted)
            return
        distinct, positions = distinct_and_places(numbers)
        passed = self._fill(table, checked, distinct, wanted)
        is_kept = (starts := self._starts(checked := self._checked(table), distinct)) > 0
        if is_kept.all():
            yield from self._gathered(table, checked, starts[positions], wanted)
            return
        # Each row comes from the store, from a block that it did not take, or from storage.
        sources, is_left = [np.flatnonzero(is_kept)], ~is_kept
        for places, _ in passed:
            sources.append(places)
            is_left[places] = False
        if is_left.all() and (ascends(numbers) or self.inner.takes_any_order(len(numbers))):
            return
        if not ascends(numbers) and self._has_huge_block(table, distinct[is_left]):
            return  # Storage alone finds sooner that the read is too large, and holds less by then.
        scan_rows = wanted.scan_rows or wanted.batch_rows
        hits = Wanted(distinct[is_kept], scan_rows)
        misses = Wanted(
            distinct[is_left], scan_rows, wanted.gap_rows, limit_bytes=wanted.limit_bytes
        )
        streams = [
            self._gathered(table, checked, starts[is_kept], hits) if is_kept.any() else iter(()),
            (batch for _, batch in passed),
            map(self._conformed, self.inner.read(misses)) if is_left.any() else iter(()),
        ]
        if ascends(numbers):  # Nothing bounds the size of such a read, so it must not be held.
            source_of_row = np.where(is_kept, 0, np.where(is_left, 2, 1))
            yield from coalesced(_interleaved(streams, source_of_row), wanted.batch_rows)
            return
        if not is_left.all():
            order = np.concatenate([*sources, np.flatnonzero(is_left)])
            places = np.empty(len(distinct), np.int64)
            places[order] = np.arange(len(order))
            positions = places[positions]
        limit_bytes = wanted.limit_bytes * len(distinct) / len(numbers)
        yield from map(
            self._conformed,
            Gathered(chain(*streams), limit_bytes).batches(positions, wanted.batches),
        )

    def _has_huge_block(self, table: TableFile, numbers: Indices) -> bool:
        huge = [n for n, size in table.found_bytes.copy().items() if size > self._largest_block]
        return bool(huge) and bool(np.isin(numbers >> self._shift, huge).any())

    def _gathered(
        self, table: TableFile, checked: Checked, starts: Indices, wanted: Wanted
    ) -> Batches:
        numbers, mapping = wanted.numbers, checked.mapping
        assert mapping
        self._check_still_stored(table, numbers)
        is_shuffled = not ascends(numbers)
        if is_shuffled and len(numbers) * self._numbers_bytes > wanted.limit_bytes:
            raise TooLarge
        gatherer = Gatherer(self._layout, mapping.bytes, checked.flags)
        places = numbers & self._layout.block_rows - 1
        for batch in gatherer.batches(starts, places, wanted.batches, is_shuffled):
            self._guarded(table.confirm, checked, mapping)
            self.store.hit_bytes += batch_bytes(batch)
            check_cancelled()
            yield batch

    def _fill(
        self, table: TableFile, checked: Checked, distinct: Indices, wanted: Wanted
    ) -> list[tuple[Indices, pa.RecordBatch]]:
        """Stores the blocks that these rows lack, as far as there is room. Gives the wanted rows
        that it has read and could not store, with their places among `distinct`."""
        size, row_bytes, largest = self._layout.block_rows, self._row_bytes, self._largest_block
        blocks = distinct >> self._shift
        blocks = blocks[(np.diff(blocks, prepend=-1) > 0) & (blocks < table.blocks)]
        damaged = table.damaged_blocks
        self._guarded(table.check, checked, blocks[checked.starts[blocks] == 0])
        if table.damaged_blocks > damaged:
            self.store.warn(f"{table.file.name} has a damaged block")
        missing = blocks[checked.starts[blocks] == 0]
        sizes = np.full(len(missing), size * row_bytes)
        if table.found_bytes:
            sizes = np.array([table.found_bytes.get(n, size * row_bytes) for n in missing.tolist()])
            missing, sizes = missing[sizes <= largest], sizes[sizes <= largest]
        most = _FREE_FILL_BYTES + self.overreach * len(distinct) * row_bytes
        needed = int(sizes[: most // (size * row_bytes)].sum())
        room = self.store.make_room(table, needed, self.count * row_bytes) if needed else 0
        if not len(filled := missing[np.cumsum(sizes) <= room]):
            return []
        rows = ranges(filled * size, np.minimum(size, self.count - filled * size))
        batch_rows = max(1, BATCH_BYTES // (size * row_bytes)) * size
        batches = self.inner.read(Wanted(rows, batch_rows, limit_bytes=wanted.limit_bytes))
        passed, done = [], 0
        try:
            for batch in _in_whole_blocks(map(self._conformed, batches), size, len(rows), largest):
                own, done = rows[done : done + len(batch)], done + len(batch)
                self._put(table, batch, own[::size] >> self._shift)
                places = np.minimum(distinct.searchsorted(own), len(distinct) - 1)
                is_passed = (distinct[places] == own) & (
                    self._starts(self._checked(table), own) == 0
                )
                if is_passed.any():
                    passed.append((places[is_passed], safe_to_take(batch).filter(is_passed)))
                    if not self._is_costly:  # The store is full, so storage can give the rest.
                        break
        except ConnectionError:
            raise
        except TooLarge:
            table.found_bytes[int(rows[done]) >> self._shift] = largest + 1
        except (OSError, ValueError):  # It may be of a row that only fills its block.
            pass
        return passed

    def _put(self, table: TableFile, batch: pa.RecordBatch, numbers: Indices) -> None:
        blocks = blocks_of(self._layout, batch, numbers.tolist())
        estimate = self._layout.block_rows * self._row_bytes
        table.found_bytes |= {b.number: len(b.data) for b in blocks if len(b.data) > 2 * estimate}
        if (may_keep := self._may_keep(batch)) is not None:
            is_whole = np.logical_and.reduceat(
                may_keep, np.arange(0, len(batch), self._layout.block_rows)
            )
            blocks = [block for block, own in zip(blocks, is_whole, strict=True) if own]
        self.store.put(table, [each for each in blocks if len(each.data) <= self._largest_block])

    def _table(self) -> TableFile | None:
        store = self.store
        if not all(map(can_hold, self.columns.wire.types)):
            return None
        fits = self.count * self._row_bytes <= store.capacity_bytes
        if not fits and (self.is_mapped_already or not store.takes_parts):
            return None
        block_rows = self._layout.block_rows
        name = key_of(self.key, block_rows, self.columns.message)
        return store.table(name, min(_MAX_BLOCKS, ceil_div(self.count, block_rows)))

    def _starts(self, checked: Checked, numbers: Indices) -> Indices:
        """Gives where each row's block starts, or 0 if it is not there."""
        blocks = numbers >> self._shift
        starts = checked.starts.take(blocks, mode="clip")
        if self.count >> self._shift >= _MAX_BLOCKS:
            starts[blocks >= _MAX_BLOCKS] = 0
        return starts

    def _checked(self, table: TableFile) -> Checked:
        return self._guarded(table.checked)

    def _guarded(self, call: Callable[..., Result], *arguments: object) -> Result:
        """Tells the store's failures from those of storage."""
        try:
            return call(*arguments)
        except (OSError, ValueError) as error:
            raise Damaged(repr(error)) from None

    def _check_still_stored(self, table: TableFile, numbers: Indices) -> None:
        try:
            check_still_stored(self, numbers)
        except FileNotFoundError:
            self.store.forget(table.name)
            raise

    def _conformed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Casts a batch to the stream's schema.

        Storage marks some fields as never null, and all of a stream's batches must be alike.
        """
        wire = self.columns.wire
        return batch if batch.schema.equals(wire) else batch.cast(wire)

    @cached_property
    def _row_bytes(self) -> int:
        return self.measure()

    @cached_property
    def _shift(self) -> int:
        """Returns the base-2 logarithm of the rows in a block."""
        size = max(_BLOCK_BYTES, len(self.columns.names) * _BLOCK_BYTES_PER_COLUMN)
        return max(1, size // self._row_bytes).bit_length() - 1

    @property
    def _largest_block(self) -> int:
        """Returns the most bytes that a block may have to be kept."""
        estimate = self._layout.block_rows * self._row_bytes
        return min(_MAX_BLOCK_BYTES, max(_HARMLESS_BLOCK_BYTES, _MAX_OVER_ESTIMATE * estimate))

    @cached_property
    def _layout(self) -> Layout:
        return _layout_of(self.columns, 1 << self._shift)

    @property
    def _numbers_bytes(self) -> int:
        """Returns the bytes that the columns of plain numbers take in a row."""
        layout = self._layout
        return sum(each.width for each in layout.columns if each.number in layout.fixed_places)


@lru_cache(256)
def _layout_of(columns: Columns, block_rows: int) -> Layout:
    return Layout.of(columns.wire, block_rows)


def _interleaved(streams: list[Batches], source_of_row: Indices) -> Batches:
    """Takes each run of rows from the stream that has it."""
    edges = [0, *(np.flatnonzero(np.diff(source_of_row)) + 1).tolist(), len(source_of_row)]
    left_over: dict[int, pa.RecordBatch] = {}
    for start, stop in pairwise(edges):
        source = int(source_of_row[start])
        while start < stop:
            batch = left_over.pop(source) if source in left_over else next(streams[source])
            if len(batch) > stop - start:
                batch, left_over[source] = batch[: stop - start], batch[stop - start :]
            start += len(batch)
            yield batch


def _in_whole_blocks(
    batches: Iterable[pa.RecordBatch], size: int, rows: int, most_bytes: int
) -> Batches:
    """Cuts them where blocks end. Only a block that two of them share is copied."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        rows -= len(batch)
        if held:
            lacking = size - sum(map(len, held))
            held, batch = [*held, batch[:lacking]], batch[lacking:]
            if sum(map(batch_bytes, held)) > most_bytes:
                raise TooLarge
            if rows and len(held[-1]) < lacking:
                continue
            yield pa.concat_batches(held)
        whole = len(batch) // size * size if rows else len(batch)
        if whole:
            yield batch[:whole]
        held = [batch[whole:]] if whole < len(batch) else []
