"""`resample`: each row comes as often as its weight says, to within one."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from support import functions  # noqa: F401 (it registers them)
from support.arrays import elements, flat, ids

ROWS = 6000
LABELS = np.repeat([0, 1, 2], [5400, 540, 60])
WEIGHTS = np.random.default_rng(0).choice([0, 0.05, 0.5, 1, 1.25, 3, 7.9], ROWS)


@pytest.fixture(scope="module")
def feed(write, root):
    columns = {"id": range(ROWS), "label": LABELS, "w": WEIGHTS, "is_odd": [False, True] * 3000}
    columns["word"] = ["x", "y", None] * 2000
    return lancefeed.Feed(root / write(pa.table(columns), max_rows_per_file=1000))


def times(feed, epoch=0):
    return np.bincount(flat(ids(feed.select("id").batch(4096).epoch(epoch))), minlength=ROWS)


def test_each_row_is_within_one_of_its_weight_and_meets_it_on_average(feed):
    drawn = feed.resample("w")
    epochs = np.array([times(drawn, epoch) for epoch in range(100)])
    assert {*epochs.sum(axis=1)} == {len(drawn)} and abs(len(drawn) - WEIGHTS.sum()) <= 1
    assert (np.floor(WEIGHTS) <= epochs).all() and (epochs <= np.ceil(WEIGHTS)).all()
    errors, fractions = epochs.mean(axis=0) - WEIGHTS, WEIGHTS % 1
    assert errors.var() < 1.2 * (fractions * (1 - fractions)).mean() / 100
    assert (times(feed.resample("w", seed=1)) != epochs[0]).any()


def test_a_regular_table_does_not_give_a_regular_draw(feed):
    shares = [times(feed.resample("0.5"), epoch)[::2].mean() for epoch in range(20)]
    assert 0.45 < min(shares) <= max(shares) < 0.55


def test_by_alone_gives_each_value_an_equal_share(feed):
    shares = np.array([np.bincount(LABELS, times(feed.resample(by="label"), e)) for e in range(9)])
    assert abs(shares - 2000).max() < 10 and {*shares.sum(axis=1)} == {ROWS}
    for rows in range(5401, 5420):
        assert len(feed.filter(f"id < {rows} AND id > 5390").resample(by="label")) == rows - 5391


@pytest.mark.parametrize(
    ("weights", "by", "rows"),
    [
        ({np.int8(0): 0.1}, "label", 1140),
        ({1: 0}, "is_odd", 3000),
        ({None: 2, "x": 0}, "word", 6000),
        ("CASE WHEN label = 0 THEN 0.1 ELSE label * 1.5 END", None, 1530),
    ],
)
def test_weights_by_value(feed, weights, by, rows):
    assert len(feed.resample(weights, by=by)) == rows


def test_it_sees_columns_that_are_made_left_out_or_renamed(feed):
    made = feed.with_columns({"n": "label * 2"}).select("id").resample("n")
    assert (
        len(made)
        == 1320
        == len(feed.with_context({"id": [0]}).select({"i": "id", "l": "label"}).resample("l * 2"))
    )


def test_copies_lie_far_apart_and_have_seeds_of_their_own(feed):
    rows = elements(
        feed.select("id").resample("CASE WHEN id < 10 THEN 20 ELSE 1 END").transform("seeded")
    )
    assert len({row["seed"] for row in rows}) == len(rows) == 6190
    assert [row["id"] for row in rows[ROWS:]] == list(range(10)) * 19


def test_rows_that_are_not_drawn_are_not_worked_on(feed, tmp_path):
    drawn = (
        feed.select("id")
        .transform("waits", seconds=0, log=str(log := tmp_path / "log"))
        .resample("0.1")
    )
    log.write_text("")
    assert Counter(flat(ids(drawn.shuffle().batch(64)))) == Counter(
        map(int, log.read_text().split())
    )


@pytest.mark.parametrize("bad", ["-1", "NULL", "cast('inf' as double)", "cast('NaN' as double)"])
def test_a_weight_that_is_none_is_refused_with_its_row(feed, bad):
    with pytest.raises(ValueError, match=rf"for _rowid {(4 << 32) + 321} of dataset .*from 0 to"):
        feed.resample(f"CASE id WHEN 4321 THEN {bad} ELSE 1.0 END")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda feed: feed.resample(), "takes SQL"),
        (lambda feed: feed.resample({0: 1}), "by=COLUMN"),
        (lambda feed: feed.resample("word"), "write by="),
        (lambda feed: feed.resample({"0": 1}, by="label"), 'int64, and cannot hold "0"'),
        (lambda feed: feed.resample({0: -1}, by="label"), "0's is -1"),
        (lambda feed: feed.resample(by="lable"), "did you mean 'label'"),
        (lambda feed: feed.shuffle().resample("w"), "before shuffle"),
        (lambda feed: feed.resample("w").filter("id > 1"), r"put filter\(\) before it"),
        (lambda feed: feed.resample("w").random_split([0.5, 0.5]), r"random_split\(\) before it"),
        (lambda feed: feed.transform("seeded").resample("seed"), "no column 'seed'"),
    ],
)
def test_mistakes(feed, call, message):
    with pytest.raises(ValueError, match=message):
        call(feed)


def test_a_value_that_no_row_has_is_pointed_out(feed):
    with pytest.warns(UserWarning, match='no row has "z"'):
        assert len(feed.resample({"z": 0}, by="word")) == ROWS


def test_the_draws_follow_the_shuffles_seed(feed):
    drawn = feed.select("id").filter("id < 200").resample("0.3")
    draws = [sorted(ids(drawn.shuffle(seed=seed))) for seed in (0, 1, 2, 2)]
    assert sorted(ids(drawn)) == draws[0] != draws[1] != draws[2] == draws[3]


def test_weights_that_integers_round_away_are_refused(feed):
    rows = feed.with_columns({"n": "id % 3 + 1"})
    for weights, message in [("1 / n", "is 0 for .* not 0.5"), ("3 / n * 2.0", "1.0 / n")]:
        with pytest.raises(ValueError, match=message):
            rows.resample(weights)
    with pytest.raises(ValueError, match="an epoch would be empty"):
        rows.resample("0.0 * n")
    assert len(rows.resample("floor(1.0 / n)")) == len(rows.filter("n = 1"))
