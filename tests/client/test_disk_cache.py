import json
import os
import shutil
import threading

import lance
import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from lancefeed_server.cache import disk as cache
from lancefeed_server.cache.disk import DiskCache
from support import arrays
from support.processes import run_program, uri_of, wait_until
from support.tables import documents, embeddings, numbered

ROWS = 24_000  # about 25 MB
TABLE_BYTES = ROWS * 1032


def wait_for_sweeps():
    wait_until(lambda: all(each.name != "lancefeed-cache" for each in threading.enumerate()))


@pytest.fixture(scope="module")
def table():
    return embeddings(ROWS)


@pytest.fixture(scope="module")
def stored(store, table):
    lance.write_dataset(
        table, "s3://bucket/cached/rows.lance", max_rows_per_file=500, storage_options=store.options
    )


@pytest.fixture
def start(start_worker, store, stored, tmp_path):
    def start_caching(*flags, folder="cache"):
        flags = "--cache-dir", tmp_path / folder, *flags
        return start_worker(*flags, root="s3://bucket/cached", env=store.env)

    return start_caching


@pytest.fixture
def requests_for(store, table):
    """Reads an epoch, checks it, and counts what the store was asked."""

    def count(feed, epoch):
        before = store.requests
        found = feed.batch(256).epoch(epoch).to_arrow().read_all()
        ids = found["id"].to_numpy()
        assert len(np.unique(ids)) == len(ids) == feed.num_rows
        assert found["x"].equals(table["x"].take(ids))
        return store.requests - before

    return count


@pytest.mark.parametrize("filter", [None, "id % 1000 = 7"])
def test_later_epochs_leave_the_store_alone(start, requests_for, filter):
    feed = lancefeed.Feed(f"{start().url}/rows", filter=filter).shuffle()
    assert requests_for(feed, 0) * 0.05 > requests_for(feed, 1)


def test_it_survives_a_restart_with_several_processes_and_then_damage(
    start, requests_for, tmp_path
):
    def epoch(*flags):
        worker = start(*flags)
        found = requests_for(lancefeed.Feed(f"{worker.url}/rows").shuffle(), 0)
        worker.process.terminate()
        worker.process.wait()
        return found

    first = epoch()
    assert epoch("--processes", 2) < first / 10
    files = sorted((tmp_path / "cache").rglob("*.val"))
    files[0].unlink()
    files[1].write_bytes(files[2].read_bytes())
    files[2].write_bytes(files[2].read_bytes()[:1000])
    files[3].write_bytes(files[3].read_bytes().replace(b"?", b"!"))
    assert epoch() < first
    (tmp_path / "cache/lancefeed-cache/ledger").write_bytes(b"damaged" * 1000)
    assert epoch() < first / 10


def test_a_table_of_twice_its_size_still_hits(start, requests_for, tmp_path):
    worker = start("--cache-dir-gib", TABLE_BYTES / 2 / 2**30)
    feed = lancefeed.Feed(f"{worker.url}/rows").shuffle()
    requests_for(feed, 0)
    requests_for(feed, 1)
    wait_until(lambda: worker.metric("disk_cache_hit_bytes_total") > 0.45 * TABLE_BYTES, 5)
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.val")) <= TABLE_BYTES / 2


def test_workers_each_keep_a_part_of_a_shuffled_table(start, requests_for, store):
    workers = [start(folder=f"cache{index}") for index in range(2)]
    feed = lancefeed.Feed(uri_of(workers, "rows")).shuffle()
    assert requests_for(feed, 0) * 0.05 > max(requests_for(feed, 1), requests_for(feed, 2))
    for each in workers:
        assert 0.4 < wait_until(lambda w=each: w.metric("disk_cache_bytes")) / TABLE_BYTES < 0.65
    workers[0].kill()
    assert requests_for(feed, 3) > 0


def test_any_chain_gives_the_same_batches_through_stripes(start_worker, worker, write, tmp_path):
    flags = "--transforms", "support.functions", "--cache-dir"
    workers = [start_worker(*flags, tmp_path / name) for name in "ab"]
    rows, texts = write(numbered(999), max_rows_per_file=100), write(documents(300, 0))

    def chains(base):
        feed, lists = lancefeed.Feed(f"{base}/{rows}"), lancefeed.Feed(f"{base}/{texts}")
        packed = lists.pack("tokens", 32, eos=2).shuffle()
        return [
            feed.batch(64, pad_remainder=True).split(4, 3),
            feed.filter("id % 3 > 0").shuffle().transform("seeded").batch(50).repeat(2).skip(3),
            feed.shuffle().shard(3, 1).take(40),
            lancefeed.mix([packed, packed.take(9)], [2, 1]).batch(8).split(2, 1).take(30),
            lists.batch(16, bucket_by="tokens"),
        ]

    for ours, expected in zip(chains(uri_of(workers, "")[:-1]), chains(worker.url), strict=True):
        for epoch in range(2):
            found, wanted = (
                list(map(arrays.plain, each.epoch(epoch))) for each in (ours, expected)
            )
            assert found == wanted


