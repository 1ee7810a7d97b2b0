"""An object store fails for a while, or is slow."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import lancefeed
from support.arrays import elements
from support.routes import by_route, worker_flags
from support.tiers import TRANSPORTS, cases


@cases("route", "data port", slow=TRANSPORTS)
def test_a_worker_serves_an_object_store_through_passing_errors(store, start_worker, route):
    def shuffled(uri, **options):
        return lancefeed.Feed(uri, **options).filter("id % 9 > 0").shuffle().batch(64)

    expected = elements(shuffled("s3://bucket/sets/déjà/rows", storage_options=store.options))
    assert len(expected) == 7
    worker = start_worker(root="s3://bucket/sets/", env=store.env)
    batches = iter(by_route(shuffled(f"{worker.url}/déjà/rows"), route))
    store.failures_left = 40  # once it has been planned
    assert elements(batches) == expected
    assert worker.metric("errors_total", code="UNAVAILABLE") > 0
    store.failures_left = 0
    with pytest.raises(FileNotFoundError, match="did you mean 'déjà/rows'"):
        lancefeed.Feed(f"{worker.url}/déjà/rowz")
    with pytest.raises(ValueError, match="its own storage settings"):
        lancefeed.Feed(f"{worker.url}/déjà/rows", storage_options=store.options)


@cases("route", "grpc", slow=["graph"])
def test_a_slow_plan_or_read_is_not_cut_off(store, start_worker, scaled, route):
    worker = start_worker(*worker_flags(route), root="s3://bucket/sets", env=store.env)
    feed = lancefeed.Feed(f"{worker.url}/déjà/rows", timeout=0.1)
    batches = iter(by_route(feed.select(["id"]).batch(500), route))
    store.is_open.clear()
    threading.Timer(5, store.is_open.set).start()  # longer than `scaled` gives a frozen worker
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(elements, batches)
        assert feed.filter("id < 7").num_rows == 7
        assert reading.result() == [{"id": list(range(500))}]
    assert worker.metric("errors_total") == 0
    assert worker.metric("call_seconds_count", method="Read") == (route == "grpc")
