"""When a worker loses the reads of rows that it holds. The clock is the test's own."""

import threading
from types import SimpleNamespace

import pytest

from lancefeed._reader import pace
from lancefeed._reader.endpoints import Routing

SHARED = Routing(kind=1, rows=1000, key=0)
LOAD, HIT = 1.0, 0.01


@pytest.fixture
def workers(monkeypatch):
    clock, lock = SimpleNamespace(now=100.0), threading.Lock()
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: clock.now))
    first, second = pace.Pace("first", lock), pace.Pace("second", lock)

    def read(worker, seconds):
        started, clock.now = clock.now + 0.001, clock.now + 0.001 + seconds
        worker.record(SHARED, started, [first if worker is second else second])

    return first, second, read


def test_loading_rows_is_not_slow_beside_anothers_reads_from_memory(workers):
    loading, other, read = workers
    for seconds in (LOAD, HIT, HIT):
        read(other, seconds)
    for _ in range(10):
        read(loading, LOAD)
        read(other, HIT)
        assert not loading.gives_up_its_turns


def test_a_worker_that_is_slower_than_loading_elsewhere_gives_its_rows_up(workers):
    slow, other, read = workers
    for _ in range(4):
        assert not slow.gives_up_its_turns
        read(other, LOAD)
        read(slow, 20 * LOAD)
    assert slow.gives_up_its_turns and not other.gives_up_its_turns
