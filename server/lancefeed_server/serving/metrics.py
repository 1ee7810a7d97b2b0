"""Prometheus metrics. docs/reference/workers.md describes each."""

import os
import threading
import time
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from lancefeed_server.request.callers import Caller

REGISTRY = CollectorRegistry()
MAX_DATASETS, MAX_JOBS, OTHERS = 100, 100, "(other)"
JOB_IDLE_SECONDS = 900.0
_datasets: set[str] = set()
_jobs: dict[tuple[str, str], float] = {}  # when each was last counted
_series: dict[tuple[str, str], set[tuple[Counter, tuple[str, ...]]]] = {}
_lock = threading.Lock()


def dataset_label(name: str) -> str:
    """Returns a dataset's label.

    Call it only for one that has been opened, so that no client can use the labels up with typos.
    """
    name = name.removesuffix(".lance")
    with _lock:
        if len(_datasets) < MAX_DATASETS:
            _datasets.add(name)
        return name if name in _datasets else OTHERS


def of_job(counter: Counter, caller: Caller, *labels: str) -> Counter:
    """Returns its series with these labels, and then the caller's team and job."""
    job = caller.team, caller.job
    with _lock:
        if job not in _jobs and len(_jobs) >= MAX_JOBS:
            job = caller.team, OTHERS
        _jobs[job] = time.monotonic()
        _series.setdefault(job, set()).add((counter, (*labels, *job)))
        return counter.labels(*labels, *job)


def forget_idle_jobs() -> None:
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:  # where series cannot be removed
        return
    with _lock:
        for job in [job for job, at in _jobs.items() if time.monotonic() - at > JOB_IDLE_SECONDS]:
            del _jobs[job]
            for counter, labels in _series.pop(job):
                counter.remove(*labels)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(name, meaning, labels, namespace="lancefeed", registry=REGISTRY)


def _gauge(name: str, meaning: str, *labels: str, mode: Any = "livesum") -> Gauge:
    return Gauge(
        name, meaning, labels, namespace="lancefeed", registry=REGISTRY, multiprocess_mode=mode
    )


_WHOSE = "team", "job"
SENT_ROWS = _counter("sent_rows", "Rows sent to clients", "dataset", *_WHOSE)
SENT_BYTES = _counter("sent_bytes", "Bytes sent to clients", "dataset", *_WHOSE)
DATA_PORT_BYTES = _counter("data_port_bytes", "The part of those bytes that took the data port")
STORAGE_REQUESTS = _counter("storage_requests", "Read requests made to storage", "dataset")
STORAGE_BYTES = _counter("storage_bytes", "Bytes read from storage", "dataset")
READ_SECONDS = _counter(
    "read_seconds", "The time that reads have taken", "dataset", "cause", *_WHOSE
)
FUNCTION_SECONDS = _counter("function_seconds", "Cores that functions held", "function", *_WHOSE)
ERRORS = _counter("errors", "Calls that failed", "method", "code")
FILTER_EVALUATIONS = _counter("filter_evaluations", "Filters that missed the cache")
OPEN_STREAMS = _gauge("open_streams", "Read streams in progress")
RESERVED_BYTES = _gauge("reserved_bytes", "The part of the memory budget that reads hold")
WAITING_CALLS = _gauge("waiting_calls", "Calls that wait their turn for memory")
CACHE_BYTES = _gauge("cache_bytes", "Bytes in each cache", "cache")
DISK_BYTES = _gauge("disk_cache_bytes", "Bytes in the disk cache", mode="livemostrecent")
DISK_HIT_BYTES = _counter("disk_cache_hit_bytes", "Bytes read from the disk cache")
TABLES_HIT_BYTES = _counter("tables_hit_bytes", "Bytes read from the tables in memory")
BUILD = _gauge("build_info", "1, labelled with the release", "version", mode="livemax")
CALL_SECONDS = Histogram(
    "call_seconds", "How long calls take", ["method"], namespace="lancefeed", registry=REGISTRY
)
