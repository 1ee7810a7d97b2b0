"""Read-ahead for the stream transport: a few bounded streams, each filled by its own thread.

A run is buffered whole. So a trainer that pauses holds no stream open and no memory on a worker.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed._reader.connection import Connection
from lancefeed._reader.endpoints import Endpoint
from lancefeed_core.arrays import Indices, running_total
from lancefeed_core.order.order import MAX_POSITION
from lancefeed_core.pieces import Pieces
from lancefeed_wire.v1 import lancefeed_pb2 as pb

THREAD_NAME = "lancefeed-run"
_MIN_RUNS = 3
_READ_AHEAD_BYTES = 256 << 20


@dataclass(frozen=True)
class Source:
    connection: Connection
    query: pb.Query
    pieces: Pieces
    schema: pa.Schema


class Run:
    """The rows of steps [first, stop), from whichever workers can give them."""

    def __init__(self, source: Source, epoch: int, first: int, stop: int) -> None:
        self.first, self.stop = first, stop
        self._source, self._epoch = source, epoch
        self.element_rows = source.pieces.order.split_sizes(first, stop)
        self._step_starts = running_total(self.element_rows.sum(axis=1))
        self._batches: deque[pa.RecordBatch] = deque()
        self._received = self._taken = 0
        self._error: Exception | None = None
        self._changed = threading.Condition()
        self._cancelled = threading.Event()
        self._cancel_stream: Callable[[], Any] = lambda: None
        threading.Thread(target=self._fill, name=THREAD_NAME, daemon=True).start()

    def wait(self, step: int, seconds: float) -> bool:
        """Whether all rows before `step` have come."""
        rows = self._rows_before(step)
        with self._changed:
            self._changed.wait_for(lambda: self._received >= rows or self._error, seconds)
        if self._received < rows and self._error:
            raise self._error
        return self._received >= rows

    def take(self, step: int) -> list[pa.RecordBatch]:
        """Removes the rows before `step`, which have come."""
        batches, rows = [], self._rows_before(step)
        while self._taken < rows:
            batch, wanted = self._batches.popleft(), rows - self._taken
            if len(batch) > wanted:
                self._batches.appendleft(batch.slice(wanted))
                batch = batch.slice(0, wanted)
            batches.append(batch)
            self._taken += len(batch)
        return batches

    def cancel(self) -> None:
        self._cancelled.set()
        self._cancel_stream()

    def _rows_before(self, step: int) -> int:
        return int(self._step_starts[min(step, self.stop) - self.first])

    def _fill(self) -> None:
        try:
            self._source.connection.call(self._stream, self._cancelled, lambda: self._received)
        except Exception as error:
            with self._changed:
                self._error = error.with_traceback(None)
                self._changed.notify_all()

    def _stream(self, endpoint: Endpoint) -> None:
        """Asks for what is missing, from the start of the step in which it begins."""
        source = self._source
        if self._received == self._step_starts[-1] or self._cancelled.is_set():
            return
        step = int(np.searchsorted(self._step_starts, self._received, side="right")) - 1
        request = pb.ReadRequest(
            query=source.query,
            order=source.pieces.order.to_proto(),
            epoch=self._epoch,
            first_step=self.first + step,
            stop_step=self.stop,
            compression=source.connection.compression,
        )
        position = int(self._step_starts[step])
        try:
            with closing(endpoint.read(request, source.schema, self._opened)) as batches:
                for batch in batches:
                    if self._cancelled.is_set():
                        return
                    repeated, position = self._received - position, position + len(batch)
                    if self._received < position <= self._step_starts[-1]:
                        self._append(batch.slice(repeated) if repeated else batch)
        finally:
            self._cancel_stream = lambda: None
        if position != self._step_starts[-1]:
            raise OSError("a worker sent another number of rows than its plan promised")

    def _opened(self, cancel_stream: Callable[[], Any]) -> None:
        self._cancel_stream = cancel_stream
        if self._cancelled.is_set():
            cancel_stream()

    def _append(self, batch: pa.RecordBatch) -> None:
        with self._changed:
            self._batches.append(batch)
            self._received += len(batch)
            self._changed.notify_all()


class Reader:
    """One iterator's runs. It expects steps in order; any other step starts it afresh."""

    def __init__(self, source: Source, epoch: int) -> None:
        self._source, self._epoch = source, epoch
        self._runs: deque[Run] = deque()
        self._position = self._planned = 0

    def wait(self, first: int, stop: int, seconds: float) -> bool:
        """Whether steps [first, stop) can be taken."""
        if first != self._position or not self._runs:
            self.close()
            self._position = self._planned = first
        while self._planned < stop:
            self._start_run()
        try:
            return all(run.wait(stop, seconds) for run in list(self._runs) if run.first < stop)
        except Exception:
            self.close()
            raise

    def take(self, stop: int) -> tuple[list[pa.RecordBatch], Indices]:
        """The rows up to step `stop`, and how many of them each element has."""
        batches, element_rows = [], []
        while self._position < stop:
            run = self._runs[0]
            batches += run.take(stop)
            element_rows.append(run.element_rows[self._position - run.first : stop - run.first])
            self._position = min(stop, run.stop)
            if self._position == run.stop:
                self._runs.popleft()
        # Reading ahead starts only now, so that it does not delay the first batch.
        while self._planned < self._end and self._has_room():
            self._start_run()
        return batches, np.concatenate(element_rows).ravel()

    def close(self) -> None:
        runs, self._runs = self._runs, deque()
        for run in runs:
            run.cancel()

    @property
    def _end(self) -> int:
        steps = self._source.pieces.order.steps
        return MAX_POSITION if steps is None else steps

    def _has_room(self) -> bool:
        if len(self._runs) < 2:
            return True
        wanted = max(_MIN_RUNS, self._source.connection.healthy_workers + 1)
        held = self._source.pieces.held_bytes(self._planned - self._runs[0].first)
        return len(self._runs) < wanted and held + held // len(self._runs) <= _READ_AHEAD_BYTES

    def _start_run(self) -> None:
        pieces, first = self._source.pieces, self._planned
        self._planned = pieces.around(min(first + pieces.chunk_steps, self._end) - 1)[1]
        self._runs.append(Run(self._source, self._epoch, first, self._planned))
