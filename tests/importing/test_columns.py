"""`write_columns` and `lancefeed add`."""

import os
import random
import signal
from contextlib import suppress

import lance
import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import lancefeed
from lancefeed._cli import main
from lancefeed_server.writing.columns import merging, staging
from support import functions  # noqa: F401 (it registers them)
from support.arrays import elements, flat
from support.growing import Growing
from support.processes import start_program, wait_until
from support.sources import lines, put
from support.tiers import sized


class Killed(BaseException):
    pass


@pytest.fixture
def table(tmp_path):
    return Growing(tmp_path / "rows")


@pytest.fixture
def eager(monkeypatch):
    """Every batch is saved, and followed by a commit of what is due."""
    monkeypatch.setattr(staging, "SAVE_SECONDS", 0)


def stored(table, name="y"):
    rows = table.dataset.to_table().to_pydict()
    return dict(zip(rows["id"], rows.get(name, [None] * len(rows["id"])), strict=True))


def doubled(batch):
    return batch["id"] * 2


def add(*arguments, fails=False):
    flags = [] if "--processes" in arguments else ["--processes", 1]
    result = CliRunner().invoke(main, ["add", *map(str, [*arguments, *flags])])
    assert result.exit_code == int(fails), result.output or result.exception
    assert isinstance(result.exception, SystemExit | None), result.exception
    return result.output


def test_only_what_is_missing_is_worked_out_and_nothing_else_changes(table):
    def function(batch):
        assert "y" not in batch
        seen.extend(batch["id"].tolist())
        return doubled(batch)

    table.dataset.create_scalar_index("id", "BTREE")
    running, seen = table.feed(columns=["id", "_rowid"]), []
    before = elements(running)
    assert table.feed(filter="id < 40").batch(7).write_columns("y", function) == 40
    table.append(5)
    feed = table.feed().with_columns({"z": "id"}).batch(7)
    assert [feed.write_columns("y", function) for _ in range(2)] == [25, 0]
    assert seen == list(range(65)) and stored(table) == {key: 2 * key for key in seen}
    assert elements(running) == before == elements(table.feed(columns=["id", "_rowid"]))[:60]
    assert "used: id_idx" in table.feed(filter="id = 3").explain()
    assert not list((table.path / "_columns").rglob("*.note"))


@pytest.mark.parametrize(
    "options",
    [
        {"pad_remainder": True},
        {"pad_remainder": "repeat", "group_by": "group"},
        {"bucket_by": "tokens", "boundaries": [4, 9]},
        {"bucket_by": "tokens", "boundaries": [4, 9], "budget": 40},
    ],
)
def test_each_value_stands_beside_its_row_on_any_hosts(table, options, monkeypatch):
    monkeypatch.setattr(staging, "_HELD_BYTES", 200)
    table.delete(7)
    table.update(4)
    rows = table.feed().with_context({"score": [-1, 0]}).join(table.feed(columns="id"), "id")
    feed = rows.select({"n": "id", "tokens": "tokens"}).shuffle().batch(6, **options)
    counts = [feed.split(3, at).write_columns("y", lambda b: b["n"] * 2) for at in (2, 0, 1)]
    assert stored(table) == {key: 2 * key for key in table.rows}
    assert sum(counts) == len(table.rows) and min(counts) > 10


def test_what_would_go_wrong_is_refused(table, worker, write, root):
    feed, rows = table.feed().batch(8), table.feed()
    feed.write_columns(["y", "z"], lambda b: {"y": b["id"], "z": b["id"]}, version=2)
    served = lancefeed.Feed(f"{worker.url}/{write(pa.table({'id': [1]}))}").batch(2)
    for dataset, name, options, message in [
        (rows.pack("tokens", 4).batch(2), "w", {}, "each of the table's rows once"),
        (lancefeed.mix([rows], [1]).batch(2), "w", {}, "rows once"),
        (rows.resample("0.5").batch(2), "w", {}, "rows once"),
        (rows.batch(8, True), "w", {}, "pad_remainder"),
        (table.feed(version=1).batch(2), "w", {}, "latest version"),
        (feed, "score", {}, "has not made, and so will not write over"),
        (feed, "a.b", {}, "cannot be named"),
        (feed, ["y", "z"], {}, "has version 2"),
        (feed, "y", {"version": 2}, "pass version=3"),
        (feed.transform("same"), ["y", "z"], {"version": 2}, "same.*pass version=3"),
        (served, "w", {}, "workers never write"),
        (served, "w", {"to": table.path}, "is not the table that"),
    ]:
        with pytest.raises(ValueError, match=message):
            dataset.write_columns(name, doubled, **options)
    assert table.dataset.schema.names[-2:] == ["y", "z"]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [(lambda ids: ids[1:], "7 values for 8 rows"), (np.float32, "it is float, and .* is int64")],
)
def test_a_wrong_result_names_its_batch_and_only_those_before_it_are_stored(table, wrong, message):
    def function(batch):
        return wrong(batch["id"]) if batch["id"][0] == 32 else batch["id"]

    with pytest.raises(ValueError, match=f"batch 4 cannot be stored: .*{message}"):
        table.feed().batch(8).write_columns("y", function)
    assert stored(table) == {key: key if key < 32 else None for key in range(60)}


