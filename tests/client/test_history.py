"""`with_history`. test_model.py compares it with pandas, on a log that changes."""

import datetime

import lance
import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from support.arrays import elements


def histories(feed, order_by="time", n=3):
    found = feed.with_history("id", n, by="user", order_by=order_by).head(100).to_pydict()
    return dict(zip(found["id"], found["id_history"], strict=True))


@pytest.fixture
def log(tmp_path):
    days = [3, 1, 1, 2, 1, 5, 6]
    columns = {"id": range(7), "user": [*"aaaab", None, None], "time": days}
    columns["day"] = [datetime.date(2026, 1, day) for day in days]
    columns["text"] = [f"2026-01-0{day}" for day in days]
    lance.write_dataset(pa.table(columns), tmp_path / "log", max_rows_per_file=4)
    return tmp_path / "log"


@pytest.mark.parametrize("order_by", ["time", "day", "text"])
def test_it_holds_only_earlier_moments_and_nobody_has_no_past(log, order_by):
    expected = {0: [1, 2, 3], 1: [], 2: [], 3: [1, 2], 4: [], 5: [], 6: []}
    assert histories(lancefeed.Feed(log), order_by) == expected
    assert histories(lancefeed.Feed(log), order_by, 1)[3] == [2]


def test_mistakes_are_refused_with_the_remedy(log):
    feed = lancefeed.Feed(log)
    past = feed.with_history("id", 2, by="user", order_by="time")
    for call, message in [
        (lambda: past.random_split([0.5, 0.5]), "Pass by='user' to it"),
        (lambda: past.filter("array_length(id_history) > 0"), "made on the worker"),
        (lambda: past.with_history("id", 2, by="day", order_by="time"), "adds 'id_history'"),
        (lambda: histories(feed.with_columns({"time": "nullif(time, 2)"})), "no value at _rowid 3"),
        (lambda: histories(feed, n=0), "1 to 65,536 rows"),
        (lambda: [list(past.shuffle().skip(2)), list(past.shuffle().take(2))], "each other's"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    parts = past.select({"who": "user", "id": "id"}).random_split([0.5, 0.5], by="who")
    assert sum(map(len, parts)) == 7


def test_without_stable_ids_ties_are_refused_once_rows_have_moved(log):
    lance.dataset(log).update({"text": "'x'"}, "id = 1")
    with pytest.raises(ValueError, match="same 'time' as another row .* no ties"):
        histories(lancefeed.Feed(log))
    assert histories(lancefeed.Feed(log), "id")[3] == [0, 1, 2]


def test_its_index_is_small_and_outlasts_the_worker(write, start_worker, tmp_path):
    rng, rows = np.random.default_rng(0), 300_000
    users, times = rng.integers(0, 5000, rows), rng.integers(0, 50, rows)
    name = write(pa.table({"user": users.astype(str), "time": times, "id": range(rows)}))
    read = []
    for _ in range(2):
        worker = start_worker("--cache-dir", tmp_path)
        feed = lancefeed.Feed(f"{worker.url}/{name}").with_history(
            "id", 4, by="user", order_by="time"
        )
        read.append(worker.metric("storage_bytes_total"))
        size = sum(file.stat().st_size for file in tmp_path.rglob("*.rows"))
    assert 0 < size <= 16 * rows and read[1] < read[0] / 10
    for row in elements(feed.select(["id", "id_history"]).skip(rows - 20)):
        own = np.flatnonzero((users == users[row["id"]]) & (times < times[row["id"]]))
        assert row["id_history"] == own[np.argsort(times[own], kind="stable")][-4:].tolist()
