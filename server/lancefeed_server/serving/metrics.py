"""Prometheus metrics. docs/operations.md describes each."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

REGISTRY = CollectorRegistry()


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(name, meaning, labels, namespace="lancefeed", registry=REGISTRY)


def _gauge(name: str, meaning: str, *labels: str, mode: Any = "livesum") -> Gauge:
    return Gauge(
        name, meaning, labels, namespace="lancefeed", registry=REGISTRY, multiprocess_mode=mode
    )


SENT_ROWS = _counter("sent_rows", "Rows sent to clients")
SENT_BYTES = _counter("sent_bytes", "Bytes sent to clients")
DATA_PORT_BYTES = _counter("data_port_bytes", "The part of those bytes that took the data port")
STORAGE_REQUESTS = _counter("storage_requests", "Read requests made to storage")
STORAGE_BYTES = _counter("storage_bytes", "Bytes read from storage")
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
