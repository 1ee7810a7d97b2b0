"""`with_context`, against a plain model."""

import io
import json
import random

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from PIL import Image

import lancefeed
from support.arrays import elements, ids
from support.stored import STORED, context_chains
from support.tables import embeddings, numbered
from support.tiers import sized


@pytest.fixture(scope="module")
def episodes(write, root, worker):
    table = numbered(300).append_column(
        "episode", pa.array([[0, 1, None][n * n // 900 % 3] for n in range(300)])
    )
    table = table.append_column("time", pa.array([n * 7 % 40 for n in range(300)]))
    name = write(table, max_rows_per_file=41)
    lance.dataset(root / name).delete("id % 11 = 3")
    return lancefeed.Feed(f"{worker.url}/{name}"), lance.dataset(root / name).to_table().to_pylist()


@pytest.mark.parametrize("seed", range(sized(6, long=24)))
def test_random_contexts(episodes, seed):
    rng, (feed, rows) = random.Random(seed), episodes
    offsets = {name: rng.sample(range(-9, 10), rng.randint(1, 4)) for name in ("text", "tokens")}
    by, before, after = rng.choice([None, "episode"]), rng.randint(2, 400), rng.randint(2, 400)
    rows, expected = [row for row in rows if row["id"] % before], {}
    order_by = "time" if by or seed % 2 else None  # since each episode comes several times
    if order_by:
        rows.sort(key=lambda row: (str(by and row[by]), row["time"]))
    for at, row in enumerate(rows):
        low = high = at
        while low and (not by or rows[low - 1][by] == row[by]):
            low -= 1
        while high + 1 < len(rows) and (not by or rows[high + 1][by] == row[by]):
            high += 1
        own = {"id": row["id"]}
        for name, some in offsets.items():
            values = [rows[min(high, max(low, at + offset))][name] for offset in some]
            own[name] = [value.encode() if name == "text" else value for value in values]
            own[f"{name}_mask"] = [low <= at + offset <= high for offset in some]
        expected |= {row["id"]: own} if row["id"] % after else {}
    chain = feed.filter(f"id % {before} > 0").with_context(offsets, by=by, order_by=order_by)
    chain = (
        chain.filter(f"id % {after} > 0")
        .select(list(own))
        .shuffle(seed=seed, exact=seed % 2)
        .batch(14)
    )
    parts = [batch for host in (0, 1) for batch in elements(chain.split(2, host))]
    found = [
        dict(zip(part, values, strict=True))
        for part in parts
        for values in zip(*part.values(), strict=True)
    ]
    assert len(found) == len(expected) and {row["id"]: row for row in found} == expected


def test_origins_have_the_neighbours_and_mistakes_raise(episodes):
    feed = episodes[0]
    found = feed.with_context({"id": [-1, 0, 2]}).batch(2).origins(0).to_pydict()
    assert (found["row"], found["_rowid"]) == ([0, 0, 1, 1, 1], [0, 2, 0, 1, 4])
    for offsets, message in [
        ({"ids": [0]}, "did you mean"),
        ({"id": 3}, "takes"),
        ({"id": []}, "1 to"),
    ]:
        with pytest.raises(ValueError, match=message):
            feed.with_context(offsets)


def windows(feed, **options):
    found = feed.with_context({"x": [0, 1, 2]}, **options).select(["id", "x", "x_mask"])
    return {row["id"]: row["x"][: sum(row["x_mask"])] for row in elements(found)}


@pytest.mark.parametrize("is_stable", [True, False])
def test_neighbours_go_by_the_order_of_writing_or_that_is_refused(tmp_path, is_stable):
    table = pa.table({"id": range(12), "x": range(12), "user": list("aaaaaaaabbbb")})
    stored = lance.write_dataset(
        table, tmp_path, max_rows_per_file=3, enable_stable_row_ids=is_stable
    )
    expected = windows(lancefeed.Feed(tmp_path), by="user")
    assert expected[4] == [4, 5, 6] and expected[6] == [6, 7]
    stored.update({"x": "5"}, "id = 5")
    stored.optimize.compact_files(target_rows_per_fragment=3)
    assert windows(lancefeed.Feed(tmp_path), by="user", order_by="id") == expected
    if is_stable:
        assert windows(lancefeed.Feed(tmp_path), by="user") == expected
    else:
        with pytest.raises(ValueError, match="without stable row ids .* order_by="):
            windows(lancefeed.Feed(tmp_path))


@pytest.mark.parametrize("has_moved", [False, True])
def test_a_group_that_was_not_written_together_needs_order_by(tmp_path, has_moved):
    table = pa.table({"id": range(4), "x": range(4), "user": list("abab")})
    stored = lance.write_dataset(table, tmp_path, enable_stable_row_ids=True)
    if has_moved:
        stored.update({"x": "0"}, "id = 0")
    with pytest.raises(ValueError, match="not written together, as at _rowid 2 .* order_by="):
        windows(lancefeed.Feed(tmp_path), by="user")
    found = windows(lancefeed.Feed(tmp_path), by="user", order_by="id")
    assert found == {0: [0, 2], 1: [1, 3], 2: [2], 3: [3]}


def test_no_split_shares_values_through_a_context(episodes):
    feed = episodes[0].select({"id": "id", "x": "id", "episode": "episode"})
    context = feed.with_context({"x": [0, 1, 2]}, by="episode", order_by="time")
    with pytest.raises(ValueError, match="cut through .* Pass by='episode'"):
        list(context.select("x").random_split([0.5, 0.5])[0])
    parts = context.random_split([0.5, 0.5], by="episode", seed=1)
    assert not parts[0].value_counts("x").keys() & parts[1].value_counts("x").keys()
    for part in feed.random_split([0.7, 0.3]):
        found = windows(part, by="episode", order_by="time")
        assert {x for own in found.values() for x in own} == found.keys()


def test_sixteen_offsets_read_at_most_twice_as_much(write, start_worker):
    name, worker, read = write(embeddings(150_000, 64)), start_worker("--tables-mib", 0), [0]
    plain = lancefeed.Feed(f"{worker.url}/{name}").shuffle().batch(1024)
    for chain in (plain, plain.with_context({"x": range(16)})):
        assert sum(len(np.unique(batch["id"])) for batch in chain) == 150_000
        chain.explain()  # a plan brings the metrics up to date
        read.append(worker.metric("storage_bytes_total") - sum(read))
    assert read[1] <= read[2] <= 2 * read[1]


@pytest.fixture(scope="module")
def twelve(write):
    images = [io.BytesIO() for _ in range(12)]
    for grey, file in enumerate(images):
        Image.new("L", (4, 4), grey).save(file, "PNG")
    columns = {"id": range(12), "x": range(12), "y": range(11, -1, -1)}
    return write(pa.table(columns | {"image": [file.getvalue() for file in images]}))


def test_a_filter_before_a_context_and_one_after_it_are_told_apart(twelve, start_worker, tmp_path):
    worker = start_worker("--transforms", "support.functions", "--cache-dir", tmp_path)
    rows, offsets = lancefeed.Feed(f"{worker.url}/{twelve}"), {"x": [0, 1], "image": [0, 1]}
    before = rows.filter("id % 2 = 0").with_context(offsets).epoch(0)
    after = rows.with_context(offsets).filter("id % 2 = 0").epoch(0)
    for chain, expected in [(before, [[0, 2], [2, 4]]), (after, [[0, 1], [2, 3]])] * 2:
        assert [row["x"] for row in elements(chain.transform("same"))[:2]] == expected
        shrunk = chain.decode_image("image", 1, shrink=2).take(2)
        assert [row["image"][:, 0, 0, 0].tolist() for row in shrunk] == expected
    assert before.fingerprint != after.fingerprint
    for one, other in [(before, after), (after, before)]:
        with pytest.raises(ValueError, match="with_context.. stands elsewhere"):
            other.resume(one.state(1))


def test_a_filter_after_a_context_sees_the_names_that_selects_gave(twelve, root):
    renamed = lancefeed.Feed(root / twelve).with_context({"x": [0, 1]}).select({"id": "y"})
    assert ids(renamed.filter("id < 3")) == ids(renamed.filter(pc.field("id") < 3)) == [2, 1, 0]
    with pytest.raises(ValueError, match="'x_mask' is made on the worker"):
        lancefeed.Feed(root / twelve).with_context({"x": [0]}).filter("x_mask[1]")


@pytest.mark.parametrize("name", context_chains())
def test_a_format_3_state_goes_on_with_the_rows_that_it_had(name):
    saved, chain = json.loads((STORED / f"format3/{name}.json").read_text()), context_chains()[name]
    later = json.loads(json.dumps(chain.resume(saved["state"]).state(1)))
    assert elements(chain.resume(saved["state"])) == saved["rest"]
    assert later["format"] > 3 and elements(chain.resume(later)) == saved["rest"][1:]
