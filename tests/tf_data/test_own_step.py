"""A failure comes at its own step, and large rows are not read far ahead, however one reads."""

import faulthandler
import json
import threading
import time

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import lancefeed
from lancefeed._adapters.tensorflow import interrupt
from support.processes import free_port, run_with
from support.tables import numbered
from support.tensors import ids

ROUTES = ["feed", "stream", "graph"]


def by_route(feed, route):
    return feed if route == "feed" else feed.to_tf(route)


def outcomes(batches):
    """Each step's ids, or its error's text."""
    iterator, found = iter(batches), []
    for _ in range(len(batches)):
        try:
            found.append(np.asarray(next(iterator)["id"]).tolist())
        except (ValueError, tf.errors.OpError) as error:
            found.append(str(error))
    assert next(iterator, None) is None
    return found


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("columns", "message"),
    [({"id": "id", "n": "n"}, "has a null"), ({"id": "id", "y": "1 / (id - 15000)"}, "by zero")],
)
def test_only_the_batch_that_holds_a_bad_row_fails(write, worker, route, columns, message):
    rows = np.arange(20_000)
    name = write(pa.table({"id": rows, "n": pa.array(rows, mask=rows == 15_000)}))
    feed = lancefeed.Feed(f"{worker.url}/{name}").shuffle(seed=1).batch(500).epoch(0)
    expected = outcomes(feed.select("id"))
    found = outcomes(by_route(feed.select(columns), route))
    bad = next(step for step, batch in enumerate(expected) if 15_000 in batch)
    assert message in found.pop(bad) and found == expected[:bad] + expected[bad + 1 :]


@pytest.mark.both_transports
def test_ignore_errors_loses_only_the_bad_row(feed):
    dataset = feed(pa.table({"id": [0, 1, None, 3]}))
    assert ids(dataset.ignore_errors()) == [0, 1, 3]


@pytest.mark.parametrize("route", ROUTES)
def test_an_outage_that_has_passed_when_its_rows_are_needed_is_harmless(
    start_worker, scaled, route
):
    worker = start_worker()
    feed = lancefeed.Feed(f"{worker.url}/{scaled}", timeout=2).batch(500)
    iterator = iter(by_route(feed, route))
    found = [next(iterator)["id"]]
    time.sleep(0.5)  # so that the next few steps are at hand
    worker.kill()
    if route != "graph":  # using up a piece starts the fetch of another
        found += [next(iterator)["id"] for _ in range(40)]
    found += [next(iterator)["id"] for _ in range(6)]
    time.sleep(3)
    start_worker(port=worker.port)
    found += [batch["id"] for batch in iterator]
    assert np.array_equal(np.concatenate(found), np.arange(200_000))


def test_the_graph_transport_reconnects_soon_after_a_long_outage(start_worker, write):
    """Its channels would try at about 26 s and 43 s, each give or take a fifth of the wait."""
    worker = start_worker()
    dataset = lancefeed.from_lance(
        f"{worker.url}/{write(numbered(3))}", transport="graph", timeout=37
    )
    assert ids(dataset) == [0, 1, 2]
    worker.kill()
    restart = threading.Timer(29, start_worker, kwargs={"port": worker.port})
    restart.start()
    try:
        assert ids(dataset) == [0, 1, 2]
    finally:
        restart.join()


def test_the_graph_transport_goes_round_a_proxy_in_the_environment(write, worker):
    code = """
        import os, sys
        os.environ.update(https_proxy=sys.argv[2], http_proxy=sys.argv[2], no_proxy="other")
        import lancefeed
        print(len(list(lancefeed.from_lance(sys.argv[1], transport="graph", timeout=1))))
    """
    proxy = f"http://127.0.0.1:{free_port()}"
    assert run_with("tensorflow", code, f"{worker.url}/{write(numbered(3))}", proxy) == "3\n"


def test_waiting_works_where_faulthandler_cannot_watch_a_signal(monkeypatch):
    monkeypatch.delattr(faulthandler, "register")
    watch = interrupt.Watch()
    watch.begin(0)
    assert watch.unanswered_seconds() == 0
    watch.end(0)


@pytest.mark.parametrize("route", ROUTES)
def test_rows_far_larger_than_the_sample_are_not_all_buffered(spotty, start_worker, route):
    code = """
        import json, sys, time, lancefeed, psutil
        feed = lancefeed.Feed(sys.argv[1]).batch(50)
        batches = feed if sys.argv[2] == "feed" else feed.to_tf(sys.argv[2])
        iterator, before = iter(batches), psutil.Process().memory_info().rss
        rows = len(next(iterator)["id"])
        time.sleep(2)
        held = psutil.Process().memory_info().rss - before
        print(json.dumps([held >> 20, rows + sum(len(batch["id"]) for batch in iterator)]))
    """
    worker = start_worker("--memory-mib", 256)
    held_mib, rows = json.loads(
        run_with(None if route == "feed" else "tensorflow", code, f"{worker.url}/{spotty}", route)
    )
    assert held_mib < 250 and rows == 40_000 and worker.peak_mib < 256 + 768
