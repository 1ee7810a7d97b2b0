"""Pieces that are kept, within the memory budget, between the graph transport's small calls."""

import logging
import time
from collections.abc import Hashable
from contextlib import closing
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import running_total
from lancefeed_core.columns.schemas import batch_bytes
from lancefeed_server.cache.once import Entry, Held
from lancefeed_server.delivery.steps import Delivery
from lancefeed_server.request.admission import Budget, Lease
from lancefeed_server.request.timing import Clock, timed

_KEEP_IF_WANTED_SECONDS, _KEEP_SECONDS = 3.0, 25.0
_LINGER_SECONDS = 2.0  # for the calls that a piece's last one overtook
_MIN_PIECE_BYTES = 16 << 20
_REMEMBERED_LINES = 4096
_ESTIMATE_MARGIN = 1.5


class Piece:
    """Steps [first, stop). They may be fewer than were asked for."""

    def __init__(self, first: int, step_rows: np.ndarray, batches: list[pa.RecordBatch]) -> None:
        self._batches = batches
        self._batch_starts = running_total(np.array(list(map(len, batches)), np.int64))
        self._step_starts = running_total(step_rows)
        self.first = first
        self.stop = first + int(self._step_starts.searchsorted(self._batch_starts[-1], "right")) - 1
        self.error: Exception | None = None  # of step `stop`
        self.is_spent = False  # whether its last step has been given out
        self.spare_at = time.monotonic() + _KEEP_IF_WANTED_SECONDS

    def slice(self, first: int, stop: int) -> list[pa.RecordBatch]:
        start, end = self._step_starts[first - self.first], self._step_starts[stop - self.first]
        edges = np.clip(self._batch_starts, start, end)
        return [
            self._batches[i].slice(edges[i] - self._batch_starts[i], edges[i + 1] - edges[i])
            for i in np.flatnonzero(np.diff(edges))
        ]


class _Key(NamedTuple):
    stream: Hashable  # stands for a delivery and an epoch
    first: int
    stop: int  # as planned


def _stop(entry: Entry[Piece]) -> int:
    """Returns the step after the last that an entry can answer for."""
    piece = entry.value()
    return piece.stop + (piece.error is not None) if piece else entry.key.stop


class HeldPieces:
    def __init__(self, budget: Budget) -> None:
        self.held: Held[Piece] = Held()
        self._budget = budget

    def ready(self, stream: Hashable, step: int) -> Piece | None:
        entry = self.holding(stream, step)
        return entry.value() if entry else None

    def holding(self, stream: Hashable, step: int) -> Entry[Piece] | None:
        return next((e for e in self._of(stream) if e.key.first <= step < _stop(e)), None)

    def load(self, stream: Hashable, delivery: Delivery, epoch: int, step: int) -> Piece:
        """Returns the piece that holds `step`, or whose error is that step's."""
        first, stop = delivery.pieces.around(step)
        while True:
            with self.held.lock:
                entry, is_new = self.holding(stream, step), False
                if entry is None:
                    # Where a piece has fallen short before, starting at its start is in vain.
                    is_short = any(first < _stop(each) <= step for each in self._of(stream))
                    start = step if delivery.is_uneven or is_short else first
                    entry, is_new = self.held.claim(_Key(stream, start, stop))
            if is_new:
                self._fill(entry, delivery, epoch, None)
            if (piece := entry.wait()) and step < _stop(entry):
                return piece
            first = step if piece else first

    def load_ahead(self, stream: Hashable, delivery: Delivery, epoch: int, step: int) -> None:
        """Starts to read the next piece, if there is memory that nobody wants."""
        stop = delivery.pieces.around(step)[1]
        with self.held.lock:
            if self.holding(stream, step) or delivery.pieces.is_shared:  # which may have to wait
                return
            if not (lease := self._budget.reserve_if_idle(_needed_bytes(delivery, stop - step))):
                return
            entry, _ = self.held.claim(_Key(stream, step, stop))
        self._fill(entry, delivery, epoch, lease)

    def used(self, stream: Hashable, first: int, stop: int, is_last_call: bool) -> None:
        """Records that steps [first, stop) have been given out."""
        for entry in self._of(stream):
            if (piece := entry.value()) and piece.first < stop and first < _stop(entry):
                piece.is_spent |= is_last_call or _stop(entry) <= stop
                if piece.is_spent:
                    self.held.keep(entry, 0, _LINGER_SECONDS)
                else:
                    self.held.keep(entry, max(0, piece.spare_at - time.monotonic()), _KEEP_SECONDS)

    def _of(self, stream: Hashable) -> list[Entry[Piece]]:
        return [entry for entry in self.held.entries if entry.key.stream == stream]

    def _fill(
        self, entry: Entry[Piece], delivery: Delivery, epoch: int, lease: Lease | None
    ) -> None:
        _, first, stop = entry.key

        def reserve() -> Lease:
            is_read = delivery.read_for_all(first, epoch)
            size = _needed_bytes(delivery, stop - first, is_read)
            return self._budget.reserve(size, delivery.pieces.is_costly)

        read = partial(_read, delivery, first, stop, epoch)
        self.held.fill_under(entry, (lambda: lease) if lease else reserve, read)
        self.held.keep(entry, _KEEP_IF_WANTED_SECONDS, _KEEP_SECONDS)


def _allowance_bytes(delivery: Delivery, steps: int) -> int:
    return max(_MIN_PIECE_BYTES, int(delivery.pieces.own_bytes(steps) * _ESTIMATE_MARGIN))


def _needed_bytes(delivery: Delivery, steps: int, is_read: bool = False) -> int:
    return delivery.needed_bytes(steps, is_read) + _allowance_bytes(delivery, steps) // 2


@lru_cache(_REMEMBERED_LINES)
def _log_once(line: str) -> None:
    logging.getLogger("lancefeed.worker").warning("%s", line)


def _read(
    delivery: Delivery, first: int, stop: int, epoch: int, memory_bytes: int
) -> tuple[Piece, int]:
    step_rows = delivery.pieces.order.split_sizes(first, stop).sum(axis=1)
    allowance = min(memory_bytes // 2, _allowance_bytes(delivery, stop - first))
    batches, rows, size, failure = [], 0, 0, None
    clock = Clock()
    try:
        with closing(timed(delivery.batches(first, stop, epoch, memory_bytes), clock)) as reading:
            for batch in reading:
                batches.append(batch)
                rows, size = rows + len(batch), size + batch_bytes(batch)
                if size > allowance and rows >= step_rows[0]:
                    break
    except ConnectionError:
        raise
    except (OSError, ValueError) as error:
        failure = error.with_traceback(None)
    for row, reason in clock.masked:  # the graph transport cannot take reports
        _log_once(f"masked _rowid {row} of {delivery.rows.plan.snapshot.label}: {reason!r}")
    piece = Piece(first, step_rows, batches)
    piece.error = failure if piece.stop < stop else None
    return piece, size + step_rows.nbytes
