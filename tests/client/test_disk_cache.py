import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import lance
import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from support import arrays
from support.processes import uri_of, wait_until
from support.tables import documents, embeddings, numbered
from support.tiers import sized

ROWS = 24_000  # about 25 MB
TABLE_BYTES = ROWS * 1032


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
    (file,) = (tmp_path / "cache").rglob("*.rows")
    data = file.read_bytes()
    file.write_bytes(
        data[:500_000] + data[500_000:600_000].replace(b"?", b"!") + data[600_000:-200_000]
    )
    assert epoch() < first
    (tmp_path / "cache/lancefeed-cache/ledger").write_bytes(b"damaged" * 1000)
    assert epoch() < first / 10


def test_a_table_of_twice_its_size_still_hits(start, requests_for, tmp_path):
    worker = start("--cache-dir-gib", TABLE_BYTES / 2 / 2**30)
    feed = lancefeed.Feed(f"{worker.url}/rows").shuffle()
    requests_for(feed, 0)
    requests_for(feed, 1)
    wait_until(lambda: worker.metric("disk_cache_hit_bytes_total") > 0.45 * TABLE_BYTES, 5)
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.rows")) <= TABLE_BYTES / 2


def test_workers_each_keep_a_part_of_a_shuffled_table(start, requests_for, store):
    too_small = "--cache-dir-gib", 0.7 * TABLE_BYTES / 2**30
    workers = [start(*too_small, folder=f"cache{index}") for index in range(2)]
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
    (tmp_path / "lancefeed-cache/rows").touch()  # where the cache wants a folder
    found = lancefeed.Feed(f"{worker.url}/{write(table[:900])}").to_arrow().read_all()
    assert found["x"].equals(table["x"][:900]) and "the disk cache failed" in worker.log


def test_functions_get_the_right_rows_from_a_cache_that_is_damaged_while_it_runs(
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
    (file,) = tmp_path.rglob("*.rows")
    whole = file.read_bytes()
    for number, damaged in enumerate([whole[:-9000] + bytes(9000), whole[:5000], b""], 2):
        file.write_bytes(damaged)
        assert epoch(caching, number).equals(epoch(worker, number))
        assert file.stat().st_size >= len(whole)


def test_a_file_that_is_damaged_again_and_again_in_mid_read_costs_no_row(
    start_worker, write, tmp_path
):
    table, rng, stop = documents(30_000, 0), np.random.default_rng(0), threading.Event()
    worker = start_worker("--cache-dir", tmp_path)
    feed = (
        lancefeed.Feed(f"{worker.url}/{write(table)}")
        .select(["_rowid", "tokens"])
        .shuffle()
        .batch(64)
    )

    def damage():
        while not stop.wait(rng.uniform(0, 0.05)):
            for path in tmp_path.rglob("*.rows"):
                with path.open("r+b", buffering=0) as file:
                    file.seek(rng.integers(path.stat().st_size + 1))
                    file.truncate() if rng.random() < 0.5 else file.write(rng.bytes(100_000))

    with ThreadPoolExecutor(1) as thread:
        damaging = thread.submit(damage)
        try:
            for number in range(sized(12, long=100)):
                found = feed.epoch(number).to_arrow().read_all()
                assert len(found) == len(table) and found["tokens"].equals(
                    table["tokens"].take(found["_rowid"])
                )
        finally:
            stop.set()
    assert damaging.result() is None and worker.metric("errors_total") == 0
