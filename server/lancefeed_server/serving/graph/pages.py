"""The graph transport's replies: steps flattened on the worker and cut into pages.

Its calls have deadlines, so whatever may be slow is done in the background while they poll.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from cachetools import TTLCache

from lancefeed_core.arrays import ceil_div, running_total
from lancefeed_core.columns.faults import first_fault
from lancefeed_core.columns.flatten import Layout, string_parts
from lancefeed_core.columns.schemas import batch_bytes
from lancefeed_core.messages import listed_ids
from lancefeed_server.cache.once import Entry, Held
from lancefeed_server.delivery.steps import Delivery
from lancefeed_server.delivery.worker import Worker
from lancefeed_server.request import callers
from lancefeed_server.request.admission import Lease
from lancefeed_server.request.cancellation import Cancelled, cancelled_when
from lancefeed_server.rows.rows import ids_of
from lancefeed_server.serving.graph.held_pieces import HeldPieces, Piece
from lancefeed_wire.errors import BusyError
from lancefeed_wire.frames import MAX_PAYLOAD_BYTES, Bytes, window
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_POLL_SECONDS = 1.0  # a call must answer well within its deadline, however slow storage is
_FORSAKEN_SECONDS = 3.0
_SOURCE_SECONDS = 10.0
_SOURCES_BYTES = 64 << 20
_MAX_TASKS = 1024
_CHUNK_OVER_ESTIMATE = 4
_STILL_READING = np.zeros(1, np.int64).tobytes()


@dataclass(frozen=True)
class Page:
    header: bytes
    parts: list[Bytes]
    rows: int = 0  # counted on the first page

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))


class _Steps(NamedTuple):
    request: bytes
    split_index: int
    epoch: int
    first: int
    stop: int


@dataclass(frozen=True, eq=False)
class _Source:
    delivery: Delivery
    layout: Layout
    request: pb.FetchRequest

    def ends_stay(self, first: int, stop: int) -> bool:
        """Tells whether the client moves to another worker within or just after steps [first,
        stop)."""
        stay = self.request.run_steps
        return bool(stay) and first // stay != stop // stay


class _NotHeld(Exception):
    pass


class Pager:
    def __init__(self, worker: Worker) -> None:
        self.pieces = HeldPieces(worker.budget)
        self._worker = worker
        self._lock = threading.Lock()
        self._chunks: Held[Page | Exception] = Held()  # being made, or being fetched by pages
        self._threads = ThreadPoolExecutor(_MAX_TASKS, "lancefeed-pages")
        self._sources: TTLCache[tuple[bytes, int], _Source] = TTLCache(
            _SOURCES_BYTES,
            _SOURCE_SECONDS,
            getsizeof=lambda s: 2 * s.request.ByteSize() + (64 << 10),
        )

    def page(
        self, request: bytes, epoch: int, first: int, stop: int, split_index: int, number: int
    ) -> Page:
        steps = _Steps(request, split_index, epoch, first, stop)
        with self._lock:
            task, source = self._chunks.find(steps), self._sources.get(steps[:2])
        if source and not task:
            with suppress(_NotHeld):
                chunk = self._chunk(source, steps, partial(self._held, steps))
                if not _has_page(chunk, number + 1):
                    return _page(chunk, number)
                task = self._task(steps, lambda: chunk)
        task = task or self._task(steps, partial(self._load, steps))
        made = task.value(_POLL_SECONDS)
        if made is None:
            return Page(_STILL_READING, [])
        if isinstance(made, Page) and _has_page(made, number + 1):
            self._chunks.keep(task, _FORSAKEN_SECONDS, _FORSAKEN_SECONDS)
            return _page(made, number)
        self._chunks.release(task)
        if isinstance(made, Exception):
            raise made
        return _page(made, number)

    def expire(self) -> None:
        with self._lock:
            self._sources.expire()

    def _task(self, steps: _Steps, make: Callable[[], Page]) -> Entry[Page | Exception]:
        def load(_: int) -> tuple[Page | Exception, int]:
            try:
                with cancelled_when(lambda: time.monotonic() - task.asked_at > _FORSAKEN_SECONDS):
                    chunk = make()
                return chunk, chunk.size
            except Cancelled:
                raise
            except Exception as error:
                return error, 0

        def run() -> None:
            self._chunks.fill_under(task, partial(Lease, self._worker.budget, 0), load)
            self._chunks.keep(task, _FORSAKEN_SECONDS, _FORSAKEN_SECONDS)

        if len(self._chunks.entries) >= _MAX_TASKS:
            raise BusyError("the worker is at capacity: retry after a pause")
        task, is_new = self._chunks.claim(steps)
        if is_new:
            self._in_background(run)
        return task

    def _held(self, steps: _Steps, step: int) -> Piece:
        if piece := self.pieces.ready(steps[:3], step):
            return piece
        raise _NotHeld

    def _load(self, steps: _Steps) -> Page:
        request = pb.FetchRequest.FromString(steps.request)
        if request.order.HasField("split"):
            request.order.split.index = steps.split_index
        delivery = self._worker.prepare(
            request.query, request.order, steps.epoch, steps.first, is_paged=True
        )
        fills = {fill.name: fill.value for fill in request.fills}
        layout = Layout.of(
            delivery.rows.columns.storage, fills, request.masks, delivery.pieces.order
        )
        source = _Source(delivery, layout, request)
        with self._lock:
            self._sources[steps[:2]] = source
        return self._chunk(
            source, steps, partial(self.pieces.load, steps[:3], delivery, steps.epoch)
        )

    def _chunk(self, source: _Source, steps: _Steps, piece_of: Callable[[int], Piece]) -> Page:
        """Returns all the pages, as one."""
        pieces, (first, stop) = source.delivery.pieces, steps[3:]
        pieces.order.check_steps(first, stop)
        if not 0 < stop - first <= pieces.max_chunk_steps:
            raise ValueError(f"a fetch covers 1 to {pieces.max_chunk_steps} steps of this order")
        batches: list[pa.RecordBatch] = []
        step, size = first, 0
        while step < stop:
            piece = piece_of(step)
            if piece.error and step == piece.stop:
                raise piece.error
            more = piece.slice(step, min(stop, piece.stop))
            batches += more
            step, size = min(stop, piece.stop), size + sum(map(batch_bytes, more))
            if stop - first > 1 and size > _CHUNK_OVER_ESTIMATE * pieces.chunk_bytes:
                dtypes = source.layout.dtypes
                return Page(bytes(8 * (1 + len(dtypes) + dtypes.count("string"))), [])
        element_rows = pieces.order.split_sizes(first, stop).ravel()
        try:
            starts, *buffers = source.layout.flatten(batches, element_rows)
        except ValueError as error:
            fault = first_fault(source.layout, batches)
            if fault is None:
                raise
            numbers = pieces.order.row_numbers(first, stop, steps.epoch)[fault.row :][:1]
            rows = source.delivery.rows
            ids = listed_ids(fault.among(ids_of(rows, numbers)[1].tolist()))
            raise ValueError(f"{error} (in {ids} of {rows.plan.snapshot.label})") from None
        if pieces.order.is_one_source:
            starts = running_total(pieces.order.mixed_sizes(first, stop).ravel())
            starts = np.append(starts, pieces.order.own_places(first, stop))
        header, parts = _encode([starts, *buffers])
        self.pieces.used(steps[:3], first, stop, source.ends_stay(first, stop))
        if piece.stop < pieces.order.end and not source.ends_stay(piece.first, piece.stop):
            self._read_ahead(source, steps, piece.stop)
        return Page(header, parts, int(element_rows.sum()))

    def _read_ahead(self, source: _Source, steps: _Steps, step: int) -> None:
        if not self.pieces.holding(steps[:3], step) and not self._worker.budget.waiting:
            self._in_background(
                partial(self.pieces.load_ahead, steps[:3], source.delivery, steps.epoch, step)
            )

    def _in_background(self, work: Callable[[], None]) -> None:
        def run(caller: callers.Caller) -> None:
            with callers.working_for(caller):
                work()

        self._threads.submit(run, callers.current())


def _page(chunk: Page, number: int) -> Page:
    size = MAX_PAYLOAD_BYTES - len(chunk.header)
    return Page(chunk.header, window(chunk.parts, number * size, size), 0 if number else chunk.rows)


def _has_page(chunk: Page, number: int) -> bool:
    return number * (MAX_PAYLOAD_BYTES - len(chunk.header)) < chunk.size


def _encode(buffers: list[np.ndarray | pa.ChunkedArray]) -> tuple[bytes, list[Bytes]]:
    """Returns the header, and the parts that make the buffers when they are joined end to end."""
    groups: list[list[Bytes]] = []
    for buffer in buffers:
        if isinstance(buffer, np.ndarray):
            groups.append([buffer.view(np.uint8).data])
        else:
            offsets, data = string_parts(buffer)
            groups += [[offsets.view(np.uint8).data], [*data]]
    sizes = [sum(map(len, group)) for group in groups]
    page_bytes = MAX_PAYLOAD_BYTES - 8 * (1 + len(sizes))
    header = np.array([ceil_div(sum(sizes), page_bytes), *sizes], np.int64).tobytes()
    return header, [part for group in groups for part in group]
