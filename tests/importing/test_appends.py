"""`--append` under cron: repeated, killed, or beside another writer."""

import os
import shutil

import lance
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lancefeed
from lancefeed_server.writing.importing import commit
from support.arrays import ids as ids_of
from support.processes import REPOSITORY
from support.sources import put

FAILING = "--transforms", "support.functions", "--transform", 'faulty={"fault": "raise", "at": 333}'


def column(name, dest="t"):
    return lance.dataset(dest).to_table()[name].to_pylist()


def test_each_file_comes_in_once(command, here):
    put("in/a.csv", "id,zip\n1,01\n")
    for _ in range(2):
        command("in", "t", "--append")
    put("in/b.csv", "zip,id,more\n22,2,x\n")
    os.utime("in/a.csv", ns=(0, 0))
    assert "added 1 rows" in command("in", "t", "--append")
    lance.dataset("t").optimize.compact_files()
    shutil.move("in", "moved")
    assert "held 2 of the files" in command("moved", "t", "--append")
    assert lance.dataset("t").to_table().to_pydict() == {
        "id": [1, 2],
        "zip": ["01", "22"],
        "more": [None, "x"],
    }


def test_a_changed_file_is_refused_until_it_may_replace_its_rows(command):
    for name, ids in {"a": [1, 2], "b": [7]}.items():
        pq.write_table(pa.table({"id": ids, "gone": ids}), put(f"in/{name}.parquet", ""))
        command("in", "t", "--append")
    lance.dataset("t").drop_columns(["gone"])
    lance.dataset("t").create_scalar_index("id", "BTREE")
    pq.write_table(pa.table({"id": [1, 2, 3]}), "in/a.parquet")
    assert "add --replace" in command("in", "t", "--append", fails=True)
    before = lance.dataset("t").version
    assert "replace the rows of 1 changed" in command("in", "t", "--append", "--replace")
    assert column("id") == [7, 1, 2, 3] and lance.dataset("t").version == before + 1
    assert lance.dataset("t").count_rows("id < 3") == 2
    assert sorted(ids_of(lancefeed.Feed("t").shuffle())) == [1, 2, 3, 7]
    with pytest.raises(ValueError, match="--replace.*by="):
        list(lancefeed.Feed("t").random_split([0.5, 0.5])[0])
    command("t", "copy")
    assert len(list(lancefeed.Feed("copy").random_split([1])[0])) == 4


def test_a_copy_of_the_source_with_a_corrected_file_is_no_new_source(command):
    put("in/a.csv", "x\n1\n"), put("in/b.csv", "x\n2\n")
    command("in", "t")
    shutil.copytree("in", "copy"), put("copy/b.csv", "x\n2\n3\n")
    command("copy", "t", "--append", "--replace")
    command(put("other/b.csv", "x\n4\n"), "t", "--append")
    assert column("x") == [1, 2, 3, 4]


def test_rows_that_have_new_ids_are_not_replaced(command):
    command(put("a.csv", "x\n1\n"), "t")
    lance.write_dataset(lance.dataset("t").to_table(), "t", mode="overwrite")
    assert "held 1" in command("a.csv", "t", "--append")
    assert "written anew" in command(
        put("a.csv", "x\n22\n"), "t", "--append", "--replace", fails=True
    )


@pytest.mark.parametrize("source", ["logs", "logs/{day}"])
@pytest.mark.parametrize("keeps_old_days", [True, False])
def test_another_days_file_comes_in_even_with_the_same_bytes(command, source, keeps_old_days):
    for day, text in {
        "2026-01-01": "x\n1\n",
        "2026-01-02": "x\n1\n",
        "2026-01-03": "x\n2\n",
    }.items():
        if not keeps_old_days:
            shutil.rmtree("logs", ignore_errors=True)
        put(f"logs/{day}/part-0.csv", text)
        for _ in range(2):
            command(source.format(day=day), "t", "--append")
    assert column("x") == [1, 1, 2]


