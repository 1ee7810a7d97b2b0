"""`summary`, `value_counts`, `head` and the display in a notebook."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from support.arrays import ids
from support.tables import numbered

DAYS = [datetime.datetime(2026, 1, day) for day in (2, 1, 1)]


@pytest.fixture(scope="module")
def kinds(feed):
    columns = {
        "x": pa.array([1, np.nan, 3, None], pa.float32()),
        "flag": [True, False, True, True],
        "word": pa.array(["b", "a", "c", "c"]).dictionary_encode(),
        "when": pa.array([*DAYS, None], pa.timestamp("ns")),
        "price": [Decimal("1.50"), None, None, Decimal("2.50")],
        "items": [[4, None], None, [], [2, 2, 4]],
        "file": [b"<i>", None, b"", b""],
        "none": pa.array([None] * 4, pa.int8()),
    }
    return feed(pa.table(columns), max_rows_per_file=3)


def test_each_column_has_the_keys_that_suit_its_type(kinds):
    def numbers(count, *values):
        return {"count": count, "nulls": 4 - count} | dict(
            zip(["min", "max", "mean", "std"], values, strict=False)
        )

    assert kinds.summary() == {
        "x": numbers(2, 1, 3, 2, 1),
        "flag": numbers(4, False, True, 0.75, pytest.approx(0.75**0.5 / 2)),
        "word": numbers(4, "a", "c"),
        "when": numbers(3, DAYS[1], DAYS[0]),
        "price": numbers(2, Decimal("1.5"), Decimal("2.5"), 2, 0.5),
        "items": numbers(3, 2, 4, 3, 1),
        "file": numbers(3),
        "none": numbers(0, None, None, None, None),
    }
    filled = kinds.fill_null({"x": 0, "items": 9, "when": DAYS[0]})
    assert filled.summary("x")["x"]["mean"] == 1 and filled.value_counts("when")[DAYS[0]] == 2
    assert filled.value_counts("items") == {2: 2, 4: 2, 9: 1}


def test_values_come_by_frequency_and_then_by_value(kinds):
    assert list(kinds.value_counts("word").items()) == [("c", 2), ("a", 1), ("b", 1)]
    assert kinds.value_counts("word", min_count=2) == kinds.value_counts("word", top=1) == {"c": 2}
    assert kinds.value_counts("x") == {1: 1, 3: 1} and kinds.value_counts("none") == {}
    with pytest.raises(ValueError, match="did you mean 'word'"):
        kinds.value_counts("words")
    with pytest.raises(ValueError, match="ask each of its sources"):
        lancefeed.mix([kinds], [1]).summary()


def test_they_are_exact_over_many_batches_and_past_the_limit_refused(write, root, monkeypatch):
    values = 10**12 + np.sort(np.random.default_rng(0).integers(0, 50_000, 600_000))
    feed = lancefeed.Feed(root / write(pa.table({"n": values}), max_rows_per_file=90_000))
    monkeypatch.setattr("lancefeed_server.rows.statistics._MIN_MERGED_BYTES", 1000)
    found, split = feed.summary()["n"], feed.shuffle().batch(64).split(4, 1).repeat()
    assert found["std"] == pytest.approx((values - 10**12).std(), rel=1e-9)
    assert split.value_counts("n") == dict(zip(*np.unique(values, return_counts=True), strict=True))
    monkeypatch.setattr("lancefeed_server.rows.statistics.MAX_VALUES_BYTES", 1000)
    with pytest.raises(ValueError, match="distinct values of column 'n' take over"):
        feed.value_counts("n", top=3)


def test_head_shows_the_next_pass_and_is_none_itself(feed):
    rows = feed(numbered(10)).select("id").shuffle(seed=1)
    batches = rows.batch(4, pad_remainder="repeat")
    for epoch in range(2):
        for _ in range(4):
            assert rows.head(7)["id"].to_pylist() == ids(rows.epoch(epoch))[:7]
        assert ids(rows) == ids(rows.epoch(epoch))
    assert sorted(batches.head(99)["id"].to_pylist()) == list(range(10))
    assert rows.head(0).schema.names == ["id"] and not len(rows.filter("id < 0").head())


def test_a_notebook_shows_the_first_rows_as_text(kinds):
    shown = kinds.filter("word != '<b>'")._repr_html_()
    assert "<table>" in shown and "2026-01-02" in shown and "4 rows" in shown
    assert "<b>" not in shown and "<i>" not in shown
