"""`with_context`, against a plain model."""

import random

import lance
import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from support.arrays import elements
from support.tables import embeddings, numbered


@pytest.fixture(scope="module")
def episodes(write, root, worker):
    table = numbered(300).append_column(
        "episode", pa.array([[0, 1, None][n * n // 900 % 3] for n in range(300)])
    )
    name = write(table, max_rows_per_file=41)
    lance.dataset(root / name).delete("id % 11 = 3")
    return lancefeed.Feed(f"{worker.url}/{name}"), lance.dataset(root / name).to_table().to_pylist()


@pytest.mark.parametrize("seed", range(12))
def test_random_contexts(episodes, seed):
    rng, (feed, rows) = random.Random(seed), episodes
    offsets = {name: rng.sample(range(-9, 10), rng.randint(1, 4)) for name in ("text", "tokens")}
    by, before, after = rng.choice([None, "episode"]), rng.randint(2, 400), rng.randint(2, 400)
    rows, expected = [row for row in rows if row["id"] % before], {}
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
    chain = (
        feed.filter(f"id % {before} > 0").with_context(offsets, by=by).filter(f"id % {after} > 0")
    )
    chain = chain.select(list(own)).shuffle(seed=seed, exact=seed % 2).batch(14)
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


def test_sixteen_offsets_read_at_most_twice_as_much(write, start_worker):
    name, worker, read = write(embeddings(150_000, 64)), start_worker(), [0]
    plain = lancefeed.Feed(f"{worker.url}/{name}").shuffle().batch(1024)
    for chain in (plain, plain.with_context({"x": range(16)})):
        assert sum(len(np.unique(batch["id"])) for batch in chain) == 150_000
        chain.explain()  # a plan brings the metrics up to date
        read.append(worker.metric("storage_bytes_total") - sum(read))
    assert read[1] <= read[2] <= 2 * read[1]