def test_an_image_that_changes_its_class_comes_once(command):
    put("p/cat/0.png", "0"), put("p/cat/1.png", "1"), put("p/dog/2.png", "2")
    command("p", "t")
    os.rename("p/cat/1.png", "p/dog/1.png")
    assert "from 'p/cat/1.png'" in command("p", "t", "--append", fails=True).replace(
        os.getcwd() + "/", ""
    )
    command("p", "t", "--append", "--replace")
    assert column("path") == ["cat/0.png", "dog/2.png", "dog/1.png"] and column("label") == [
        0,
        1,
        1,
    ]


def test_files_without_rows_block_nothing(command):
    command(put("in/a.jsonl", '{"x": 1}'), "t")
    put("in/empty.jsonl", ""), put("in/broken.jsonl", "{")
    command("in", "t", "--append", "--on-error", "skip")
    put("in/b.jsonl", '{"x": 2}')
    command("in", "t", "--append")
    put("in/empty.jsonl", '{"x": 3}'), put("in/broken.jsonl", '{"x": 4}')
    command("in", "t", "--append")
    put("in/a.jsonl", "")
    command("in", "t", "--append", "--replace")
    assert column("x") == [2, 4, 3]


def test_another_function_or_argument_is_refused(command):
    command(put("a.csv", "id\n1\n"), "t", *FAILING)
    for flags in ([], [*FAILING[:-1], FAILING[-1].replace("333", "334")]):
        assert "same --transform" in command(
            put("b.csv", "id\n2\n"), "t", "--append", *flags, fails=True
        )
    command("b.csv", "t", "--append", *FAILING)
    assert column("id") == [1, 2]


def test_another_writers_append_is_neither_lost_nor_replaced(command, monkeypatch):
    def append_first(*arguments):
        monkeypatch.setattr(commit, "extended", extended)
        lance.write_dataset(pa.table({"x": [9]}), "t", mode="append")
        return extended(*arguments)

    command(put("in/a.csv", "x\n1\n"), "t")
    extended = commit.extended
    monkeypatch.setattr(commit, "extended", append_first)
    command(put("in/b.csv", "x\n2\n"), "t", "--append")
    command(put("in/b.csv", "x\n33\n"), "t", "--append", "--replace")
    assert column("x") == [1, 9, 33]


def test_files_whose_import_was_undone_come_in_again(command):
    for name in "ab":
        command(put(f"in/{name}.csv", f"x\n{name}\n"), "t", "--append")
    lance.dataset("t", version=1).restore()
    command("in", "t", "--append")
    assert column("x") == ["a", "b"]
    lance.write_dataset(pa.table({"x": ["c"]}), "t", mode="overwrite")
    command("in", "t", "--append")
    assert column("x") == ["c", "a", "b"]


def test_rows_must_fit_the_table(command):
    command(put("a.csv", "n,label\n1,0\n"), "t")
    lance.dataset("t").add_columns({"score": "n / 2"})
    put("in/b.csv", "n,label\n2,1\n"), put("in/c.csv", "n\n3\n")
    for source in ("in", "in/c.csv"):
        assert "every row of the table has a 'label'" in command(
            source, "t", "--append", fails=True
        )
    command("in", "t", "--append", "--columns", "n,label")
    pq.write_table(pa.table({"n": [4.0, float("nan")]}), "d.parquet")
    command("d.parquet", "t", "--append")
    assert "line 1: column 'n' must be int64" in command(
        put("e.jsonl", '{"n": 0.5}'), "t", "--append", fails=True
    )
    assert "'n' is string in the sources" in command(
        put("f.csv", "n\nx"), "t", "--append", fails=True
    )
    assert column("n") == [1, 2, 3, 4, None] and column("label") == [0, 1, None, None, None]


def test_a_table_from_an_earlier_release_takes_appends(command):
    shutil.copytree(REPOSITORY / "tests/stored/format3/imported.lance", "t")
    put("p/dog/2.png", "new")
    for _ in range(2):
        command("p", "t", "--append")
    assert lance.dataset("t").to_table().to_pydict() == {
        "path": ["cat/0.png", "dog/1.png", "dog/2.png"],
        "image": [b"0", b"1", b"new"],
        "label": [0, 1, 1],
    }


