"""No held-out row is trained on, however the table and the epoch move."""

import json
import logging

import lance
import pyarrow as pa
import pytest
from click.testing import CliRunner

import lancefeed
from lancefeed._cli import main
from support.arrays import elements, flat, ids
from support.stored import STORED, format_3_meanings


def rows(start, stop):
    return pa.table({"id": range(start, stop), "x": range(start, stop)})


def sides(path, **options):
    parts = lancefeed.Feed(path, **options).random_split([0.9, 0.1])
    return [set(flat(ids(part.batch(1000)))) for part in parts]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows"


@pytest.mark.parametrize("is_stable", [True, False])
def test_sides_last_through_appends_deletes_and_filters(path, is_stable):
    table = lance.write_dataset(rows(0, 5000), path, enable_stable_row_ids=is_stable)
    train, held_out = sides(path)
    assert len(train | held_out) == 5000 and 430 < len(held_out) == 5000 - len(train) < 570
    table = lance.write_dataset(rows(5000, 6000), path, mode="append")
    table.delete("id % 7 = 0")
    table.merge_insert("id").when_not_matched_insert_all().execute(rows(6000, 6100))
    if is_stable:
        table = lance.dataset(path)
        table.update({"x": "0"}, where="id % 5 = 0")
        table.optimize.compact_files()
    later = sides(path, filter="id % 2 = 0 AND id < 5000")
    assert later == [{i for i in side if i % 7 and i % 2 == 0} for side in (train, held_out)]


@pytest.mark.parametrize("change", ["compact", "update", "compact and clean up"])
def test_rows_that_have_new_ids_are_refused_unless_they_are_pinned(path, change):
    table = lance.write_dataset(rows(0, 600), path, max_rows_per_file=100)
    table.tags.create("first", 1)
    before = sides(path)
    state = lancefeed.Feed(path).random_split([0.9, 0.1])[0].state(0)
    table.update({"x": "0"}, "id < 9") if change == "update" else table.optimize.compact_files()
    table = lance.write_dataset(rows(600, 700), path, mode="append")
    if "clean up" in change:
        table.cleanup_old_versions(retain_versions=1, error_if_tagged_old_versions=False)
    with pytest.raises(ValueError, match=f"by=.*version={table.version}"):
        sides(path)
    assert sum(map(len, sides(path, version=table.version))) == 700
    assert len(ids(lancefeed.Feed(path).random_split([1], by="id")[0])) == 700
    train, held_out = lancefeed.Feed(path).random_split([0.9, 0.1])
    assert [set(ids(train.resume(state))), set(ids(held_out))] == before


@pytest.mark.parametrize("is_stable", [True, False])
@pytest.mark.parametrize("appends", [0, 40])
def test_an_overwrite_is_refused_however_long_ago_it_was(path, is_stable, appends):
    lance.write_dataset(rows(0, 0), path, enable_stable_row_ids=is_stable)
    for is_first in (True, False):
        lance.write_dataset(rows(0, 50), path, mode="overwrite", max_rows_per_file=10)
        for start in range(50, 50 + appends):
            lance.write_dataset(rows(start, start + 1), path, mode="append")
        lance.dataset(path).delete("id < 10")
        if is_first:  # It had no rows to lose.
            assert sum(map(len, sides(path))) == 40 + appends
    with pytest.raises(ValueError, match="an overwrite .* Pass by="):
        sides(path)


def test_a_resumed_part_stays_apart_from_the_other_and_says_that_it_is_behind(path, caplog):
    lance.write_dataset(rows(0, 1000), path)
    state = lancefeed.Feed(path).random_split([0.9, 0.1])[0].state(0)
    lance.write_dataset(rows(1000, 2000), path, mode="append")
    train, held_out = lancefeed.Feed(path).random_split([0.9, 0.1])
    with caplog.at_level(logging.WARNING, "lancefeed"):
        assert not set(ids(train.resume(state))) & set(ids(held_out))
    assert "version 1, and version 2 is newer" in caplog.text


def test_an_imported_table_keeps_its_sides_through_compaction(path, tmp_path):
    (file := tmp_path / "a.jsonl").write_text("".join(f'{{"id": {i}}}\n' for i in range(300)))
    assert (
        CliRunner().invoke(main, ["import", str(file), str(path), "--processes=1"]).exit_code == 0
    )
    before, table = sides(path), lance.dataset(path)
    table.delete("id < 100")
    table.optimize.compact_files()
    assert sides(path) == [{i for i in side if i >= 100} for side in before]


