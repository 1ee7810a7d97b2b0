"""A failure comes at its own step, and large rows are not read far ahead, however one reads."""

import json
import time

import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from support.processes import run_program
from support.routes import by_route, error_by_route
from support.tiers import TRANSPORTS, cases


def outcomes(feed, route=None):
    """Each step's ids, or its error's text."""
    iterator, found = iter(by_route(feed, route)), []
    for _ in range(len(feed)):
        try:
            found.append(np.asarray(next(iterator)["id"]).tolist())
        except error_by_route(ValueError, route) as error:
            found.append(str(error))
    assert next(iterator, None) is None
    return found


@cases("route", "data port", *TRANSPORTS)
@pytest.mark.parametrize(
    ("columns", "message"),
    [({"id": "id", "n": "n"}, "has a null"), ({"id": "id", "y": "1 / (id - 15000)"}, "by zero")],
)
def test_only_the_batch_that_holds_a_bad_row_fails(write, worker, route, columns, message):
    rows = np.arange(20_000)
    name = write(pa.table({"id": rows, "n": pa.array(rows, mask=rows == 15_000)}))
    feed = lancefeed.Feed(f"{worker.url}/{name}").shuffle(seed=1).batch(500).epoch(0)
    expected = outcomes(feed.select("id"))
    found = outcomes(feed.select(columns), route)
    bad = next(step for step, batch in enumerate(expected) if 15_000 in batch)
    assert message in found.pop(bad) and found == expected[:bad] + expected[bad + 1 :]


@cases("route", "data port", "stream", slow=["graph"])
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


@pytest.mark.parametrize(
    "transport", [None, *(pytest.param(each, marks=pytest.mark.slow) for each in TRANSPORTS)]
)
def test_rows_far_larger_than_the_sample_are_not_all_buffered(spotty, start_worker, transport):
    worker = start_worker("--memory-mib", 256)
    program = "faults/held_memory", f"{worker.url}/{spotty}"
    if transport:
        printed = run_program(*program, transport, framework="tensorflow")
    else:
        printed = run_program(*program)
    held_mib, rows = json.loads(printed)
    assert held_mib < 250 and rows == 40_000 and worker.peak_mib < 256 + 768
