"""One iterator's read-ahead: a few fetches in a row, bounded by the bytes that really come."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed._reader.fetch import Fetch, Source
from lancefeed_core.arrays import Indices
from lancefeed_wire.buffers import release_spares

_HELD_BYTES = 512 << 20
_MAX_COSTLY_STEPS = 9
_MIN_FETCHES = 3
_MIN_ALLOWANCE_BYTES = 24 << 20
_ALLOWANCE_OVER_ESTIMATE = 1.5
_POLL_SECONDS = 0.25


class Reader:
    """Reads one table's steps ahead of their use.

    It expects steps in order. Any other step costs it what it has read ahead.
    """

    def __init__(self, source: Source, epoch: int, end: int | None = None) -> None:
        """Prepares to read one epoch. It reads no step from `end` on."""
        self._source, self._epoch = source, epoch
        self._end = source.pieces.order.end if end is None else end
        self._fetches: deque[Fetch] = deque()
        self._position, self._is_closed = 0, False
        self._fitting_steps = self._end  # what one fetch has turned out to hold

    def wait(self, first: int, stop: int, seconds: float) -> int:
        """Waits a while for steps [first, stop), and returns the step up to which they can be
        taken."""
        self._seek(first)
        while self._planned < stop:
            self._start(self._planned)
        for fetch in self._before(stop):
            fetch.wait(stop, seconds)
            if (whole_until := fetch.whole_until) < min(stop, fetch.stop):
                if seconds >= _POLL_SECONDS and self._source.connection.workers.healthy > 1:
                    self._read_ahead()  # The other workers need not idle while this one is slow.
                return max(first, whole_until)
        return stop

    def is_stuck(self, stop: int, seconds: float) -> bool:
        """Tells whether a step before `stop` has failed, is past what the reader will hold at once,
        or has met an outage that has lasted this long."""
        now = time.monotonic()
        return any(
            (fetch.has_ended or ((outage := fetch.tries.outage) and now - outage.since > seconds))
            and fetch.whole_until < min(stop, fetch.stop)
            for fetch in self._before(stop)
        )

    def check(self, step: int, needed_since: float) -> None:
        """Raises if `step`, which was just waited for, has failed.

        An outage counts from when the step was needed, so one that passed earlier costs nothing.
        """
        fetch = self._fetches[0]
        if self._is_closed or fetch.whole_until != step:
            return
        if fetch.has_ended and fetch.error and fetch.whole_until == step:
            raise fetch.error
        if failure := fetch.tries.failure(needed_since):
            self.close()
            raise failure

    def take(self, stop: int, reads_on: bool = True) -> tuple[list[pa.RecordBatch], Indices]:
        """Removes the rows up to step `stop`, and returns them with each element's number of
        rows."""
        batches, element_rows = [], []
        while self._position < stop:
            fetch, first = self._fetches[0], self._position
            batches += fetch.take(first, stop)
            element_rows.append(fetch.element_rows[first - fetch.first : stop - fetch.first])
            self._position = min(stop, fetch.stop)
            if self._position == fetch.stop:
                self._fetches.popleft()
                if 2 * fetch.received_bytes < fetch.allowance_bytes:
                    self._fitting_steps = min(self._end, 2 * self._fitting_steps)
        # Reading ahead starts only now, so that it does not delay the first batch.
        if reads_on:
            self._read_ahead()
        return batches, np.concatenate(element_rows).ravel()

    def read(self, first: int) -> tuple[list[pa.RecordBatch], Indices]:
        """Waits for step `first`, and takes it with as much of a chunk as has come."""
        wait_for_step(self, first)
        return self.take(self.chunk_stop(first))

    def chunk_stop(self, first: int) -> int:
        """Returns where what has come of a chunk ends, after a wait for step `first`."""
        return min(self._fetches[0].whole_until, first + self._source.pieces.chunk_steps)

    def close(self) -> None:
        """Cancels the fetches.

        Any thread may call it. So the fetches stay in place until the next wait.
        """
        release_spares()
        self._is_closed = True
        for fetch in list(self._fetches):
            fetch.cancel()

    @property
    def _planned(self) -> int:
        return self._fetches[-1].stop if self._fetches else self._position

    def _before(self, stop: int) -> Iterator[Fetch]:
        return (fetch for fetch in list(self._fetches) if fetch.first < stop)

    def _seek(self, step: int) -> None:
        is_inherited = self._fetches and self._fetches[0].is_inherited
        if self._is_closed or is_inherited or step < self._position:
            self.close()
            self._fetches, self._is_closed = deque(), False
        self._position = step
        while self._fetches and self._fetches[0].stop <= step:
            self._fetches.popleft().cancel()
        if not self._fetches or not (front := self._fetches[0]).has_ended:
            return
        whole_until = front.whole_until
        if whole_until < step or (whole_until == step and not front.error):
            if not front.error:  # the rows are larger than the estimate
                self._fitting_steps = max(1, (whole_until - front.first) // 2)
            self._fetches[0] = self._fetch(step, front.stop)

    def _read_ahead(self) -> None:
        while not self._is_closed and self._planned < self._end and self._has_room():
            self._start(self._planned)

    def _has_room(self) -> bool:
        if len(self._fetches) < 2:
            return True
        wanted = max(_MIN_FETCHES, self._source.connection.workers.processes + 1)
        if self._source.pieces.is_costly and all(f.stop - f.first == 1 for f in self._fetches):
            return len(self._fetches) < min(wanted, _MAX_COSTLY_STEPS)  # however large they are
        held = sum(fetch.allowance_bytes for fetch in self._fetches)
        return len(self._fetches) < wanted and held + held // len(self._fetches) <= _HELD_BYTES

    def _start(self, first: int) -> None:
        pieces = self._source.pieces
        stop = pieces.around(min(first + pieces.chunk_steps, self._end) - 1)[1]
        self._fetches.append(self._fetch(first, min(stop, self._end, first + self._fitting_steps)))

    def _fetch(self, first: int, stop: int) -> Fetch:
        expected = int(self._source.pieces.own_bytes(stop - first) * _ALLOWANCE_OVER_ESTIMATE)
        allowance = min(_HELD_BYTES // 2, max(_MIN_ALLOWANCE_BYTES, expected))
        return Fetch(self._source, self._epoch, first, stop, allowance)


def wait_for_step(reader: Any, step: int) -> None:
    needed_since = time.monotonic()
    while reader.wait(step, step + 1, _POLL_SECONDS) == step:
        reader.check(step, needed_since)