def test_a_part_can_be_split_again_by_its_ids_or_by_a_column_that_equals_them(feed):
    train = feed(rows(0, 10_000)).random_split([0.9, 0.1])[0]
    for by in (None, "id"):
        assert 800 < train.random_split([0.9, 0.1], by=by)[1].num_rows < 1000


def test_take_and_skip_after_a_shuffle_part_the_rows_for_good(feed):
    shuffled = feed(rows(0, 1000)).shuffle(seed=1)
    held_out, train, first = shuffled.take(100), shuffled.skip(100), ids(shuffled.epoch(0))
    assert ids(held_out) + ids(train) == first
    for part, own in [
        (held_out, first[:100]),
        (train, first[100:]),
        (train.take(50), first[100:150]),
    ]:
        orders = [flat(ids(part.batch(7).epoch(epoch))) for epoch in range(3)]
        assert all(sorted(order) == sorted(own) for order in orders)
        assert len(set(map(tuple, orders))) == 3 and ids(part.repeat(3).epoch(0)) == flat(orders)
    assert ids(shuffled.epoch(2).skip(900)) == ids(shuffled.epoch(2))[900:]


def test_a_take_and_a_skip_of_shuffled_batches_keep_to_one_epoch(feed):
    batches = feed(rows(0, 100)).shuffle().batch(10)
    held_out, train = batches.take(2), batches.skip(2)
    assert sorted(flat(ids(held_out) + ids(train))) == list(range(100))
    for later in (train, train.repeat(2).epoch(0)):
        with pytest.raises(ValueError, match="would share rows.*random_split"):
            ids(later)


@pytest.mark.parametrize("kind", ["drawn", "mixed"])
def test_a_take_and_a_skip_of_rows_that_come_again_are_refused(feed, kind):
    table = feed(rows(0, 300))
    whole = table.resample("2.0").shuffle()
    whole = lancefeed.mix([table.shuffle()], [1]) if kind == "mixed" else whole
    assert len(ids(whole.take(200))) == 200
    with pytest.raises(ValueError, match="would share rows.*random_split"):
        iter(whole.skip(200))
    assert ids(whole.epoch(0).skip(200).take(5)) == ids(whole.epoch(0).take(205))[200:]


def test_only_a_skip_that_is_read_counts_however_it_is_written(feed):
    shuffled = feed(rows(0, 100)).shuffle()
    first, unused = shuffled.batch(4).take(2), shuffled.batch(4).skip(2)
    assert ids(first) != ids(first)
    for other in (unused, shuffled.batch(4).skip(2)):
        with pytest.raises(ValueError, match="would share rows"):
            iter(other)


def test_a_context_stops_at_rows_that_are_held_out(feed):
    table = feed(rows(0, 400)).filter("id % 10 != 5")
    train, everything = table.random_split([0.8, 0.2])[0], ids(table)
    own = set(ids(train))
    windows = elements(train.with_context({"x": [-1, 0, 1, 2]}))
    for window in windows:
        at = everything.index(window["id"])
        for offset, x, is_real in zip([-1, 0, 1, 2], window["x"], window["x_mask"], strict=True):
            between = everything[max(0, min(at, at + offset)) : max(at, at + offset) + 1]
            assert is_real == (len(between) == abs(offset) + 1 and own >= {*between})
            assert x in own and (not is_real or x == everything[at + offset])
    assert 0.3 < sum(all(window["x_mask"]) for window in windows) / len(windows) < 0.7


@pytest.mark.parametrize("name", format_3_meanings())
def test_a_stored_run_goes_on_with_what_its_calls_meant(name):
    saved = json.loads((STORED / f"format3/{name}.json").read_text())
    resumed = format_3_meanings()[name].resume(saved["state"])
    again = format_3_meanings()[name].resume(json.loads(json.dumps(resumed.state(1))))
    assert elements(resumed) == saved["rest"] and elements(again) == saved["rest"][1:]
    assert elements(resumed) == elements(again) == saved["next"]


def test_the_other_parts_follow_one_that_an_older_state_resumes():
    saved = json.loads((STORED / "format3/by_position.json").read_text())
    train, held_out = lancefeed.Feed(STORED / "format2/grown", columns="id").random_split(
        [0.7, 0.3]
    )
    held_out = held_out.batch(1000)
    trained = flat(ids(train.shuffle(seed=1).batch(4).resume(saved["state"]).epoch(5)))
    whole = ids(lancefeed.Feed(STORED / "format2/grown", version=1, columns="id"))
    assert sorted(trained + flat(ids(held_out))) == sorted(whole)
