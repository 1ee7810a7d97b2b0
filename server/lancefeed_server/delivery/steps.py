"""From steps to record batches: the rows of each piece, read in storage order and then arranged."""

import math
from collections.abc import Generator, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices, ceil_div, distinct_and_places, running_total
from lancefeed_core.columns.schemas import batch_bytes
from lancefeed_core.order.located import Located
from lancefeed_core.planning.pieces import Pieces
from lancefeed_server.delivery.shared_reads import SharedReads
from lancefeed_server.functions.errors import CallError
from lancefeed_server.functions.transformation import Transformation
from lancefeed_server.request.cancellation import check_cancelled
from lancefeed_server.rows.gathered import TooLarge
from lancefeed_server.rows.rows import Rows, Wanted
from lancefeed_server.storage.scan import BATCH_BYTES, GAP_BYTES_PER_COLUMN, SCANNER_BYTES

Batches = Generator[pa.RecordBatch, None, None]

_ESTIMATE_MARGIN = 1.25
_MAX_MESSAGE_BYTES = 12 << 20
_MIN_GATHER_BYTES = 8 << 20
_UNEVEN_SCAN_BYTES = 128 << 20


@dataclass(frozen=True)
class Delivery:
    """A query and an order, ready to give any of its steps."""

    rows: Rows
    pieces: Pieces
    functions_bytes: int  # what the rows that are being transformed may take
    shared: SharedReads
    has_small_messages: bool = False

    @property
    def transformation(self) -> Transformation | None:
        return self.rows.summary.transformation

    @property
    def is_uneven(self) -> bool:
        return self.rows.plan.sizes.is_uneven

    def read_for_all(self, step: int, epoch: int) -> bool:
        """Has the piece read once for all the hosts that share it, if any do.

        Call it before taking a lease.
        """
        pieces, order = self.pieces, self.pieces.order
        if not pieces.is_shared or self.is_uneven:
            return False
        key, (first, stop) = self._key(step, epoch), pieces.joint_around(step)
        if pieces.is_cheap_alone and not self.shared.is_wanted_by_another(key, order):
            return False  # such as a shard that is read as a sample

        def of_all() -> Wanted:
            located = pieces.locality.joint.locate(first, stop, epoch)
            numbers = distinct_and_places(located.numbers[self._own(located)])[0]
            return Wanted(numbers, max(1, BATCH_BYTES // pieces.row_bytes), self._gap_rows)

        size, rows = pieces.joint_bytes(stop - first), self.rows.steady
        return self.shared.load(key, pieces.locality.sharers, size, rows, of_all)

    def needed_bytes(self, steps: int, is_read: bool = False) -> int:
        """Returns what to reserve for giving a piece. Arranging it holds it twice for a moment."""
        if is_read and not self.transformation:
            return 2 * int(self.pieces.own_bytes(steps) * _ESTIMATE_MARGIN)
        scanner = _UNEVEN_SCAN_BYTES if self.is_uneven else SCANNER_BYTES
        if self.transformation:
            scanner += self.functions_bytes
        return scanner + 2 * max(
            _MIN_GATHER_BYTES, int(self.pieces.own_bytes(steps) * _ESTIMATE_MARGIN)
        )

    def batches(
        self, first: int, stop: int, epoch: int, memory_bytes: int, done: int = 0
    ) -> Batches:
        """Returns the rows of steps [first, stop) after the first `done`, in batches fit for a
        message."""
        order, message_rows = self.pieces.order, self._message_rows
        located, step_starts = self._located(first, stop, epoch)
        batches_per_scan = max(1, BATCH_BYTES // (message_rows * self.pieces.row_bytes))
        held = partial(self.shared.take, self._key(first, epoch)) if self.pieces.is_shared else None
        wanted = Wanted(
            numbers=located.numbers,
            batch_rows=message_rows,
            gap_rows=self._gap_rows,
            epoch_keys=order.epoch_keys(located) if self.transformation else None,
            step_starts=step_starts,
            scan_rows=message_rows * batches_per_scan,
            before=first % self.pieces.chunk_steps * order.step_rows,
            limit_bytes=max(_MIN_GATHER_BYTES, (memory_bytes - SCANNER_BYTES) // 2),
            held=held,
        ).part(done)
        for batch in _cut(read_in_parts(self.rows, wanted), message_rows, wanted.before):
            for name, kind in order.added_columns.items():
                values = located.added[name][done : done + len(batch)]
                batch = batch.append_column(name, pa.array(values, kind))
            done += len(batch)
            yield batch

    def _located(self, first: int, stop: int, epoch: int) -> tuple[Located, Indices]:
        """Returns the rows that are to be sent, and where each step starts among them."""
        order = self.pieces.order
        located = order.locate(first, stop, epoch, tells_epochs=bool(self.transformation))
        starts = running_total(order.split_sizes(first, stop).sum(axis=1))
        if not self.pieces.stripe:
            return located, starts
        own = self._own(located)
        return located[own], np.flatnonzero(own).searchsorted(starts)

    def _own(self, located: Located) -> Any:
        stripe = self.pieces.stripe
        return stripe.owners(located.numbers) == stripe.index if stripe else slice(None)

    def _key(self, step: int, epoch: int) -> Hashable:
        joint, span = self.pieces.locality.joint, self.pieces.joint_around(step)
        return (
            self.rows.steady.key,
            joint,
            self.pieces.stripe,
            epoch if joint.varies_by_epoch else 0,
            span,
        )

    @property
    def _gap_rows(self) -> int:
        return GAP_BYTES_PER_COLUMN * self.pieces.columns // self.pieces.row_bytes

    @cached_property
    def _message_rows(self) -> int:
        """Functions get their rows in the same parts, and each part costs them some Python."""
        pieces, transformation = self.pieces, self.transformation
        row_bytes = transformation.row_bytes if transformation else pieces.row_bytes
        step_bytes = pieces.order.step_rows * row_bytes
        most_bytes = pieces.small_chunk_bytes if self.has_small_messages else pieces.chunk_bytes
        # A step that comes in one message needs no copy on the client.
        if step_bytes < _MAX_MESSAGE_BYTES or not (self.has_small_messages or pieces.is_paged):
            most_bytes = max(most_bytes, min(step_bytes, _MAX_MESSAGE_BYTES))
        chunk_rows = pieces.chunk_steps * pieces.order.step_rows
        messages = max(
            ceil_div(chunk_rows * row_bytes, most_bytes),
            ceil_div(chunk_rows * pieces.row_bytes, 2 * most_bytes),  # for what goes in
        )
        return ceil_div(chunk_rows, messages)


def read_in_parts(rows: Rows, wanted: Wanted) -> Iterator[pa.RecordBatch]:
    """Reads the wanted rows, in smaller parts if they turn out too large.

    So are rows that fail, until all the steps before the one at fault have been given.
    """
    done, total, starts = 0, len(wanted.numbers), wanted.step_starts
    part_rows = total
    while done < total:
        check_cancelled()
        end, size = min(total, done + part_rows), 0
        part = wanted.part(done, end)
        try:
            for batch in rows.read(part if end - done > 1 else replace(part, limit_bytes=math.inf)):
                done += len(batch)
                size += batch_bytes(batch) if end < total else 0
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
            part_rows *= 2 if size < wanted.limit_bytes // 2 else 1


def _cut(batches: Iterable[pa.RecordBatch], rows: int, done: int) -> Iterator[pa.RecordBatch]:
    """Cuts where chunks end, so that the client can use most record batches as they are."""
    for batch in batches:
        start = 0
        while start < len(batch):
            part = batch.slice(start, rows - done % rows)
            start, done = start + len(part), done + len(part)
            yield part