@pytest.mark.parametrize("file_format", ["2.0", "2.2"])
def test_each_kind_of_array_is_stored_and_vectors_can_be_searched(tmp_path, file_format):
    def function(batch):
        ids = batch["id"]
        reused[: len(ids)] = ids[:, None]
        return {
            "vector": reused[: len(ids)],
            "one": ids[:, None] / 2,
            "grid": np.tile(ids[:, None, None], (1, 2, 2)),
            "lists": batch["tokens"],
            "words": list(map(str, ids)),
            "record": pa.StructArray.from_arrays([pa.array(ids)], ["n"]) if has_structs else ids,
        }

    has_structs = file_format != "2.0"
    table, reused = Growing(tmp_path / "rows", 0), np.zeros((8, 4), np.float32)
    table.append(60, "overwrite", data_storage_version=file_format)
    names = ["vector", "one", "grid", "lists", "words", "record"]
    for kept in ("id % 2 = 0", "id > 0", "true"):
        table.feed(filter=kept).batch(8).write_columns(names, function)
    assert elements(table.feed(columns=names))[3] == {
        "vector": [3] * 4,
        "one": 1.5,
        "grid": [[3, 3], [3, 3]],
        "lists": table.rows[3]["tokens"],
        "words": b"3",
        "record": {"n": 3} if has_structs else 3,
    }
    nearest = {"column": "vector", "q": [41.2] * 4, "k": 2}
    assert table.dataset.to_table(nearest=nearest)["id"].to_pylist() == [41, 42]


def test_no_blank_passes_for_a_value(table, tmp_path):
    def function(batch):
        return {"text": list(map(str, batch["id"])), "x": batch["id"] / 2, "ids": batch["tokens"]}

    table.feed().batch(8).write_columns(["text", "x", "ids"], function)
    table.append(1)
    rows, keys = table.feed(), table.feed(columns="id")
    assert len(elements(rows.take(60))) == len(elements(rows.filter("x IS NOT NULL"))) == 60
    for blank in [
        lambda: rows.select("text"),
        lambda: rows.select("ids"),
        lambda: rows.select({"twice": "x * 2"}),
        lambda: keys.join(rows.select(["id", "x"]), "id"),
        lambda: keys.with_context({"id": [0]}).join(rows.select(["id", "x"]), "id"),
        lambda: (
            rows.with_columns({"t": "-id"})
            .with_history("x", 1, by="group", order_by="t")
            .select("x_history")
        ),
        lambda: rows.select("x").with_context({"x": [0, 1]}),
        lambda: rows.select(["id", "x"]).transform("same").select("id"),
        lambda: rows.pack("ids", 4),
    ]:
        with pytest.raises(ValueError, match=r"no value yet: run .write_columns\('ids', 'text', "):
            list(blank())
    assert elements(rows.select("x").fill_null(-1))[-1] == {"x": -1}
    assert (
        rows.skip(60).head()["text"].to_pylist()
        == [None]
        == rows.to_arrow().read_all()["x"][60:].to_pylist()
    )


def test_readers_get_the_old_values_until_all_the_new_ones_are_there(table, eager, caplog):
    def tripled(batch):
        assert stored(table) == old and table.feed().schema.names[-1] == "y"
        return batch["id"] * 3.0

    table.feed().batch(16).write_columns("y", doubled)
    old = stored(table)
    table.feed(filter="id < 9").batch(16).write_columns("y", lambda b: b["id"] > 0, version=2)
    table.feed(filter="id < 30").batch(16).write_columns("y", tripled, version=3)
    assert stored(table) == old and "leaves out 30 rows" in caplog.text
    assert table.feed().batch(16).split(2, 1).write_columns("y", tripled, version=3) == 14
    assert table.feed().batch(16).split(2, 0).write_columns("y", tripled, version=3) == 16
    assert stored(table) == {key: 3.0 * key for key in range(60)}
    assert table.dataset.schema.names == [*table.rows[0], "y"]


