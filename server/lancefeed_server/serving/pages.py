"""The graph transport's replies: steps flattened on the worker and cut into pages.

Its calls are small and unordered, so pieces are read in the background and kept for a while.
"""

import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from cachetools import TLRUCache

from lancefeed_core.arrays import Indices, ceil_div, running_total
from lancefeed_core.columns.flatten import Layout, string_parts
from lancefeed_server.worker import Reading, Worker
from lancefeed_wire.errors import BusyError
from lancefeed_wire.frames import MAX_PAYLOAD_BYTES, Bytes, window
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_POLL_SECONDS = 1.0  # a call must answer well within its deadline, however slow storage is
_KEEP_SECONDS = 120
_LINGER_SECONDS = 2  # for the calls that a piece's last one overtook
_READER_THREADS = 16
_MAX_PENDING = 256
_SOURCE_BYTES = 64 << 10
_STILL_READING = np.zeros(1, np.int64).tobytes()


@dataclass(frozen=True)
class Page:
    header: bytes
    parts: list[Bytes]
    rows: int = 0  # counted on the first page


@dataclass(frozen=True, eq=False)
class _Source:
    reading: Reading
    layout: Layout
    run_steps: int

    def ends_run(self, first: int, stop: int) -> bool:
        """Whether the client moves to another worker within or just after steps [first, stop)."""
        return bool(self.run_steps) and first // self.run_steps != stop // self.run_steps


@dataclass(frozen=True)
class _Piece:
    batches: list[pa.RecordBatch]
    batch_starts: Indices
    step_starts: Indices

    def slice(self, first: int, stop: int) -> list[pa.RecordBatch]:
        """The rows of steps [first, stop) of this piece."""
        start, end = self.step_starts[first], self.step_starts[stop]
        edges = np.clip(self.batch_starts, start, end)
        return [
            self.batches[i].slice(edges[i] - self.batch_starts[i], edges[i + 1] - edges[i])
            for i in np.flatnonzero(np.diff(edges))
        ]


@dataclass(frozen=True)
class _Entry:
    value: Any
    size: int
    seconds: float = _KEEP_SECONDS


class _NotYet(Exception):
    pass


