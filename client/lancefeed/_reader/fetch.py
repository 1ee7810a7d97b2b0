"""One stream of steps, buffered by its own thread.

It ends when its allowance is full. So a trainer that pauses holds nothing open on a worker.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed._reader.connection import Connection
from lancefeed._reader.endpoints import Endpoint, Routing
from lancefeed._reader.stats import Stats, Trace, Waits
from lancefeed_core.arrays import Indices, running_total
from lancefeed_core.columns.schemas import batch_bytes
from lancefeed_core.planning.pieces import Pieces
from lancefeed_wire.errors import BusyError
from lancefeed_wire.v1 import lancefeed_pb2 as pb

THREAD_NAME = "lancefeed-fetch"


@dataclass(frozen=True)
class Source:
    connection: Connection
    query: pb.Query
    pieces: Pieces
    schema: pa.Schema
    stats: Stats = field(default_factory=Stats)
    has_disk_cache: bool = False
    name: str = ""  # in a mix
    owners: Callable[[int, int], Indices] | None = None  # with a stripe: of each row of some steps
    turns: Callable[[int], AbstractContextManager] = nullcontext  # a process's, held by a fetch

    def element_rows(self, first: int, stop: int) -> Indices:
        """Returns how many rows come for each split of each step."""
        sizes, stripe = self.pieces.order.split_sizes(first, stop), self.pieces.stripe
        if not (stripe and self.owners):
            return sizes
        own = np.flatnonzero(self.owners(first, stop) == stripe.index)
        return np.diff(own.searchsorted(running_total(sizes.ravel()))).reshape(sizes.shape)

    def routing(self, step: int, epoch: int, rows: int) -> Routing:
        """Describes a read, for choosing its worker.

        Hosts that need the same stored rows have the same key.
        """
        pieces, kind = self.pieces, hash(self.query.SerializeToString())
        if pieces.stripe:
            return Routing(kind, rows, pieces.stripe.index, pieces.number_of(step), is_stripe=True)
        if not pieces.is_shared:
            return Routing(kind, rows)
        key = pieces.number_of(step) + (epoch if pieces.order.varies_by_epoch else 0)
        return Routing(kind, rows, key)


class Fetch:
    """The rows of steps [first, stop), from whichever workers can give them.

    It may end short: at a step that fails, or once it has `allowance_bytes` and a whole step.
    """

    def __init__(
        self, source: Source, epoch: int, first: int, stop: int, allowance_bytes: int
    ) -> None:
        self.first, self.stop, self.allowance_bytes = first, stop, allowance_bytes
        self.element_rows = source.element_rows(first, stop)
        self.received_bytes = 0
        self.has_ended = False
        self.error: Exception | None = None  # belongs to the first step that is not whole
        self._source, self._epoch = source, epoch
        self._step_starts = running_total(self.element_rows.sum(axis=1))
        self._batches: deque[pa.RecordBatch] = deque()
        self._received = self._taken = self._wanted = 0
        self._changed = threading.Condition()
        self._cancelled = threading.Event()
        self.tries = source.connection.tries(self._cancelled)
        self._cancel_stream: Callable[[], Any] = lambda: None
        self._has_left_a_step = False
        self._waits = Waits(source.stats)
        self._process = os.getpid()
        self._turn = source.turns(self._process)
        if self._step_starts[-1]:  # a rare source of a mix often has no rows here
            threading.Thread(target=self._fill, name=THREAD_NAME, daemon=True).start()

    @property
    def whole_until(self) -> int:
        """Returns the first step that has not wholly come."""
        return self.first + int(self._step_starts.searchsorted(self._received, side="right")) - 1

    @property
    def is_inherited(self) -> bool:
        """Tells whether its thread was left behind by a fork."""
        return self._process != os.getpid()

    def wait(self, step: int, seconds: float) -> None:
        """Waits until all steps before `step` are whole, or no more will come."""
        with self._changed:
            self._wanted = self._rows_before(step)
            if self._received >= self._wanted or self.has_ended or not seconds:
                return
            started = time.perf_counter()
            self._changed.wait_for(
                lambda: self._received >= self._wanted or self.has_ended, seconds
            )
        self._waits.add(time.perf_counter() - started)

    def take(self, first: int, stop: int) -> list[pa.RecordBatch]:
        """Removes the steps before `stop`, which are whole, and gives those from `first` on."""
        self._remove(self._rows_before(first))
        return self._remove(self._rows_before(stop))

    def cancel(self) -> None:
        if not self.is_inherited:
            self._cancelled.set()
            self._cancel_stream()

    def _remove(self, rows: int) -> list[pa.RecordBatch]:
        batches = []
        while self._taken < rows:
            batch, wanted = self._batches.popleft(), rows - self._taken
            if len(batch) > wanted:
                self._batches.appendleft(batch.slice(wanted))
                batch = batch.slice(0, wanted)
            batches.append(batch)
            self._taken += len(batch)
        return batches

    def _rows_before(self, step: int) -> int:
        return int(self._step_starts[min(step, self.stop) - self.first])

    def _fill(self) -> None:
        try:
            with self._turn:
                while self._is_wanting:
                    rows = int(self._step_starts[-1]) - self._received
                    routing = self._source.routing(self.first, self._epoch, rows)
                    self.tries.run(partial(self._stream, routing), routing)
        except Exception as error:
            if self._source.name:
                error.args = (f"{self._source.name}: {error}",)
            self.error = error.with_traceback(None)
        except BaseException as error:  # such as a panic in Lance, under an embedded worker
            self.error = RuntimeError(f"the read failed: {error!r}")
        with self._changed:
            self.has_ended = True
            self._changed.notify_all()

    def _stream(self, routing: Routing, endpoint: Endpoint) -> bool:
        """Asks for what is missing, from the start of its step. Says whether it all came."""
        source, step, total = self._source, self.whole_until, self._step_starts[-1]
        if not self._is_wanting:
            return False
        request = pb.ReadRequest(
            query=source.query,
            order=source.pieces.order.to_proto(),
            stripe=asdict(source.pieces.stripe) if source.pieces.stripe else None,
            reports=True,
            epoch=self._epoch,
            first_step=step,
            stop_step=self.stop,
            compression=source.connection.compression,
        )
        request.query.job = source.connection.job_name
        position, trace, is_busy = self._rows_before(step), Trace(), False
        self._waits.begin(trace)
        try:
            with closing(endpoint.read(request, source.schema, self._opened, trace)) as batches:
                for batch in batches:
                    repeated, position = self._received - position, position + len(batch)
                    if self._received < position <= total:
                        self._append(batch.slice(repeated) if repeated else batch, trace)
                    if self._cancelled.is_set() or (position < total and self._is_full):
                        return False
                    lags = routing.lags and routing.lags(len(batch))
                    if lags and position < total and self._may_leave(step):
                        return False
                    step = self.whole_until
        except ConnectionError as error:
            if self._cancelled.is_set():
                return False  # no fault of the worker's
            is_busy = isinstance(error, BusyError)
            raise
        finally:
            self._cancel_stream = lambda: None
            self._waits.settle({"admission": 1.0} if is_busy else trace.shares())
        if position != total and not self._cancelled.is_set():
            raise OSError("a worker sent another number of rows than its plan promised")
        return position == total

    def _may_leave(self, step: int) -> bool:
        """Tells whether the read may move to another worker.

        It may between steps, and once early in one, since that step might be as slow everywhere.
        """
        if step < self.whole_until:
            return True
        first, stop = self._rows_before(step), self._rows_before(step + 1)
        if self._has_left_a_step or 2 * self._received > first + stop:
            return False
        self._has_left_a_step = True
        return True

    @property
    def _is_wanting(self) -> bool:
        return not (self.whole_until == self.stop or self._cancelled.is_set() or self._is_full)

    @property
    def _is_full(self) -> bool:
        return self.received_bytes > self.allowance_bytes and self.whole_until > self.first

    def _opened(self, cancel_stream: Callable[[], Any]) -> None:
        self._cancel_stream = cancel_stream
        if self._cancelled.is_set():
            cancel_stream()

    def _append(self, batch: pa.RecordBatch, trace: Trace) -> None:
        self.tries.outage, size = None, batch_bytes(batch)
        self.received_bytes += size
        source = self._source
        source.stats.received(trace, len(batch), size)
        for row, reason in trace.take_masked():
            source.stats.masked(source.name or repr(source.connection.uri.name), row, reason)
        with self._changed:
            self._batches.append(batch)
            self._received += len(batch)
            if self._received >= self._wanted:
                self._changed.notify_all()
