"""An object store fails for a while, or is slow."""

import threading
from concurrent.futures import ThreadPoolExecutor

import lance
import pytest
from lance.file import LanceFileSession

import lancefeed
from lancefeed_server.storage import snapshot
from support.arrays import elements, ids
from support.routes import by_route, worker_flags
from support.tables import numbered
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


def test_credentials_are_not_fetched_for_each_fragment(write, root, monkeypatch):
    path = root / write(numbered(400), max_rows_per_file=10)
    lance.dataset(path).delete("id % 10 = 0")
    opened, session = [], snapshot.LanceFileSession
    monkeypatch.setattr(
        snapshot, "LanceFileSession", lambda *a, **k: opened.append(a) or session(*a, **k)
    )
    assert len(ids(lancefeed.Feed(path).shuffle(exact=True))) == 360 and 0 < len(opened) <= 2


def test_a_base_has_its_own_options(store, tmp_path):
    options = store.options
    lance.write_dataset(numbered(30), "s3://bucket/original", storage_options=options).delete(
        "id < 9"
    )
    original = lance.dataset("s3://bucket/original", storage_options=options)
    clone = original.shallow_clone(f"{tmp_path}/clone", original.version, storage_options=options)
    (base,) = clone.base_paths()
    own = {f"base_{base}.{key}": value for key, value in options.items()}
    feed = lancefeed.Feed(f"{tmp_path}/clone", storage_options=own)
    assert sorted(ids(feed.shuffle(exact=True))) == list(range(9, 30))


@pytest.mark.parametrize("is_local", [True, False])
def test_a_missing_deletion_file_is_no_outage(store, tmp_path, is_local):
    path = str(tmp_path / "rows") if is_local else "s3://bucket/lacking"
    options = {"storage_options": {} if is_local else store.options}
    lance.write_dataset(numbered(30), path, **options).delete("id < 9")
    feed = lancefeed.Feed(path, timeout=1, **options)
    folder = LanceFileSession(f"{path}/_deletions", **options)
    folder.delete_file(folder.list()[0])
    for read in (lambda: feed.shuffle(exact=True), lambda: feed, lambda: feed.filter("id > 20")):
        with pytest.raises(FileNotFoundError, match="a file is missing"):
            list(read())