class Pager:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._lock = threading.Lock()
        self._pending: dict[Hashable, Future] = {}
        self._readers = ThreadPoolExecutor(_READER_THREADS, "lancefeed-pages")
        self._cache: TLRUCache[Hashable, _Entry] = TLRUCache(
            worker.budget.capacity_bytes // 2,
            ttu=lambda _, entry, now: now + entry.seconds,
            getsizeof=lambda entry: entry.size,
        )

    def page(
        self, request: bytes, epoch: int, first: int, stop: int, split_index: int, number: int
    ) -> Page:
        try:
            key = (request, split_index)
            source = self._await(self._start(key, lambda: self._source(request, split_index)))
            header, parts, rows = self._chunk(source, (*key, epoch), epoch, first, stop)
        except _NotYet:
            return Page(_STILL_READING, [])
        page_bytes = MAX_PAYLOAD_BYTES - len(header)
        size, chunk_key = sum(map(len, parts)), ((*key, epoch), "chunk", first, stop)
        if (number + 1) * page_bytes < size:
            self._keep(chunk_key, (header, parts, rows), size)
        elif number:
            with self._lock:
                self._cache.pop(chunk_key, None)
        return Page(header, window(parts, number * page_bytes, page_bytes), rows * (number == 0))

    def expire(self) -> int:
        """Frees what no client came back for, and gives the bytes that remain."""
        with self._lock:
            self._cache.expire()
            return int(self._cache.currsize)

    def _source(self, serialized: bytes, split_index: int) -> tuple[_Source, int]:
        request = pb.FetchRequest.FromString(serialized)
        if request.order.HasField("split"):
            request.order.split.index = split_index
        reading = self._worker.prepare(request.query, request.order)
        fills = {fill.name: fill.value for fill in request.fills}
        layout = Layout.of(reading.matches.plan.storage_schema, fills, request.masks)
        return _Source(reading, layout, request.run_steps), len(serialized) + _SOURCE_BYTES

    def _chunk(
        self, source: _Source, key: tuple, epoch: int, first: int, stop: int
    ) -> tuple[bytes, list[Bytes], int]:
        pieces = source.reading.pieces
        pieces.order.check_steps(first, stop)
        if not 0 < stop - first <= pieces.max_chunk_steps:
            raise ValueError(f"a fetch covers 1 to {pieces.max_chunk_steps} steps of this order")
        with self._lock:
            if found := self._cache.get((key, "chunk", first, stop)):
                return found.value
        batches, used_up = [], []
        ends_run = source.ends_run(first, stop)
        for start, end in pieces.covering(first, stop):
            span = pieces.around(start)
            piece = self._await(self._load(source, key, epoch, span))
            batches += piece.slice(start - span[0], end - span[0])
            if ends_run or end == span[1]:
                used_up.append((key, span))
        self._retire(used_up)  # not sooner: a call that must wait comes back for all its pieces
        if not ends_run:
            self._read_ahead(source, key, epoch, span)
        element_rows = pieces.order.split_sizes(first, stop).ravel()
        header, parts = _encode(source.layout.flatten(batches, element_rows))
        return header, parts, int(element_rows.sum())

    def _load(self, source: _Source, key: tuple, epoch: int, span: tuple[int, int]) -> Future:
        def read() -> tuple[_Piece, int]:
            batches = list(self._worker.steps(source.reading, *span, epoch))
            step_rows = source.reading.pieces.order.split_sizes(*span).sum(axis=1)
            batch_rows = np.array(list(map(len, batches)), np.int64)
            piece = _Piece(batches, running_total(batch_rows), running_total(step_rows))
            return piece, sum(batch.nbytes for batch in batches) + piece.step_starts.nbytes

        return self._start((key, span), read)

    def _read_ahead(self, source: _Source, key: tuple, epoch: int, span: tuple[int, int]) -> None:
        pieces = source.reading.pieces
        start, stop = span
        if stop == pieces.order.steps or source.ends_run(start, stop):
            return
        following = pieces.around(stop)
        with self._lock:
            if (key, following) in self._cache or (key, following) in self._pending:
                return
            # A client that has come this far is done with the piece before the last one.
            if start and (previous := pieces.around(start - 1)[0]):
                self._cache.pop((key, pieces.around(previous - 1)), None)
        self._load(source, key, epoch, following)

    def _start(self, key: Hashable, compute: Callable[[], tuple[Any, int]]) -> Future:
        def run() -> Any:
            try:
                value, size = compute()
                self._keep(key, value, size)
                return value
            finally:
                with self._lock:
                    del self._pending[key]

        with self._lock:
            if found := self._cache.get(key):
                done: Future = Future()
                done.set_result(found.value)
                return done
            if key not in self._pending:
                if len(self._pending) >= _MAX_PENDING:
                    raise BusyError("the worker is at capacity: retry after a pause")
                self._pending[key] = self._readers.submit(run)
            return self._pending[key]

    def _keep(self, key: Hashable, value: Any, size: int) -> None:
        # What is larger than the cache still has to stay until its pages have been fetched.
        with self._lock:
            self._cache[key] = _Entry(value, min(size, int(self._cache.maxsize) // 4))

    def _retire(self, keys: Iterable[Hashable]) -> None:
        with self._lock:
            for key in keys:
                if found := self._cache.get(key):
                    self._cache[key] = replace(found, seconds=_LINGER_SECONDS)

    @staticmethod
    def _await(future: Future) -> Any:
        if not future.done() and not wait([future], _POLL_SECONDS).done:
            raise _NotYet
        return future.result()


def _encode(buffers: list[np.ndarray | pa.ChunkedArray]) -> tuple[bytes, list[Bytes]]:
    """The header, and the parts that make the buffers when they are joined end to end."""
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
