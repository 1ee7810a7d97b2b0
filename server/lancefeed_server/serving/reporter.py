"""Brings the metrics that describe a worker's state up to date, reads in progress included."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from lancefeed_core.contexts import contextmanager
from lancefeed_server.delivery.worker import Worker
from lancefeed_server.request.callers import Caller
from lancefeed_server.request.timing import Clock
from lancefeed_server.serving import metrics
from lancefeed_server.serving.graph.pages import Pager
from lancefeed_wire.v1 import lancefeed_pb2 as pb


@dataclass(eq=False)
class _Read:
    caller: Caller
    request: pb.ReadRequest
    clock: Clock
    counted: dict[str, float] = field(default_factory=dict)


class Reporter:
    def __init__(self, worker: Worker, pager: Pager, is_first: bool) -> None:
        """Prepares to report one process's metrics.

        Only the first of a worker's processes reports what they share.
        """
        self._worker, self._pager, self._is_first = worker, pager, is_first
        self._lock = threading.Lock()
        self._reads: set[_Read] = set()
        self._evaluations = self._hit_bytes = 0
        self._used: set[str] = set()  # datasets, since the last report
        self._unweighed: set[str] = set()

    def note_use(self, name: str) -> None:
        if self._worker.catalog.is_open(name):
            self._used.add(name)

    def weigh(self) -> None:
        with self._lock:
            names, self._unweighed = self._unweighed, set()
            self._used |= names  # the graph transport reads on after its calls
        self._worker.catalog.weigh(names)

    @contextmanager
    def timing(self, caller: Caller, request: pb.ReadRequest, clock: Clock) -> Iterator[None]:
        self._reads.add(read := _Read(caller, request, clock))
        try:
            yield
        finally:
            self._reads.remove(read)
            self._count(read)

    def report(self) -> None:
        worker = self._worker
        with self._lock:
            for read in list(self._reads):
                self._count(read)
            for (caller, function), seconds in worker.turns.seconds_since().items():
                metrics.of_job(metrics.FUNCTION_SECONDS, caller, function[:200]).inc(seconds)
            used, self._used = self._used, set()
            for name, requests, size in worker.catalog.storage_traffic(list(used)):
                if requests or size:
                    self._unweighed.add(name)
                    metrics.STORAGE_REQUESTS.labels(metrics.dataset_label(name)).inc(requests)
                    metrics.STORAGE_BYTES.labels(metrics.dataset_label(name)).inc(size)
            evaluations = worker.resources.results.evaluations
            metrics.FILTER_EVALUATIONS.inc(evaluations - self._evaluations)
            self._evaluations = evaluations
            if store := worker.store:
                hit_bytes, before = store.hit_bytes, self._hit_bytes
                self._hit_bytes = hit_bytes
                if store.is_on_disk:
                    metrics.DISK_HIT_BYTES.inc(hit_bytes - before)
                    metrics.DISK_BYTES.set(store.nbytes)
                else:
                    metrics.TABLES_HIT_BYTES.inc(hit_bytes - before)
                    metrics.CACHE_BYTES.labels("tables").set(store.nbytes if self._is_first else 0)
        metrics.RESERVED_BYTES.set(worker.budget.used_bytes)
        metrics.CACHE_BYTES.labels("selections").set(worker.resources.results.kept.nbytes)
        metrics.CACHE_BYTES.labels("pages").set(self._pager.pieces.held.nbytes)
        metrics.CACHE_BYTES.labels("snapshots").set(worker.catalog.nbytes)
        metrics.CACHE_BYTES.labels("shared").set(worker.shared.held.nbytes)
        metrics.WAITING_CALLS.set(worker.budget.waiting)

    def _count(self, read: _Read) -> None:
        name, seconds = read.request.query.dataset, read.clock.seconds
        if self._worker.catalog.is_open(name):
            self._used.add(name)
            counted, read.counted = read.counted, seconds
            for cause, total in seconds.items():
                labels = metrics.dataset_label(name), cause
                more = max(0, total - counted.get(cause, 0))
                metrics.of_job(metrics.READ_SECONDS, read.caller, *labels).inc(more)
