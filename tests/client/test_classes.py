"""Batches that keep to a group, a budget or an image's size."""

import io
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import lancefeed
from lancefeed_core.arrays import running_total
from support.arrays import elements, flat, ids

ROWS = 20_000
RNG = np.random.default_rng(0)
LENGTHS = np.clip(RNG.lognormal(4, 0.9, ROWS), 1, 1024).astype(np.int32)
TASKS = np.sort(RNG.choice(list("abcd"), ROWS, p=[0.7, 0.2, 0.0995, 0.0005]))
BOUNDARIES = sorted({round(2 ** (step / 4)) for step in range(12, 41)})
BUDGET = {"bucket_by": "tokens", "boundaries": BOUNDARIES, "budget": 16384}


@pytest.fixture(scope="module")
def feed(write, worker):
    tokens = pa.ListArray.from_arrays(running_total(LENGTHS), np.ones(LENGTHS.sum(), np.int16))
    table = pa.table({"id": range(ROWS), "task": TASKS, "tokens": tokens, "seconds": LENGTHS / 50})
    return lancefeed.Feed(f"{worker.url}/{write(table, max_rows_per_file=7000)}")


@pytest.mark.parametrize("shuffles", [False, True])
def test_each_batch_has_one_group_and_the_groups_take_turns(feed, shuffles):
    grouped = (feed.shuffle() if shuffles else feed).select("id").batch(64, group_by="task")
    batches, counts = ids(grouped), Counter(TASKS)
    assert len(grouped) == len(batches) == sum(-(-count // 64) for count in counts.values())
    assert sorted(flat(batches)) == list(range(ROWS))
    turns = ["".join({*TASKS[batch]}) for batch in batches]
    for task, count in counts.items():
        sizes = [len(batch) for batch, own in zip(batches, turns, strict=True) if own == task]
        assert sizes == [64] * (count // 64) + [count % 64] * (count % 64 > 0)
    assert all(12 <= turns[at : at + 20].count("a") <= 16 for at in range(len(turns) - 20))
    assert (ids(grouped) != batches) == shuffles


def test_each_group_has_its_own_remainder(feed):
    rows, counts = feed.select("id").shuffle(), Counter(TASKS).values()
    with pytest.raises(ValueError, match='only 5 rows are of the kind ."d".*pad_remainder'):
        rows.batch(64, True, group_by="task")
    dropped = ids(rows.filter("task != 'd'").batch(64, True, group_by="task"))
    assert [*map(len, dropped)] == [64] * sum(count // 64 for count in counts)
    for way in (True, "repeat"):
        padded = rows.batch(64, pad_remainder=way, group_by="task")
        parts = flat(elements(padded.split(4, index)) for index in range(4))
        assert {len(part["id"]) for part in parts} == {16}
        valid = flat(np.array(part["id"])[part["_valid"]] for part in parts)
        assert sorted(valid) == list(range(ROWS))


def test_a_size_that_never_comes_or_a_row_past_the_last_boundary_is_refused(write, root):
    rows = lancefeed.Feed(root / write(pa.table({"n": [2] * 40 + [9] * 3})))
    with pytest.raises(ValueError, match="only 3 rows .* batches of 4"):
        rows.batch(2, True, bucket_by="n", boundaries=[2, 10], budget=40)
    with pytest.raises(ValueError, match="longest row has 9, and the last of the boundaries is 8"):
        iter(rows.batch(2, bucket_by="n", boundaries=[2, 8], budget=40))


def test_every_nan_is_of_one_group(write, root):
    rows = lancefeed.Feed(root / write(pa.table({"id": range(4), "x": [np.nan, 1, -np.nan, 1]})))
    assert sorted(ids(rows.batch(4, group_by="x"))) == [[0, 2], [1, 3]]


def test_balanced_groups_have_the_same_steps_in_every_epoch(feed):
    balanced = feed.select("id").resample(by="task").shuffle().batch(50, group_by="task")
    epochs = [ids(balanced.epoch(epoch)) for epoch in range(2)]
    for batches in epochs:
        assert Counter("".join({*TASKS[batch]}) for batch in batches) == dict.fromkeys("abcd", 100)
    assert {*flat(epochs[0])} != {*flat(epochs[1])}


def test_a_budget_is_kept_and_nearly_filled(feed):
    batched = feed.select(["id", "tokens"]).shuffle().batch(4, **BUDGET)
    batches = list(batched)
    assert len(batched) == len(batches) and batched.consumed(len(batches))[0]["rows"] == ROWS
    assert sorted(flat(batch["id"] for batch in batches)) == list(range(ROWS))
    short = 0
    for batch in batches:
        rows, width = batch["tokens"].shape
        assert {BOUNDARIES[at] for at in np.searchsorted(BOUNDARIES, LENGTHS[batch["id"]])} == {
            width
        }
        assert batch["tokens"].sum(axis=1).tolist() == LENGTHS[batch["id"]].tolist()
        full = 16384 // width // 4 * 4
        assert rows <= full
        short += rows < full
    assert short <= len(BOUNDARIES)
    endless = lancefeed.mix([feed.select("tokens").shuffle()], [1]).batch(4, **BUDGET).take(100)
    assert np.mean([batch["tokens"].sum() for batch in endless]) > 0.85 * 16384


def test_a_budget_of_seconds_has_at_least_one_batch_size(feed):
    batched = feed.select("id").batch(8, True, bucket_by="seconds", boundaries=[2, 30], budget=100)
    assert {(len(b), LENGTHS[b].max() > 100) for b in ids(batched)} == {(48, False), (8, True)}


def test_a_budget_after_a_mix_keeps_the_weights_and_each_source_s_rows(feed):
    sources = [feed.filter(f"task = '{task}'").select(["id", "tokens"]).shuffle() for task in "bc"]
    mixed = lancefeed.mix(sources, [1, 3], source_column="source").batch(4, **BUDGET).take(400)
    batches = [(batch["id"].tolist(), batch["source"].tolist()) for batch in mixed]
    times, by_source = Counter(flat(b[0] for b in batches)), Counter(flat(b[1] for b in batches))
    assert abs(by_source[1] / by_source[0] - 3) < 0.1
    assert {at: each["rows"] for at, each in mixed.consumed(400).items()} == by_source
    for task in "bc":
        for bucket in range(len(BOUNDARIES)):
            own = np.flatnonzero((task == TASKS) & (np.searchsorted(BOUNDARIES, LENGTHS) == bucket))
            assert np.ptp([times[key] for key in own] or [0]) <= 1
    halves = [ids(mixed.resume(mixed.state(390)).split(2, index)) for index in range(2)]
    assert [a + b for a, b in zip(*halves, strict=True)] == [b[0] for b in batches[390:]]


@pytest.mark.parametrize("packs", [False, True])
def test_each_batch_of_a_mix_can_have_one_source(feed, packs):
    sources = [feed.filter(f"task = '{task}'").select("tokens") for task in "bcd"]
    sources = [each.pack("tokens", 16) if packs else each for each in sources]
    mixed = lancefeed.mix(sources, [2, 1, 1], source_column="from").batch(8, group_by="from")
    turns = Counter(tuple({*batch["from"].tolist()}) for batch in mixed.take(40))
    assert turns == {(0,): 20, (1,): 10, (2,): 10}
    changed = lancefeed.mix(sources, [1, 0, 3], source_column="from").batch(8, group_by="from")
    later = elements(changed.resume(mixed.state(40), allow_changes=True).take(8))
    assert Counter(batch["from"][0] for batch in later) == {0: 2, 2: 6}
    own = flat(batch["tokens"] for batch in later if batch["from"][0] == 0)
    assert own == [row["tokens"] for row in elements(sources[0].skip(160).take(16))]


def test_the_batch_size_may_change_in_mid_epoch(feed):
    rows = feed.select("id").shuffle()
    before = rows.batch(64, group_by="task")
    after = rows.batch(48, group_by="task").resume(before.state(100), allow_changes=True)
    assert sorted(flat(ids(before.take(100)) + ids(after))) == list(range(ROWS))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda feed: feed.batch(4, group_by="id"), "more than 4,096 values"),
        (lambda feed: feed.batch(4, group_by="tokens"), "a number, a time or a string"),
        (lambda feed: feed.batch(4, budget=99), "needs bucket_by and boundaries"),
        (lambda feed: feed.batch(4, pad_remainder=True, **BUDGET), 'pad_remainder="repeat"'),
        (lambda feed: feed.take(9).batch(4, group_by="task"), r"repeat\(\) after batch"),
        (lambda feed: feed.repeat().batch(4, group_by="task"), r"repeat\(\) after batch"),
        (lambda feed: lancefeed.mix([feed], [1], schedule={9: [2]}).batch(4, **BUDGET), "schedule"),
    ],
)
def test_mistakes(feed, call, message):
    with pytest.raises(ValueError, match=message):
        call(feed)


SHAPES = [(30, 60), (40, 40), (90, 30), (33, 31), (20, 50)] * 5
SIZES = [(16, 16), (12, 24), (24, 10)]


@pytest.fixture(scope="module")
def photos(write, worker):
    def jpeg(height, width):
        pixels = np.random.default_rng(height).integers(0, 255, (height, width, 3), np.uint8)
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG" if height % 20 else "JPEG")
        return file.getvalue()

    rows = [
        {"id": at, "image": jpeg(h, w), "height": h, "width": w, "box": [0, 0, w, h / 2]}
        for at, (h, w) in enumerate(SHAPES)
    ]
    return lancefeed.Feed(f"{worker.url}/{write(pa.Table.from_pylist(rows))}")


@pytest.mark.parametrize(
    "options", [{}, {"mode": "gray", "flip": True, "shrink": 20, "boxes": "box"}]
)
def test_each_image_takes_the_nearest_size_and_a_batch_has_one(photos, options):
    alone = {size: list(photos.decode_image("image", size, **options)) for size in SIZES}
    sized, seen = photos.decode_image("image", SIZES, **options), []
    assert next(iter(sized))["image"].shape[:2] == (12, 24)
    for batch in sized.select(["id", "image", "box"]).batch(4):
        size, seen = batch["image"].shape[1:3], [*seen, *batch["id"]]
        for key, image, box in zip(batch["id"], batch["image"], batch["box"], strict=True):
            assert size == SIZES[[1, 0, 2, 0, 1][key % 5]]
            assert (image == alone[size][key]["image"]).all() and (
                box == alone[size][key]["box"]
            ).all()
    assert sorted(seen) == list(range(25))


def test_a_list_of_sizes_needs_the_images_own(photos):
    with pytest.raises(ValueError, match="columns height and width"):
        photos.select("image").decode_image("image", SIZES)


def test_a_sum_of_lengths_is_a_length(feed):
    rows = feed.select({"id": "id", "n": "array_length(tokens) + array_length(tokens) + 1"})
    assert pa.types.is_decimal(rows.schema.field("n").type)
    plain = feed.select({"id": "id", "n": "CAST(array_length(tokens) AS INT) * 2 + 1"})
    for options in ({}, {"boundaries": [99, 2049], "budget": 9999}):
        found = (ids(each.batch(8, bucket_by="n", **options).take(9)) for each in (rows, plain))
        assert next(found) == next(found)
