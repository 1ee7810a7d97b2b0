"""One bad row: it is named, or masked and counted, and the rest of its step is unharmed."""

import logging

import pyarrow as pa
import pytest

import lancefeed
from support import functions  # noqa: F401 (it registers them)
from support.arrays import elements, flat

SECOND = 1 << 32  # the id of the first row in the second file


@pytest.fixture(scope="module")
def name(write):
    tokens = [[10 * key + 3, 10 * key + 4] for key in range(12)]
    tokens[8][1] = None
    lengths = [2, 2, 2, 3, 2, 0, 2, 2, 2, 2, 1, -2]
    return write(pa.table({"id": range(12), "tokens": tokens, "n": lengths}), max_rows_per_file=6)


@pytest.fixture(params=["served", "embedded"])
def feed(request, name, root, worker):
    return lancefeed.Feed(f"{worker.url if request.param == 'served' else root}/{name}")


@pytest.mark.parametrize(
    ("chain", "row"),
    [
        (lambda feed: feed, SECOND + 2),
        (lambda feed: feed.shuffle().pack("tokens", 9), SECOND + 2),
        (lambda feed: feed.filter("id > 2 AND id < 5").pack("tokens", 9, lengths="n"), 3),
        (lambda feed: feed.select("id").transform("faulty", fault="raise", at=7), SECOND + 1),
    ],
)
def test_the_message_names_the_source_and_the_row(feed, name, chain, row):
    with pytest.raises(ValueError, match=rf"_rowid {row} of dataset '\S*{name}' version 1"):
        list(chain(feed).batch(4))
    with pytest.raises(ValueError, match=rf"source 'web': .*_rowid {row} of dataset"):
        list(lancefeed.mix({"web": chain(feed)}, [1]).batch(4).take(9))


def test_a_row_that_is_too_long_to_pad_is_named(feed):
    with pytest.raises(ValueError, match="longer than 1.*_rowid 4 of"):
        list(feed.filter("id IN (4, 5)").batch(2).pad({"tokens": 1}))


def test_a_masked_function_blanks_only_its_bad_rows(feed, caplog):
    masked = feed.select("id").transform("picky", bad=[2, 7]).shuffle().batch(12)
    with caplog.at_level(logging.WARNING, "lancefeed"):
        for (batch,) in (elements(masked), elements(masked)):
            is_good = [key not in (2, 7) for key in batch["id"]]
            pairs = list(zip(batch["id"], is_good, strict=True))
            assert batch["picky_valid"] == is_good
            assert batch["pair"] == [[key * good] * 2 for key, good in pairs]
            assert batch["record"]["codes"] == [[key + 1] * good for key, good in pairs]
            assert batch["record"]["word"] == [b"%d" % key * good for key, good in pairs]
    assert masked.stats()["masked_rows"] == feed.stats()["masked_rows"] == 2
    assert sorted(line.split()[2] for line in caplog.messages if "no such word" in line) == [
        "2",
        str(SECOND + 1),
    ]


def test_a_row_that_crashes_its_process_is_masked(worker, name):
    masked = lancefeed.Feed(f"{worker.url}/{name}", columns="id", filter="id < 5")
    (batch,) = elements(masked.transform("picky", bad=[3], fault="segfault").batch(5))
    assert batch["picky_valid"] == [True, True, True, False, True]


def test_a_failure_of_storage_is_never_masked(write, root):
    feed = lancefeed.Feed(root / write(pa.table({"id": range(1000)})), timeout=0.2)
    with pytest.raises(ConnectionError, match="I/O error"):
        list(feed.transform("picky", bad=[1], fault="disk").batch(4))


def test_a_masked_row_is_not_cached(start_worker, name, tmp_path):
    worker = start_worker("--transforms", "support.functions", "--cache-dir", tmp_path)
    for _ in range(2):
        feed = lancefeed.Feed(f"{worker.url}/{name}", columns="id").transform("picky_kept", bad=1)
        assert elements(feed.batch(3))[0]["twice"] == [0, 0, 4]
        assert feed.stats()["masked_rows"] == 1


@pytest.mark.parametrize("whole", [False, True])
def test_a_masked_document_becomes_padding(feed, whole):
    packed = feed.pack("tokens", 7, eos=2, lengths="n", padding=1, whole=whole, on_error="mask")
    rows = elements(packed)
    good = [key for key in range(12) if key not in (3, 5, 8, 10, 11)]
    tokens, segments = (flat(row[name] for row in rows) for name in ("tokens", "segment_ids"))
    real = [token for token, segment in zip(tokens, segments, strict=True) if segment]
    assert sorted(real) == sorted(flat([10 * key + 3, 10 * key + 4, 2] for key in good))
    assert tokens.count(1) == segments.count(0) and packed.stats()["masked_rows"] == 5
    for row in rows:
        assert sorted({*row["segment_ids"]} - {0}) == list(range(1, max(row["segment_ids"]) + 1))
