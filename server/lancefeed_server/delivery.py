"""From steps to record batches: the rows of each piece, read in storage order and then arranged."""

import math
from collections.abc import Generator, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices, ceil_div, running_total
from lancefeed_core.columns.schemas import batch_bytes
from lancefeed_core.order.batch import VALID
from lancefeed_core.order.permutation import scramble
from lancefeed_core.pieces import Pieces
from lancefeed_server.arrange import TooLarge, arranged
from lancefeed_server.cancellation import check_cancelled
from lancefeed_server.query.rows import Rows
from lancefeed_server.shared_reads import SharedReads
from lancefeed_server.storage.scan import BATCH_BYTES, SCANNER_BYTES, coalesced
from lancefeed_server.storage.sizes import fixed_width, sampled_sizes, spread_over
from lancefeed_server.transforms.calls import CallError
from lancefeed_server.transforms.running import TASK_BYTES, Context, Cores
from lancefeed_server.views import View

Batches = Generator[pa.RecordBatch, None, None]

_GAP_BYTES_PER_COLUMN = 256  # reading through this much costs what starting a new read does
_ESTIMATE_MARGIN = 1.25
_MAX_MESSAGE_BYTES = 8 << 20
_MIN_GATHER_BYTES = 8 << 20
_UNEVEN_SCAN_BYTES = 128 << 20


def measure_row_bytes(rows: Rows) -> int:
    """An estimate. It sets the sizes of pieces, and no bound rests on it."""
    widths = list(map(fixed_width, rows.columns.wire.types))
    if all(widths) or not rows.count:
        return max(1, sum(widths))
    try:
        sizes = sampled_sizes(rows.read(numbers, 4) for numbers in spread_over(rows.count))
    except ValueError:  # an expression fails on a row, which is that row's step's to report
        return max(1, sum(widths)) + _GAP_BYTES_PER_COLUMN
    return max(1, ceil_div(sum(sizes), len(sizes)))


