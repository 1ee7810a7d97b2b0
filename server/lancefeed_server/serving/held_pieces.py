"""Pieces that are kept, within the memory budget, between the graph transport's small calls."""

import threading
import time
from collections.abc import Hashable
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import running_total
from lancefeed_core.columns.schemas import batch_bytes
from lancefeed_server.cancellation import check_cancelled
from lancefeed_server.delivery import Delivery
from lancefeed_server.serving.admission import Budget, Lease

_KEEP_IF_WANTED_SECONDS, _KEEP_SECONDS = 3.0, 25.0
_LINGER_SECONDS = 2.0  # for the calls that a piece's last one overtook
_POLL_SECONDS = 0.2
_MIN_PIECE_BYTES = 16 << 20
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

    def slice(self, first: int, stop: int) -> list[pa.RecordBatch]:
        start, end = self._step_starts[first - self.first], self._step_starts[stop - self.first]
        edges = np.clip(self._batch_starts, start, end)
        return [
            self._batches[i].slice(edges[i] - self._batch_starts[i], edges[i + 1] - edges[i])
            for i in np.flatnonzero(np.diff(edges))
        ]


@dataclass(eq=False)
class _Entry:
    key: Hashable
    first: int
    stop: int  # planned, and then past the last step that it can answer for
    loaded: Future = field(default_factory=Future)
    lease: Lease | None = None
    spare_at: float = 0
    is_spent: bool = False  # its last step has been given out


class HeldPieces:
    """A key stands for a delivery and an epoch."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._entries: dict[Hashable, list[_Entry]] = {}
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        with self._lock:
            leases = [entry.lease for entries in self._entries.values() for entry in entries]
        return sum(lease.size for lease in leases if lease)

    def ready(self, key: Hashable, step: int) -> Piece | None:
        with self._lock:
            entry = self._holding(key, step)
        return entry.loaded.result() if entry and entry.loaded.done() else None

    def load(self, key: Hashable, delivery: Delivery, epoch: int, step: int) -> Piece:
        """The piece that holds `step`, or whose error is that step's."""
        first, stop = delivery.pieces.around(step)
        while True:
            with self._lock:
                entry = self._holding(key, step)
                is_new = entry is None
                if entry is None:
                    # Where a piece has fallen short before, starting at its start is in vain.
                    is_uneven = delivery.is_uneven
                    is_short = any(first < e.stop <= step for e in self._entries.get(key, []))
                    entry = self._add(key, step if is_uneven or is_short else first, stop)
            if is_new:
                self._fill(entry, delivery, epoch, None)
            while not wait([entry.loaded], _POLL_SECONDS).done:
                check_cancelled()
            if entry.loaded.result() and step < entry.stop:
                return entry.loaded.result()
            first = step if entry.loaded.result() else first

    def load_ahead(self, key: Hashable, delivery: Delivery, epoch: int, step: int) -> None:
        """Only with memory that nobody wants."""
        stop = delivery.pieces.around(step)[1]
        with self._lock:
            if self._holding(key, step) or delivery.pieces.is_shared:  # which may have to wait
                return
            lease = self._budget.reserve_if_idle(_needed_bytes(delivery, stop - step))
            entry = lease and self._add(key, step, stop)
        if entry:
            self._fill(entry, delivery, epoch, lease)

    def is_coming(self, key: Hashable, step: int) -> bool:
        with self._lock:
            return self._holding(key, step) is not None

    def used(self, key: Hashable, first: int, stop: int, is_last_call: bool) -> None:
        """Steps [first, stop) have been given out."""
        with self._lock:
            entries = [
                e
                for e in self._entries.get(key, [])
                if e.lease and e.first < stop and first < e.stop
            ]
        for entry in entries:
            entry.is_spent |= is_last_call or entry.stop <= stop
            if entry.is_spent:
                self._offer(entry, 0, _LINGER_SECONDS)
            else:
                self._offer(entry, max(0, entry.spare_at - time.monotonic()), _KEEP_SECONDS)

    def _holding(self, key: Hashable, step: int) -> _Entry | None:
        return next((e for e in self._entries.get(key, []) if e.first <= step < e.stop), None)

    def _add(self, key: Hashable, first: int, stop: int) -> _Entry:
        entry = _Entry(key, first, stop)
        self._entries.setdefault(key, []).append(entry)
        return entry

    def _drop(self, entry: _Entry) -> None:
        with self._lock:
            others = [each for each in self._entries.pop(entry.key, []) if each is not entry]
            if others:
                self._entries[entry.key] = others

    def _offer(self, entry: _Entry, if_wanted_in: float, at_latest_in: float) -> None:
        assert entry.lease
        entry.lease.offer(lambda: self._drop(entry), if_wanted_in, at_latest_in)

    def _fill(self, entry: _Entry, delivery: Delivery, epoch: int, lease: Lease | None) -> None:
        """If it fails in a way that may pass, whoever waits for it tries for themselves."""
        try:
            if not lease:
                is_read = delivery.read_for_all(entry.first, epoch)
                lease = self._budget.reserve(
                    _needed_bytes(delivery, entry.stop - entry.first, is_read)
                )
            piece, size = _read(delivery, entry.first, entry.stop, epoch, lease.size)
        except BaseException:
            self._drop(entry)
            entry.loaded.set_result(None)
            if lease:
                lease.resize(0)
            raise
        lease.resize(size)
        with self._lock:
            entry.stop, entry.lease = piece.stop + (piece.error is not None), lease
            entry.spare_at = time.monotonic() + _KEEP_IF_WANTED_SECONDS
        entry.loaded.set_result(piece)
        self._offer(entry, _KEEP_IF_WANTED_SECONDS, _KEEP_SECONDS)


def _allowance_bytes(delivery: Delivery, steps: int) -> int:
    return max(_MIN_PIECE_BYTES, int(delivery.pieces.held_bytes(steps) * _ESTIMATE_MARGIN))


def _needed_bytes(delivery: Delivery, steps: int, is_read: bool = False) -> int:
    return delivery.needed_bytes(steps, is_read) + _allowance_bytes(delivery, steps) // 2


def _read(
    delivery: Delivery, first: int, stop: int, epoch: int, memory_bytes: int
) -> tuple[Piece, int]:
    step_rows = delivery.pieces.order.split_sizes(first, stop).sum(axis=1)
    allowance = min(memory_bytes // 2, _allowance_bytes(delivery, stop - first))
    batches, rows, size, failure = [], 0, 0, None
    try:
        with closing(delivery.batches(first, stop, epoch, memory_bytes)) as reading:
            for batch in reading:
                batches.append(batch)
                rows, size = rows + len(batch), size + batch_bytes(batch)
                if size > allowance and rows >= step_rows[0]:
                    break
    except ConnectionError:
        raise
    except (OSError, ValueError) as error:
        failure = error.with_traceback(None)
    piece = Piece(first, step_rows, batches)
    piece.error = failure if piece.stop < stop else None
    return piece, size + step_rows.nbytes
