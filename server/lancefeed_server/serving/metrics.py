"""Prometheus metrics. docs/operations.md describes each."""

import threading
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

REGISTRY = CollectorRegistry()
MAX_DATASETS, OTHER_DATASETS = 100, "(other)"
_datasets: set[str] = set()
_lock = threading.Lock()


def dataset_label(name: str) -> str:
    """For a dataset that has been opened, so that no client can use the labels up with typos."""
    name = name.removesuffix(".lance")
    with _lock:
        if len(_datasets) < MAX_DATASETS:
            _datasets.add(name)
        return name if name in _datasets else OTHER_DATASETS


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(name, meaning, labels, namespace="lancefeed", registry=REGISTRY)


def _gauge(name: str, meaning: str, *labels: str, mode: Any = "livesum") -> Gauge:
    return Gauge(
        name, meaning, labels, namespace="lancefeed", registry=REGISTRY, multiprocess_mode=mode
    )


SENT_ROWS = _counter("sent_rows", "Rows sent to clients", "dataset")
SENT_BYTES = _counter("sent_bytes", "Bytes sent to clients", "dataset")
DATA_PORT_BYTES = _counter("data_port_bytes", "The part of those bytes that took the data port")
STORAGE_REQUESTS = _counter("storage_requests", "Read requests made to storage", "dataset")
STORAGE_BYTES = _counter("storage_bytes", "Bytes read from storage", "dataset")
READ_SECONDS = _counter("read_seconds", "The time that reads have taken", "dataset", "cause")
ERRORS = _counter("errors", "Calls that failed", "method", "code")
FILTER_EVALUATIONS = _counter("filter_evaluations", "Filters that missed the cache")
OPEN_STREAMS = _gauge("open_streams", "Read streams in progress")
RESERVED_BYTES = _gauge("reserved_bytes", "The part of the memory budget that reads hold")
WAITING_CALLS = _gauge("waiting_calls", "Calls that wait their turn for memory")
CACHE_BYTES = _gauge("cache_bytes", "Bytes in each cache", "cache")
DISK_BYTES = _gauge("disk_cache_bytes", "Bytes in the disk cache", mode="livemostrecent")
DISK_HIT_BYTES = _counter("disk_cache_hit_bytes", "Bytes read from the disk cache")
CALL_SECONDS = Histogram(
    "call_seconds", "How long calls take", ["method"], namespace="lancefeed", registry=REGISTRY
)