@dataclass(frozen=True)
class Delivery:
    """A query and an order, ready to give any of its steps."""

    view: View
    pieces: Pieces
    cores: Cores
    shared: SharedReads
    identity: Hashable  # of the view's rows
    has_small_messages: bool = False

    @property
    def is_uneven(self) -> bool:
        return self.view.rows.plan.sizes.is_uneven

    def read_for_all(self, step: int, epoch: int) -> bool:
        """Has the piece read for all who share it, if any do. Call it before taking a lease."""
        pieces, order = self.pieces, self.pieces.order
        if not pieces.is_shared or self.is_uneven:
            return False
        key, (first, stop) = self._key(step, epoch), pieces.joint_around(step)
        if pieces.is_cheap_alone and not self.shared.is_wanted_by_another(key, order):
            return False  # such as a shard that is read as a sample

        def read() -> tuple[Indices, Iterator[pa.RecordBatch]]:
            numbers = order.joint_numbers(first, stop, epoch)
            numbers = numbers[self._own(numbers)]
            numbers = _sorted(numbers)[0] if len(numbers) else numbers
            rows = max(1, BATCH_BYTES // pieces.row_bytes)
            return numbers, self.view.rows.read(numbers, rows, self._gap_rows) if len(
                numbers
            ) else iter(())

        expected_bytes = pieces.joint_bytes(stop - first)
        return self.shared.load(key, order.sharers, expected_bytes, read)

    def needed_bytes(self, steps: int, is_read: bool = False) -> int:
        """What to reserve for giving a piece. Arranging it holds it twice for a moment."""
        if is_read and not self.view.transformation:
            return 2 * int(self.pieces.held_bytes(steps) * _ESTIMATE_MARGIN)
        scanner = _UNEVEN_SCAN_BYTES if self.is_uneven else SCANNER_BYTES
        if self.view.transformation:
            scanner += self.cores.tasks_in_flight * TASK_BYTES
        return scanner + 2 * max(
            _MIN_GATHER_BYTES, int(self.pieces.held_bytes(steps) * _ESTIMATE_MARGIN)
        )

    def batches(
        self, first: int, stop: int, epoch: int, memory_bytes: int, done: int = 0
    ) -> Batches:
        """The rows of steps [first, stop) after the first `done`, in batches fit for one message.

        Rows that turn out too large are read in smaller parts. So are rows that fail, until all the
        steps before the one at fault have been given.
        """
        order = self.pieces.order
        numbers = order.row_numbers(first, stop, epoch)
        own = self._own(numbers)
        limit_bytes = max(_MIN_GATHER_BYTES, (memory_bytes - SCANNER_BYTES) // 2)
        before = first % self.pieces.chunk_steps * order.step_rows
        starts = running_total(order.split_sizes(first, stop).sum(axis=1))
        if order.stripe:
            numbers, starts = numbers[own], np.flatnonzero(own).searchsorted(starts)
        transformation = self.view.transformation
        keys = order.epoch_keys(first, stop, epoch)[own] if transformation else None
        added = {
            name: pa.array(
                (
                    order.is_original(first, stop)
                    if name == VALID
                    else order.bucket_sizes(first, stop, epoch)
                )[own],
                kind,
            )
            for name, kind in order.added_columns.items()
        }
        part_rows, key = len(numbers), self._key(first, epoch) if self.pieces.is_shared else None
        while done < len(numbers):
            check_cancelled()
            end, size = min(len(numbers), done + part_rows), 0
            try:
                part = self._rows(
                    key, numbers[done:end], limit_bytes if end - done > 1 else math.inf
                )
                if transformation and keys is not None:
                    context = self._context(numbers[done:end], keys[done:end], starts - done)
                    part = coalesced(
                        self.cores.run(transformation, part, context), self._message_rows
                    )
                for batch in _cut(part, self._message_rows, before + done):
                    for name, column in added.items():
                        batch = batch.append_column(name, column[done : done + len(batch)])
                    done, size = (
                        done + len(batch),
                        size + (batch_bytes(batch) if end < len(numbers) else 0),
                    )
                    yield batch
            except TooLarge:
                part_rows = (end - done) // 2
            except (ConnectionError, CallError):
                raise
            except (OSError, ValueError):
                inside = starts[(done < starts) & (starts < end)]
                if not len(inside):
                    raise
                part_rows = int(inside[len(inside) // 2]) - done
            else:
                part_rows *= 2 if size < limit_bytes // 2 else 1

    def _context(self, numbers: Indices, keys: np.ndarray, step_starts: Indices) -> Context:
        distinct, positions = _sorted(numbers)
        places = self.view.rows.places(distinct)[positions]
        return Context(scramble(places.astype(np.uint64), keys), places, step_starts)

    def _own(self, numbers: Indices) -> Any:
        """An index for those that are to be sent."""
        stripe = self.pieces.order.stripe
        return stripe.owners(numbers) == stripe.index if stripe else slice(None)

    def _key(self, step: int, epoch: int) -> Hashable:
        joint = self.pieces.order.joint
        return (
            self.identity,
            joint,
            epoch if joint.varies_by_epoch else 0,
            self.pieces.joint_around(step),
        )

    @property
    def _gap_rows(self) -> int:
        return _GAP_BYTES_PER_COLUMN * self.pieces.columns // self.pieces.row_bytes

    def _rows(
        self, key: Hashable, numbers: Indices, limit_bytes: float
    ) -> Iterator[pa.RecordBatch]:
        if key and (batch := self.shared.take(key, numbers, limit_bytes + SCANNER_BYTES)):
            return iter([batch])
        pieces, message_rows, gap_rows = self.pieces, self._message_rows, self._gap_rows
        scan_rows = message_rows * max(1, BATCH_BYTES // (message_rows * pieces.row_bytes))
        if self.view.rows.reads_in_any_order(len(numbers)) or (numbers[1:] > numbers[:-1]).all():
            return self.view.rows.read(numbers, scan_rows, gap_rows)
        distinct, positions = _sorted(numbers)
        limit_bytes *= len(distinct) / len(numbers)
        batches = self.view.rows.read(distinct, scan_rows, gap_rows)
        return arranged(batches, positions, message_rows, limit_bytes)

    @property
    def _whole_step_bytes(self) -> int:
        """A step that comes in one message needs no copy on the client."""
        return self.pieces.step_bytes if self.pieces.step_bytes < _MAX_MESSAGE_BYTES else 0

    @cached_property
    def _message_rows(self) -> int:
        pieces = self.pieces
        usual_bytes = pieces.small_chunk_bytes if self.has_small_messages else pieces.chunk_bytes
        chunk_rows = pieces.chunk_steps * pieces.order.step_rows
        messages = ceil_div(chunk_rows * pieces.row_bytes, max(usual_bytes, self._whole_step_bytes))
        return ceil_div(chunk_rows, messages)


def _sorted(numbers: Indices) -> tuple[Indices, Indices]:
    """As `np.unique` with its inverse, but by a plain sort, which is several times as fast."""
    index_bits = len(numbers).bit_length()
    if int(numbers.max()).bit_length() + index_bits > 63:
        return np.unique(numbers, return_inverse=True)
    tagged = np.sort(numbers << index_bits | np.arange(len(numbers)))
    ascending = tagged >> index_bits
    is_new = np.diff(ascending, prepend=-1) > 0
    positions = np.empty_like(numbers)
    positions[tagged & ((1 << index_bits) - 1)] = np.cumsum(is_new) - 1
    return ascending[is_new], positions


def _cut(batches: Iterable[pa.RecordBatch], rows: int, done: int) -> Iterator[pa.RecordBatch]:
    """Cuts where chunks end, so that the client can use most record batches as they are."""
    for batch in batches:
        start = 0
        while start < len(batch):
            part = batch.slice(start, rows - done % rows)
            start, done = start + len(part), done + len(part)
            yield part
