"""`resume(follow=True)`: the rest of an epoch is exactly the rows that it has not yet given."""

import json
import random
import shutil
from collections import Counter
from datetime import timedelta

import lance
import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from support.arrays import elements, flat, ids
from support.growing import Growing
from support.scale import scale_down
from support.stored import STORED
from support.tiers import sized


@pytest.fixture
def table(tmp_path):
    return Growing(tmp_path / "rows")


def taken(feed, steps):
    """Some steps' ids, and the state after them as it would be stored."""
    return flat(ids(feed.take(steps))), json.loads(json.dumps(feed.state(steps)))


def test_new_rows_are_mixed_in_and_later_epochs_are_whole(tmp_path, monkeypatch):
    scale_down(monkeypatch.setattr)
    path, rows = tmp_path / "long", np.arange(300_000)
    lance.write_dataset(pa.table({"id": rows[:200_000]}), path, enable_stable_row_ids=True)

    def feed():
        return lancefeed.Feed(path).shuffle(seed=1).batch(1024).epoch(3)

    given, state = taken(feed(), 70)
    lance.write_dataset(pa.table({"id": rows[200_000:]}), path, mode="append").delete("id % 10 = 0")
    resumed = feed().resume(state, follow=True)
    left = sorted({*rows[rows % 10 > 0].tolist()} - {*given})
    assert len(resumed) == -(-len(left) // 1024)
    rest = ids(resumed)
    assert sorted(flat(rest)) == left
    shares = [np.mean(np.array(batch) >= 200_000) for batch in rest[:-1]]
    assert max(abs(share - 90_000 / len(left)) for share in shares) < 0.06
    assert ids(resumed) == ids(feed().epoch(4))
    assert len(json.dumps(resumed.state(0))) < 1500


@pytest.mark.parametrize("is_stable", [True, False])
def test_appends_deletes_and_a_rollback_need_no_stable_ids(tmp_path, is_stable):
    table = Growing(tmp_path / "rows", is_stable=is_stable)
    given, state = taken(table.feed().shuffle().batch(4), 5)
    table.delete(3)
    table.append(20)
    more, state = taken(table.feed().shuffle().batch(4).resume(state, follow=True), 3)
    table.dataset.checkout_version(1).restore()
    rest = flat(ids(table.feed().shuffle().batch(4).resume(state, follow=True)))
    assert sorted(rest) == sorted({*range(60)} - {*given, *more})


def test_an_unchanged_table_resumes_as_ever(table):
    feed = table.feed().filter("score > 0").shuffle().batch(4)
    assert ids(feed.resume(feed.state(3), follow=True)) == ids(feed)[3:]


def test_held_out_rows_stay_out(table):
    def parts():
        return table.feed().random_split([0.7, 0.3])

    before = {*ids(parts()[1])}
    given, state = taken(parts()[0].shuffle().batch(4), 3)
    table.append(40)
    table.update(3)
    table.compact()
    train, held_out = parts()
    rest = flat(ids(train.shuffle().batch(4).resume(state, follow=True)))
    assert before < {*ids(held_out)} == {*table.rows} - {*given, *rest}
    with pytest.raises(ValueError, match="another random_split"):
        table.feed().random_split([0.8, 0.2])[0].shuffle().batch(4).resume(state, follow=True)


def test_many_ids_are_chosen_by_a_join(table):
    given, state = taken(table.feed().shuffle().batch(4), 3)
    with pytest.raises(ValueError, match="put them in a table, and join"):
        table.feed().filter(f"id IN ({'1,' * 200_001}1)")
    kept = pa.table({"id": range(1, 2 * sized(1000, long=10**6), 2)})
    lance.write_dataset(kept, f"{table.path}_kept")
    feed = (
        table.feed(columns="id").join(f"{table.uri}_kept", "id", missing="drop").shuffle().batch(4)
    )
    with pytest.raises(ValueError, match="pass follow=True"):
        feed.resume(state)
    assert sorted(flat(ids(feed.resume(state, follow=True)))) == sorted(
        {*range(1, 60, 2)} - {*given}
    )


def test_old_versions_are_needed_only_until_the_epoch_ends(table, root, start_worker):
    def feed(uri):
        return lancefeed.Feed(uri).shuffle().batch(8).repeat()

    state = taken(feed(table.path), 3)[1]
    table.append(20)
    resumed = feed(table.path).resume(state, follow=True)
    expected, inside, after = ids(resumed.take(20)), resumed.state(6), resumed.state(7)
    assert resumed.consumed(7) == {0: {"rows": 80, "epochs": 1.0}}
    table.dataset.cleanup_old_versions(timedelta(0))
    uri = f"{start_worker(root=table.path.parent).url}/rows"
    assert ids(feed(uri).resume(after, follow=True).take(13)) == expected[7:]
    with pytest.raises(FileNotFoundError, match="read version 1, which must be kept"):
        next(iter(feed(uri).resume(inside)))
    with pytest.raises(FileNotFoundError, match="read version 1, which must be kept"):
        feed(uri).resume(state, follow=True)


@pytest.mark.parametrize(
    ("is_stable", "change", "reason"),
    [
        (False, Growing.compact, "compaction or an update has moved rows"),
        (False, lambda table: table.update(3), "without stable row ids"),
        (True, lambda table: table.append(9, mode="overwrite"), "overwritten"),
    ],
)
def test_rows_that_cannot_be_told_apart_are_refused(tmp_path, is_stable, change, reason):
    table = Growing(tmp_path / "rows", is_stable=is_stable)
    state = table.feed().batch(4).state(3)
    change(table)
    with pytest.raises(ValueError, match=reason):
        table.feed().batch(4).resume(state, follow=True)


def test_another_table_at_the_same_place_is_refused(table):
    state = table.feed().batch(4).state(3)
    shutil.rmtree(table.path)
    Growing(table.path).append(3)
    with pytest.raises(FileNotFoundError, match="written anew"):
        table.feed().batch(4).resume(state, follow=True)


@pytest.mark.parametrize(
    "chain",
    [
        lambda feed: feed.skip(10),
        lambda feed: feed.shuffle().take(30).batch(4),
        lambda feed: feed.shard(2, 0).batch(4),
    ],
)
def test_parts_by_position_are_refused(table, chain):
    state = chain(table.feed()).state(2)
    table.delete(4)
    with pytest.raises(ValueError, match="by their position"):
        chain(table.feed()).resume(state, follow=True)


def test_a_state_of_an_earlier_release_follows_unless_it_has_a_random_split():
    def state(name):
        return json.loads((STORED / f"format3/{name}.json").read_text())["state"]

    grown = lancefeed.Feed(STORED / "format2/grown", columns="id")
    with pytest.raises(ValueError, match="went by position"):
        grown.random_split([0.7, 0.3])[0].shuffle(seed=1).batch(4).resume(
            state("by_position"), follow=True
        )
    long = lancefeed.Feed(STORED / "format4/long", columns="id")
    left = flat(ids(long.shuffle(seed=1).batch(8).resume(state("windows"))))
    odd = long.filter("id % 2 = 1").shuffle(seed=1).batch(8).resume(state("windows"), follow=True)
    assert sorted(flat(ids(odd))) == sorted(key for key in left if key % 2)


def test_a_row_keeps_its_draw_unless_its_weight_becomes_zero(tmp_path):
    table = Growing(tmp_path / "rows", 600)

    def feed(weights):
        return table.feed().resample(weights, by="group").shuffle().batch(4).epoch(1)

    before = feed({"a": 0.3, "b": 2.5})
    whole, (given, state) = Counter(flat(ids(before))), taken(before, 90)
    table.append(300)
    rest = Counter(flat(ids(feed({"a": 0.5, "b": 2.5, "c": 0}).resume(state, follow=True))))
    group = {key: row["group"] for key, row in table.rows.items()}
    left = whole - Counter(given)
    assert {k: n for k, n in rest.items() if k < 600} == {
        k: n for k, n in left.items() if group[k] != "c"
    }
    for name, weight in (("a", 0.5), ("b", 2.5), ("c", 0)):
        new = [rest[key] for key in range(600, 900) if group[key] == name]
        assert {*new} <= {int(weight), round(weight + 0.4)} and abs(np.mean(new) - weight) < 0.1


@pytest.mark.parametrize("seed", range(sized(10, long=36)))
def test_packs_give_each_item_once(tmp_path, seed):
    rng, table = random.Random(seed), Growing(tmp_path / "rows")
    options = rng.choice(
        [{}, {"whole": True, "overlong": "split"}, {"whole": True, "overlong": "truncate"}]
    )
    options |= rng.choice([{}, {"eos": 2}, {"bos": 1, "eos": 2}])
    shuffles = rng.choice(["", "before", "after"])

    def feed():
        rows = table.feed().shuffle() if shuffles == "before" else table.feed()
        packed = rows.pack("tokens", 8, **options)
        return (packed.shuffle() if shuffles == "after" else packed).batch(2).epoch(1)

    def items(feed):
        return Counter(
            t for batch in elements(feed) for row in batch["tokens"] for t in row if t > 2
        )

    state, given = None, Counter()
    for _ in range(4):
        resumed = feed().resume(state, follow=True).epoch(1)
        assert items(resumed) == items(feed()) - given
        steps = rng.randint(0, len(resumed) // 2)
        given += items(resumed.take(steps))
        state = json.loads(json.dumps(resumed.state(steps)))
        table.change(rng)


def test_a_followed_pack_keeps_its_marks(table):
    def feed():
        return table.feed().pack("tokens", 8, bos=1, eos=2).shuffle().batch(2).repeat()

    first, state = elements(feed().take(7)), feed().state(7)
    table.append(20)
    resumed = feed().resume(state, follow=True)
    steps = -(-resumed.state(0)["sequel"]["rows"] // 2)
    marks = Counter(flat(flat(each["tokens"] for each in first + elements(resumed.take(steps)))))
    assert marks[1] == marks[2] == 80
    assert {*resumed.origins(0)["_rowid"].to_pylist()} >= {
        token // 1000 for token in flat(elements(resumed.take(1))[0]["tokens"]) if token > 2
    }
    assert elements(resumed.skip(steps).take(5)) == elements(feed().epoch(1).take(5))


def test_each_source_of_a_mix_follows_for_itself(tmp_path):
    tables = {
        name: Growing(tmp_path / name, rows)
        for name, rows in zip("abc", (200, 30, 50), strict=True)
    }

    def feed(weights=(2, 1, 1), size=8):
        sources = {name: each.feed(columns="id").shuffle() for name, each in tables.items()}
        return lancefeed.mix(sources, weights, source_column="source").batch(size)

    def by_source(feed, steps):
        pairs = flat(zip(e["source"], e["id"], strict=True) for e in elements(feed.take(steps)))
        return [[key for source, key in pairs if source == at] for at in range(3)]

    first, state = by_source(feed(), 20), feed().state(20)
    tables["a"].delete(4)
    tables["b"].append(25)
    resumed = feed().resume(state, follow=True)
    second, state = by_source(resumed, 5), json.loads(json.dumps(resumed.state(5)))
    tables["a"].append(10)
    resumed = feed((1, 1, 1), 6).resume(state, allow_changes=True, follow=True)
    third = by_source(resumed, 150)
    assert [each["rows"] for each in resumed.consumed(0).values()] == [100, 50, 50]
    for at, (table, done) in enumerate(zip(tables.values(), (0, 30, 50), strict=True)):
        left = {*table.rows} - {*(first[at] + second[at])[done:]}
        assert sorted(third[at][: len(left)]) == sorted(left)
        assert sorted(third[at][len(left) :][: len(table.rows)]) == sorted(table.rows)
    unchanged = tables["c"].feed().shuffle().repeat()
    assert sorted(third[2][:20]) == sorted(ids(unchanged.skip(50).take(20)))


def test_an_update_that_was_restored_away_is_refused_without_stable_ids(tmp_path):
    table = Growing(tmp_path / "rows", is_stable=False)
    table.update(3)
    _, state = taken(table.feed().shuffle().batch(4), 8)
    table.dataset.checkout_version(1).restore()
    with pytest.raises(ValueError, match="moved rows"):
        table.feed().shuffle().batch(4).resume(state, follow=True)
