"""Packs that carry their documents' images, and mixes of those with text."""

import json
from collections import Counter

import lance
import numpy as np
import psutil
import pyarrow as pa
import pytest

import lancefeed
from support.arrays import elements, flat
from support.media import square

ROWS = [
    {"id": key, "tokens": [key + 1] * (1 + key * 7 % 9)}
    | {"images": None if key % 7 == 3 else [square(key + at) for at in range(key % 3)]}
    for key in range(90)
]


def documents_of(row):
    starts = np.flatnonzero((np.array(row["positions"]) == 0) & (np.array(row["segment_ids"]) > 0))
    return [row["tokens"][at] - 1 for at in starts]


def check_carried(rows):
    """Gives the documents."""
    for row in rows:
        assert row["id"] == documents_of(row)
        assert row["images"] == flat(ROWS[key % 90]["images"] or [] for key in row["id"])
    return flat(row["id"] for row in rows)


def packed(rows, length=16, **options):
    return rows.pack("tokens", length, whole=True, **{"carry": ["id", "images"]} | options)


@pytest.mark.parametrize("anew", [False, True])
def test_each_sequence_has_its_documents_values_and_the_order_is_as_without(feed, anew):
    rows = feed(pa.Table.from_pylist(ROWS))
    chain = (
        (lambda **o: packed(rows.shuffle(), **o))
        if anew
        else (lambda **o: packed(rows, **o).shuffle())
    )
    found = elements(chain().epoch(1))
    assert sorted(check_carried(found)) == list(range(90)) and len(found) == len(chain())
    assert [row["tokens"] for row in found] == [
        r["tokens"] for r in elements(chain(carry=[]).epoch(1))
    ]
    batches = chain().batch(4).epoch(1)
    halves = [elements(batches.resume(batches.state(2)).split(2, at)) for at in range(2)]
    assert flat(a["images"] + b["images"] for a, b in zip(*halves, strict=True)) == [
        row["images"] for row in found[8:]
    ]


def test_carried_images_can_be_decoded_and_other_values_stay_whole(feed):
    vectors = pa.array([[key, 0] for key in range(90)], pa.list_(pa.int8(), 2))
    table = pa.Table.from_pylist(ROWS).append_column("vector", vectors)
    rows = packed(feed(table), carry=["images", "vector"]).decode_image("images", 1)
    for row in elements(rows):
        keys = documents_of(row)
        assert row["vector"] == [[key, 0] for key in keys]
        greys = [key + at for key in keys if key % 7 != 3 for at in range(key % 3)]
        assert row["images"] == [[[[grey] * 3]] for grey in greys]


def test_a_masked_or_dropped_document_takes_its_images_with_it(feed):
    rows = feed(
        pa.Table.from_pylist([row | {"tokens": [None]} if row["id"] == 5 else row for row in ROWS])
    )
    with pytest.warns(UserWarning, match="loses"):
        found = elements(packed(rows, 8, on_error="mask", overlong="drop"))
    assert sorted(check_carried(found)) == [
        r["id"] for r in ROWS if r["id"] != 5 and len(r["tokens"]) < 9
    ]


def test_a_pack_that_carries_follows_its_table(tmp_path):
    lance.write_dataset(pa.Table.from_pylist(ROWS), tmp_path, enable_stable_row_ids=True)
    first = packed(lancefeed.Feed(tmp_path).shuffle())
    given, state = elements(first.epoch(0).take(9)), json.loads(json.dumps(first.epoch(0).state(9)))
    more = [row | {"id": row["id"] + 90, "tokens": [row["id"] + 91]} for row in ROWS[:20]]
    lance.write_dataset(pa.Table.from_pylist(more), tmp_path, mode="append")
    rest = elements(packed(lancefeed.Feed(tmp_path).shuffle()).resume(state, follow=True))
    assert sorted(check_carried(given + rest)) == list(range(110))


def test_a_host_reads_only_its_own_images_within_the_memory(write, start_worker):
    """The few large ones are where a sample of the rows does not look."""
    rng = np.random.default_rng(0)
    images = [[rng.bytes(3 << 20 if 41 < key < 60 else 60_000)] for key in range(160)]
    name = write(pa.table({"tokens": [[1] * 4] * 160, "images": images}))
    worker = start_worker("--memory-mib", 128, "--tables-mib", 0)
    batches = packed(lancefeed.Feed(f"{worker.url}/{name}"), 8, carry="images").shuffle().batch(8)
    found = Counter(
        flat(
            flat(
                flat(b["images"] for b in elements(batches.epoch(0).split(4, at)))
                for at in range(4)
            )
        )
    )
    assert found == Counter(flat(images))

    def read_bytes(feed):
        before = psutil.Process(worker.process.pid).io_counters().read_chars
        elements(feed.epoch(0))
        return psutil.Process(worker.process.pid).io_counters().read_chars - before

    even = packed(lancefeed.Feed(f"{worker.url}/{name}").filter("_rowid > 60"), 8, carry="images")
    batches = even.shuffle().batch(8)
    elements(batches.take(1))  # The worker samples some rows, for their size.
    part, tokens, whole = map(read_bytes, (batches.split(8, 0), batches.select("tokens"), batches))
    assert whole > 99 * 60_000 and part < whole / 2 and tokens < whole / 4


def test_text_alone_mixes_with_images(feed):
    rows = feed(pa.Table.from_pylist(ROWS))
    text = feed(pa.table({"tokens": [[200] * 3] * 30}))
    packs = lancefeed.mix([packed(text, carry=[]), packed(rows, carry="images")], [1, 1])
    plain = lancefeed.mix([text, rows.filter("id % 7 != 3").select(["images", "tokens"])], [1, 1])
    budget = plain.batch(2, bucket_by="tokens", boundaries=[4, 9], budget=18)
    for mixed in (packs.batch(4), packs.decode_image("images", 2).batch(4), budget):
        found = flat(zip(b["tokens"], b["images"], strict=True) for b in elements(mixed.take(9)))
        assert {(tokens[0] == 200, bool(images)) for tokens, images in found} - {
            (False, False)
        } == {(True, False), (False, True)}
    with pytest.raises(ValueError, match="make them the same"):
        lancefeed.mix([text, text.with_columns({"labels": "tokens"})], [1, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"whole": False}, "whole=True"),
        ({"overlong": "split"}, "in one piece"),
        ({"carry": "tokens"}, "cannot be carried"),
        ({"carry": "imgs"}, "no column 'imgs'"),
    ],
)
def test_what_cannot_be_carried_is_refused(feed, options, message):
    with pytest.raises(ValueError, match=message):
        feed(pa.Table.from_pylist(ROWS)).pack(
            "tokens", 16, **{"whole": True, "carry": "id"} | options
        )