def test_a_stored_ledger_still_tells_what_its_table_holds(command):
    shutil.copytree(REPOSITORY / "tests/stored/format4/imported.lance", "t")
    put("in/day=1/a.csv", "x\n1\n"), put("in/day=2/a.csv", "x\n1\n")
    command("in", "t", "--append")
    put("in/day=1/a.csv.gz", "x\n1\n", "gzip")
    os.remove("in/day=1/a.csv")
    command("in", "t", "--append")
    assert column("day") == [1, 2]
    put("in/day=1/a.csv.gz", "x\n1\n2\n", "gzip")
    assert "before release 0.3.0" in command("in", "t", "--append", "--replace", fails=True)


def test_a_stored_ledger_knows_the_rows_of_each_file(command):
    shutil.copytree(REPOSITORY / "tests/stored/format5/imported.lance", "t")
    put("in/a.csv", "x\n1\n2\n"), put("in/b.csv", "x\n5\n")
    command("in", "t", "--append", "--replace")
    assert column("x") == [1, 2, 5]


def reordered(table):
    lance.write_dataset(table.to_table(columns=table.schema.names[::-1]), "t", mode="overwrite")


CHANGES = {
    "none": lambda table: None,
    "reordered": reordered,
    "retyped": lambda table: table.alter_columns({"path": "id", "data_type": pa.int32()}),
    "cleaned": lambda table: [
        os.remove(f"t/data/{name}")
        for name in os.listdir("t/data")
        if name not in str(table.get_fragments()[0].metadata)
    ],
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_append_that_was_stopped_is_checked_against_the_table(command, tiny_parts, change):
    rows = pa.table({"id": range(400), "other": range(1000, 1400)})
    pq.write_table(rows[:100], "a.parquet")
    pq.write_table(rows[100:], "b.parquet", row_group_size=100)
    command("a.parquet", "t", *FAILING)
    command("b.parquet", "t", "--append", *FAILING, fails=True)
    CHANGES[change](lance.dataset("t"))
    printed = command("b.parquet", "t", "--append", *FAILING, "--on-error", "skip")
    assert ("went on from 2" in printed) == (change == "none")
    assert column("id") == [n for n in range(400) if n != 333]
    assert column("other") == [1000 + n for n in column("id")]


def test_an_append_that_was_killed_after_its_commit_is_not_repeated(command, monkeypatch):
    command(put("in/a.csv", "x\na\n"), "t")
    with monkeypatch.context() as patch:
        patch.setattr(
            "lancefeed_server.writing.importing.journal.Journal.remove",
            lambda *_: os.stat("absent"),
        )
        command(put("in/b.csv", "x\nb\n"), "t", "--append", fails=True)
    lance.dataset("t").optimize.compact_files()
    put("in/c.csv", "x\nc\n")
    command("in", "t", "--append")
    assert column("x") == ["a", "b", "c"]


def test_a_column_is_blank_by_its_values_and_not_by_its_statistics(command, monkeypatch):
    monkeypatch.setattr(
        "lancefeed_server.writing.importing.formats.parquet._lacks_bounds", lambda _: True
    )
    for name, values in {"a": [0.5], "b": [None, 0.1]}.items():
        pq.write_table(pa.table({"x": values}), f"{name}.parquet")
        command(f"{name}.parquet", "t", "--append", "--on-error", "skip")
    assert column("x") == [0.5, None, 0.1]


def test_a_night_with_no_records_adds_nothing(command):
    command(put("in/1.jsonl", '{"x": 1}'), "t", "--append")
    assert "added 0 rows" in command(put("in/2.jsonl", ""), "t", "--append")
    assert column("x") == [1]


def test_digits_stay_text_in_a_column_that_was_renamed_to_be_stored(command):
    for night, code in enumerate(["01", "22"]):
        command(put(f"{night}.csv", f"a.b\n{code}\n"), "t", "--append")
    assert column("a_b") == ["01", "22"]