@pytest.mark.parametrize("seed", range(sized(8, long=60)))
def test_random_kills_and_changes_never_leave_a_wrong_value(tmp_path, eager, monkeypatch, seed):
    """A row's value is made of its score, so one that is stale shows."""

    def mishap():
        if rng.random() < 0.04:
            raise Killed
        if rng.random() < 0.12:
            before, had_value = dict(table.rows), stored(table)
            rng.choice([lambda: table.change(rng), rewrite_in_place])()
            changed = {key for key, row in table.rows.items() if before.get(key, row) != row}
            had_value |= {k: v for k, v in stored(table, "_lancefeed_next_y").items() if v}
            excused.update(key for key in changed if had_value.get(key) is not None)
        check()

    def rewrite_in_place():
        keys = [key for key in table.rows if key % 9 == 2]
        table.rows |= {
            key: table.rows[key] | {"score": table.rows[key]["score"] + 1} for key in keys
        }
        scores = pa.table({"id": keys, "score": [table.rows[key]["score"] for key in keys]})
        table.dataset.merge_insert("id").when_matched_update_all().execute(scores)

    def check():
        values = {key: y for key, y in stored(table).items() if y is not None}
        assert len({y // 10**6 for y in values.values()}) <= 1
        for key in values.keys() - excused:
            assert values[key] % 10**6 == 100 * key + table.rows[key]["score"]

    def value(batch):
        return version * 10**6 + 100 * batch["id"] + batch["score"]

    def after_a_mishap(function):
        return lambda *arguments: (mishap(), function(*arguments))[1]

    rng, excused, version = random.Random(seed), set(), 1
    table = Growing(tmp_path / "rows", 50, is_stable=seed % 3 > 0)
    for _ in range(4):
        version, hosts = version + (rng.random() < 0.3), rng.choice([1, 2])
        feed = table.feed(columns=["id", "score"]).batch(10).split(hosts, rng.randrange(hosts))
        with monkeypatch.context() as patch, suppress(Killed):
            for name in ("_commit", "_remove", "_merged"):
                patch.setattr(merging, name, after_a_mishap(getattr(merging, name)))
            feed.write_columns("y", after_a_mishap(value), version=version)
        check()
    table.feed().batch(10).write_columns("y", value, version=version)
    check()
    assert {y // 10**6 for y in stored(table).values()} == {version}


def test_compaction_in_mid_run_loses_no_row(table, eager):
    def function(batch):
        if batch["id"][0] == 32 and not compacted:
            compacted.append(table.compact())
        return doubled(batch)

    compacted = []
    assert table.feed().batch(8).write_columns("y", function) == 60
    assert stored(table) == {key: 2 * key for key in range(60)}


@pytest.mark.waits
def test_hosts_that_are_killed_within_one_fragment_go_on_through_a_worker(write, worker, root):
    name = write(pa.table({"id": range(400)}), enable_stable_row_ids=True)
    notes, arguments = root / name / "_columns", [f"{worker.url}/{name}", root / name]
    hosts = [start_program("importing/write_columns", *arguments, at, 300) for at in range(2)]
    wait_until(lambda: len(list(notes.rglob("*.note"))) == 30)
    for host in hosts:
        os.kill(host.pid, signal.SIGKILL)
    hosts = [start_program("importing/write_columns", *arguments, at, 999) for at in range(2)]
    assert [host.wait(60) for host in hosts] == [0, 0]
    found = lance.dataset(root / name).to_table().to_pydict()
    assert found["y"] == [1000 * (300 if key < 300 else 999) + key for key in range(400)]


def test_add_fills_what_each_import_brings_and_can_redo_it(command, here):
    def night(*texts):
        put(f"raw/{texts[0]}.jsonl", lines([{"id": len(each), "text": each} for each in texts]))
        command("raw", "t", "--append")

    flags = "t", "--transforms", "support.functions", "--transform"
    night("a", "bb")
    assert "filled letters in 2 rows" in add(*flags, "letters")
    night("ccc", "dddd")
    with pytest.raises(ValueError, match="run 'lancefeed add --transform letters' again"):
        list(lancefeed.Feed("t"))
    assert "in 1 rows" in add(*flags, "letters", "--filter", "id = 4")
    assert "in 1 rows" in add(*flags, "letters") and "in 0 rows" in add(*flags, "letters")
    assert "pass --redo" in add(*flags, 'letters={"offset": 1}', fails=True)
    assert "in 4 rows" in add(*flags, 'letters={"offset": 1}', "--redo")
    assert [row["letters"] for row in elements(lancefeed.Feed("t"))][1:3] == [[99] * 2, [100] * 3]
    assert "no new column" in add(*flags, "same", fails=True)
    assert "no table at" in add("absent", *flags[1:], "letters", fails=True)


@pytest.mark.waits
def test_add_names_or_skips_a_row_that_fails_on_several_processes(here):
    lance.write_dataset(pa.table({"id": range(900), "b": 900 * [1]}), "t")
    flags = "t", "--transforms", "support.functions", "--transform"
    printed = add(*flags, "inverse", fails=True)
    assert "_rowid 600: " in printed and "ZeroDivisionError" in printed and "in inverse" in printed
    assert "in 299 rows" in add(*flags, "inverse", "--on-error", "skip", "--processes", 2)
    found = lance.dataset("t").to_table()["inverse"].to_pylist()
    assert found == [None if key == 600 else 1 / (key - 600) for key in range(900)]
    lance.dataset("t").add_columns({"a": "id"})
    assert "has not made" in add(*flags, 'b_from_a={"times": 2}', fails=True)


def test_added_tokens_are_packed_and_leave_appends_alone(command, here):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 2}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    for day, text in enumerate(["a b", "b b a"]):
        put(f"raw/{day}.jsonl", lines([{"text": text}]))
        command("raw", "t", "--append")
        assert "tokens, tokens_length in 1 rows" in add(
            "t", "--tokenize", "text", "--tokenizer", "tokenizer.json"
        )
    assert flat(row["tokens"] for row in lancefeed.Feed("t").pack("tokens", 5)) == [1, 2, 2, 2, 1]