def test_a_deleted_dataset_is_not_served(start_worker, write, root, tmp_path):
    name = write(numbered(100))
    feed = lancefeed.Feed(f"{start_worker('--cache-dir', tmp_path).url}/{name}").batch(100)
    assert len(list(feed)) == 1
    shutil.rmtree(root / name)

    def fails():
        try:
            list(feed)
        except FileNotFoundError:
            return True

    wait_until(fails, 10)


def test_a_disk_that_takes_nothing_costs_no_row(start_worker, write, table, tmp_path):
    worker = start_worker("--cache-dir", tmp_path)
    (tmp_path / "lancefeed-cache/tables").touch()  # where the cache wants a folder
    found = lancefeed.Feed(f"{worker.url}/{write(table[:900])}").to_arrow().read_all()
    assert found["x"].equals(table["x"][:900]) and "the disk cache failed" in worker.log


def test_tables_share_a_full_cache_fairly_and_an_idle_one_gives_way(tmp_path, monkeypatch):
    store, block = DiskCache(tmp_path, 64 * 1004), memoryview(bytes(1000))

    def read_through(name):
        for number in set(range(100)) - store.held(name, range(100)):
            if store.make_room(name, 1004) == 1004:
                store.put(name, {number: block})
        return len(store.held(name, range(100)))

    assert read_through("a") == 64
    assert 28 <= read_through("b") <= 32
    assert [read_through(name) for name in "abab"][2:] == [read_through("a"), read_through("b")]
    monkeypatch.setattr(cache, "IDLE_SECONDS", 0)
    assert read_through("b") == 64


def test_a_folder_that_was_deleted_comes_back(tmp_path):
    store, block = DiskCache(tmp_path / "cache", 1 << 20), memoryview(bytes(50_000))
    store.put("table", {0: block})
    assert store.held("table", [0]) == {0}
    wait_for_sweeps()
    shutil.rmtree(tmp_path / "cache")
    store.put("table", {2: block})
    assert DiskCache(tmp_path / "cache", 1 << 20).held("table", [0, 2]) == {2}


def test_a_full_disk_stops_no_start_and_keeps_no_scraps(tmp_path):
    assert run_program("client/full_disk", tmp_path).split() == ["1", "4"]
    scraps = tmp_path / "lancefeed-cache/scraps"
    assert len(list(tmp_path.glob("**/*.val"))) == 2 and not list(scraps.iterdir())
    (scrap := scraps / "left-by-a-kill").write_bytes(b"x")
    os.utime(scrap, (0, 0))
    store = DiskCache(tmp_path, 64 << 20)
    wait_until(lambda: not scrap.exists())
    assert store.get("table", 1) and store.get("table", 4)


@pytest.mark.parametrize("name", [None, "table", "../../kept"])
def test_a_wrong_ledger_is_counted_again_and_deletes_nothing_outside(tmp_path, name):
    (tmp_path / "kept/0").mkdir(parents=True)
    DiskCache(tmp_path, 10_000).put("table", {0: memoryview(bytes(996))})
    wait_for_sweeps()
    wrong = json.dumps({name: {"used": 1, "shares": [9000] * 16}}) if name else ""
    (tmp_path / "lancefeed-cache/ledger").write_text(wrong)
    store = DiskCache(tmp_path, 10_000)
    wait_for_sweeps()
    assert store.make_room("other", 9000) == 9000 and store.nbytes == 1000
    assert (tmp_path / "kept/0").exists()


def test_functions_read_large_rows_from_the_cache_and_outlast_its_damage(
    start_worker, worker, write, tmp_path
):
    caching = start_worker("--transforms", "support.functions", "--cache-dir", tmp_path)
    rng = np.random.default_rng(0)
    name = write(pa.table({"id": range(90), "x": [rng.bytes(50_000) for _ in range(90)]}))

    def epoch(server, number):
        feed = lancefeed.Feed(f"{server.url}/{name}").shuffle().transform("seeded")
        return feed.batch(7).repeat(2).epoch(number).to_arrow().read_all()

    for number in range(2):
        assert epoch(caching, number).equals(epoch(worker, number))
    wait_until(lambda: caching.metric("disk_cache_hit_bytes_total") >= 2 * 90 * 50_000)
    files = sorted(tmp_path.rglob("*.val"))
    files[40].write_bytes(files[41].read_bytes())
    for number in range(2, 4):
        assert epoch(caching, number).equals(epoch(worker, number))
    assert len(files) == 90 and files[40].read_bytes() != files[41].read_bytes()


def test_large_cached_rows_are_held_a_few_at_a_time():
    sizes = [1 << 20] * 100 + [90 << 20, 5, 20 << 20, 20 << 20]
    files = cache.RowFiles([(str(row), size) for row, size in enumerate(sizes)], pa.schema([]))
    parts = list(files.cut([slice(0, 10), slice(10, 200)]))
    assert len(parts[0]) == 10 and [file for part in parts for file in part.files] == files.files
    assert all(len(p) == 1 or sum(size for _, size in p.files) <= 32 << 20 for p in parts)
