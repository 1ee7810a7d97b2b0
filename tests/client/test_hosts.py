"""The splits of a batch are equal, and together they are the batch."""

import pytest

import lancefeed
from support.arrays import elements, flat, ids
from support.routes import by_route
from support.tables import numbered
from support.tiers import cases


@pytest.fixture
def rows(feed):
    return feed(numbered(103), max_rows_per_file=40).select(["id"])


def test_padded_splits_hold_every_row_once(rows):
    dataset = rows.shuffle().batch(32, pad_remainder=True)
    hosts = [elements(dataset.split(4, index)) for index in range(4)]
    assert [len(host) for host in hosts] == [4] * 4
    pairs = flat(zip(batch["id"], batch["_valid"], strict=True) for batch in flat(hosts))
    assert sorted(row for row, is_valid in pairs if is_valid) == list(range(103))


def test_splits_of_a_windowed_shuffle_join_into_the_global_batches(scaled, open_feed):
    dataset = open_feed(scaled).shuffle(seed=2).batch(512)
    whole = ids(dataset)
    assert sorted(flat(whole)) == list(range(200_000))
    hosts = [ids(dataset.split(2, index)) for index in range(2)]
    assert [first + second for first, second in zip(*hosts, strict=True)] == whole


@pytest.mark.parametrize(("options", "steps"), [("drop_remainder", 10), ("pad_remainder", 11)])
def test_hosts_take_equal_steps_over_uneven_fragments(feed, options, steps):
    dataset = feed(numbered(210), max_rows_per_file=100).batch(20, **{options: True})
    for index in range(2):
        own = dataset.split(2, index)
        assert len(own) == steps and list(map(len, ids(own))) == [10] * steps


def test_a_filter_that_matches_nothing_ends_at_once_on_every_host(rows):
    dataset = rows.filter("id < 0").shuffle().batch(4).repeat()
    assert [ids(dataset.split(2, index)) for index in range(2)] == [[], []]


@cases("route", "data port", slow=["graph"])
def test_one_of_eight_splits_reads_about_its_share(large, start_worker, route):
    worker = start_worker("--tables-mib", 0)  # To keep the table, it would read whole blocks.
    own = lancefeed.Feed(f"{worker.url}/{large}").shuffle(seed=3).batch(256).split(8, 5)
    before = worker.metric("storage_bytes_total")
    rows = sum(len(batch["id"]) for batch in by_route(own, route))
    own.explain()  # a plan brings the metrics up to date
    assert rows * 1024 <= worker.metric("storage_bytes_total") - before < 1.5 * rows * 1032
