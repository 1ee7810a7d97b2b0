"""`--append` under cron: repeated, killed, or beside another writer."""

import os
import shutil

import lance
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lancefeed_server.importing import files, lock
from support.processes import REPOSITORY
from support.sources import lines, put
from support.tables import numbered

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
    for text in ("id,zip\n3,03\n", "id,zip\n4,04\n"):  # of one name and size
        command(put("today.csv", text), "t", "--append")
    assert "has grown" in command(put("today.csv", text + "5,05\n"), "t", "--append", fails=True)
    assert column("id") == [1, 2, 3, 4]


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
    assert column("day") == [1, 2]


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
    command("a.parquet", "t")
    command("b.parquet", "t", "--append", *FAILING, fails=True)
    CHANGES[change](lance.dataset("t"))
    printed = command("b.parquet", "t", "--append", *FAILING, "--on-error", "skip")
    assert ("went on from 2" in printed) == (change == "none")
    assert column("id") == [n for n in range(400) if n != 333]
    assert column("other") == [1000 + n for n in column("id")]


def test_an_append_that_was_killed_after_its_commit_is_not_repeated(command, monkeypatch):
    command(put("in/a.csv", "x\na\n"), "t")
    with monkeypatch.context() as patch:
        patch.setattr("lancefeed_server.importing.ledger.record", lambda *_: open("absent"))  # noqa: SIM115
        command(put("in/b.csv", "x\nb\n"), "t", "--append", fails=True)
    lance.dataset("t").optimize.compact_files()
    put("in/c.csv", "x\nc\n")
    command("in", "t", "--append")
    assert column("x") == ["a", "b", "c"]


@pytest.fixture
def on_s3(store, monkeypatch):
    for name in (each for each in store.env if each.startswith("AWS")):
        monkeypatch.setenv(name, store.env[name])
    for name in ("_BEAT_SECONDS", "_DEAD_SECONDS", "_SETTLE_SECONDS"):
        monkeypatch.setattr(lock, name, getattr(lock, name) / 10)
    files._store.cache_clear()
    yield
    files._store.cache_clear()


@pytest.mark.waits
@pytest.mark.parametrize("dest", ["t", "s3://bucket/locked"])
def test_only_one_import_writes_a_table_at_a_time(command, on_s3, here, dest):
    put("a.csv", "x\n1\n")
    with lock.locked(dest if "://" in dest else str(here / dest)):
        assert "another import" in command("a.csv", dest, fails=True)
    files.write_text(f"{dest}/_imported/lock", "of a process that has died")
    assert "wrote 1 rows" in command("a.csv", dest)


@pytest.mark.waits
def test_a_store_that_fails_is_never_a_broken_record(command, on_s3, here, monkeypatch):
    lance.write_dataset(numbered(30), "source.lance", max_rows_per_file=10)
    os.remove(next((here / "source.lance/data").iterdir()))
    command("source.lance", "t", "--on-error", "skip", fails=True)
    files.write_text("s3://bucket/failing/a.jsonl", lines([{"x": 1}]))
    opened = files._Remote.__init__

    def failing(self, raw, location):
        opened(self, raw, location)
        self._raw = type("Failing", (), {"read": lambda *_: _raise(), "closed": False})()

    def _raise():
        raise OSError("google::cloud::Status(UNAVAILABLE)")

    monkeypatch.setattr(files._Remote, "__init__", failing)
    assert "could not be fetched" in command(
        "s3://bucket/failing", "t", "--on-error", "skip", fails=True
    )
    assert not (here / "t/_versions").exists()


def test_a_column_is_blank_by_its_values_and_not_by_its_statistics(command, monkeypatch):
    monkeypatch.setattr("lancefeed_server.importing.formats.parquet._lacks_bounds", lambda _: True)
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
