import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import lancefeed
from support.tensors import elements, ids


def test_a_worker_serves_an_object_store_through_passing_errors(store, start_worker, transport):
    def shuffled(uri, **options):
        return lancefeed.from_lance(uri, **options).filter("id % 9 > 0").shuffle().batch(64)

    expected = elements(shuffled("s3://bucket/sets/déjà/rows", storage_options=store.options))
    assert len(expected) == 7
    worker = start_worker(root="s3://bucket/sets/", env=store.env)
    dataset = shuffled(f"{worker.url}/déjà/rows", transport=transport)
    assert dataset.element_spec  # planned before the store starts to fail
    store.failures_left = 40
    assert elements(dataset) == expected
    assert worker.metric("errors_total", code="UNAVAILABLE") > 0
    store.failures_left = 0
    with pytest.raises(FileNotFoundError, match="did you mean 'déjà/rows'"):
        lancefeed.from_lance(f"{worker.url}/déjà/rowz")
    with pytest.raises(ValueError, match="its own storage settings"):
        lancefeed.from_lance(f"{worker.url}/déjà/rows", storage_options=store.options)


def test_a_slow_plan_or_read_is_not_cut_off(store, start_worker):
    worker = start_worker(root="s3://bucket/sets", env=store.env)
    uri = f"{worker.url}/déjà/rows"
    opened = [lancefeed.from_lance(uri, transport=t, timeout=0.1) for t in ("stream", "graph")]
    datasets = [dataset.select(["id"]).batch(500) for dataset in opened]
    assert all(dataset.element_spec for dataset in datasets)
    store.is_open.clear()
    threading.Timer(13, store.is_open.set).start()  # longer than a frozen worker is given
    with ThreadPoolExecutor() as pool:
        reads = pool.map(ids, datasets)
        assert opened[0].filter("id < 7").num_rows == 7
        assert list(reads) == [[list(range(500))]] * 2
    assert (
        worker.metric("errors_total") == 0
        and worker.metric("call_seconds_count", method="Read") == 1
    )
