"""Hosts that need the same stored rows have them read once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from support.processes import WorkerProcess, uri_of
from support.tiers import cases

ROWS, COLUMNS = 2_100_000, 3
CHAINS = {
    "unshuffled": (64, lambda feed, i: feed.batch(4096).split(64, i)),
    "take": (16, lambda feed, i: feed.shuffle().take(ROWS * 9 // 10).batch(4096).split(16, i)),
    "once": (16, lambda feed, i: feed.shuffle(None, 1, False).batch(4096).split(16, i)),
    "shard": (16, lambda feed, i: feed.shuffle().shard(16, i).batch(512)),
    "many": (128, lambda feed, i: feed.shuffle().batch(65536).split(128, i)),
    "spread": (16, lambda feed, i: feed.shuffle(spread=256).batch(4096).split(16, i)),
}


@pytest.fixture
def numbers(write):
    """New for each test, or the workers would come to keep it in memory."""
    rng = np.random.default_rng(0)
    columns = {f"c{index}": rng.integers(0, 1 << 62, ROWS) for index in range(COLUMNS - 1)}
    return write(pa.table({"id": np.arange(ROWS), **columns}))


@pytest.fixture(scope="module")
def fleet(root):
    workers = [WorkerProcess(root) for _ in range(3)]
    yield workers
    for each in workers:
        each.kill()


def ids(feed):
    return feed.epoch(0).to_arrow().read_all()["id"].to_numpy()


def bytes_read(workers, name):
    for each in workers:
        lancefeed.Feed(f"{each.url}/{name}")  # a plan brings the metrics up to date
    return np.array([each.metric("storage_bytes_total") for each in workers])


@cases("name", "shard", slow=["take", "unshuffled", "once", "many", "spread"])
def test_all_hosts_together_read_the_table_about_once(name, numbers, fleet):
    hosts, build = CHAINS[name]
    before = bytes_read(fleet, numbers)
    feeds = [lancefeed.Feed(uri_of(order, numbers)) for order in (fleet, fleet[::-1])]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda i: ids(build(feeds[i % 2], i)), range(hosts)))
    read, everyone = bytes_read(fleet, numbers) - before, np.concatenate(found)
    assert len(np.unique(everyone)) == len(everyone) == (ROWS * 9 // 10 if name == "take" else ROWS)
    order = build(feeds[0], 3)._chain.order
    assert np.array_equal(found[3], order.row_numbers(0, order.steps, 0))
    assert read.sum() < 2.5 * len(everyone) * 8 * COLUMNS
    assert name == "spread" or read.min() > read.sum() / 8


def test_a_second_job_shares_too(numbers, start_worker):
    worker = start_worker()
    build = CHAINS["once"][1]
    ids(build(lancefeed.Feed(f"{worker.url}/{numbers}"), 0))
    first = bytes_read([worker], numbers)
    ids(build(lancefeed.Feed(f"{worker.url}/{numbers}"), 9))
    assert bytes_read([worker], numbers) == first


def test_a_dead_workers_pieces_go_to_the_others(numbers, fleet, start_worker):
    doomed = start_worker()
    feed = CHAINS["once"][1](lancefeed.Feed(uri_of([doomed, *fleet], numbers)), 5).repeat(2)
    expected = ids(feed)
    assert doomed.metric("sent_rows_total") > 0
    doomed.kill()
    assert np.array_equal(ids(feed), expected)


def test_a_row_that_fails_costs_only_its_own_host_and_step(feed):
    rows = feed(pa.table({"id": range(100)})).select({"id": "id", "x": "1 / (id - 13)"}).batch(10)
    assert len(list(rows.split(2, 1))) == 10
    batches = iter(rows.split(2, 0))
    next(batches)
    with pytest.raises(ValueError, match="zero"):
        next(batches)
    assert len(list(batches)) == 8


def test_a_lone_shard_of_wide_rows_is_read_alone(large, worker):
    before = bytes_read([worker], large)
    assert len(ids(lancefeed.Feed(f"{worker.url}/{large}").shard(200, 0))) == 1000
    assert 1000 * 1024 < bytes_read([worker], large) - before < 200_000 * 1024 / 10
