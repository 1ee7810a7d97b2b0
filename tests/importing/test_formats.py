"""Each source in the manual's table."""

import json
import shlex

import lance
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import lancefeed
from lancefeed_core.columns.classes import class_names, with_class_names
from support.sources import lines, put, tar_of
from support.tables import numbered


def stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 7)


WRITERS = {
    "a.parquet": lambda table, path: pq.write_table(table, path, row_group_size=7),
    "train-00000-of-00001": pq.write_table,
    "a.feather": lambda table, path: pa.feather.write_feather(table, path, chunksize=7),
    "a.arrow": stream,
    "a.lance": lambda table, path: lance.write_dataset(table, path, max_rows_per_file=30),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_typed_file_is_split_and_stays_in_order(imported, tiny_parts, name):
    WRITERS[name](numbered(100), name)
    assert imported(name).to_pylist() == numbered(100).to_pylist()
    is_split = len(lance.dataset("table0.lance").get_fragments()) > 10
    assert is_split == (name not in ("a.arrow", "train-00000-of-00001"))
    assert imported(name, "--columns", "text, id").schema.names == ["text", "id"]


def test_parquet_files_are_unified_with_their_partition_folders(imported, refusal, command, here):
    tables = {
        "d/lang=en/n=1": pa.table({"x": pa.array([1], pa.int8()), "s": [{"a": 1}]}),
        "d/lang=f%2Fr/n=20": pa.table({"s": [{"b": "t"}], "x": [0.5], "late": [True]}),
        "d/lang=zz/n=__HIVE_DEFAULT_PARTITION__": pa.table({"x": [None]}),
    }
    for folder, table in tables.items():
        (here / folder).mkdir(parents=True)
        pq.write_table(table, f"{folder}/part.snappy.parquet")
    put("d/README.md", "words")
    assert "leaving out what is not parquet: README.md" in command("d", "out")
    assert imported("d/**/*.parquet") == imported("out")
    assert imported("d").to_pydict() == {
        "x": [1, 0.5, None],
        "s": [{"a": 1, "b": None}, {"a": None, "b": "t"}, None],
        "late": [None, True, None],
        "lang": ["en", "f/r", "zz"],
        "n": [1, 20, None],
    }
    pq.write_table(pa.table({"x": [(1 << 53) + 1]}), "d/y.parquet")
    assert "'d/y.parquet', row 1: column 'x' must be double" in refusal("d")
    pq.write_table(pa.table({"x": ["text"]}), "d/y.parquet")
    assert "'x' is double in 'd/lang=f%2Fr/n=20/part.snappy.parquet', and string in" in refusal("d")
    put("d/y.parquet", "PAR1 cut short")
    assert "'d/y.parquet': " in refusal("d") and len(imported("d", "--on-error", "skip")) == 3


def test_hugging_faces_features_are_kept(imported, refusal):
    table = pa.table({"image": [{"bytes": b"jpeg", "path": "a.jpg"}], "label": [1]})
    for name, classes in {"a": ["cat", "dog"], "b": ["dog", "cat"]}.items():
        schema = with_class_names(table.schema, "label", classes)
        pq.write_table(table.cast(schema), f"{name}.parquet")
    assert imported("a.parquet").drop_columns(["height", "width"]).to_pylist() == table.to_pylist()
    assert class_names(lancefeed.Feed("table0").schema) == {"label": ["cat", "dog"]}
    assert "of the classes ['cat', 'dog'] in 'a.parquet', and" in refusal("*.parquet")


def test_a_folder_of_images_is_labelled_by_its_subfolders(imported, command, here):
    files = ["a/_DSC1.JPG", "a/deep/2.JPEG", "c/1.png", "top.webp"]
    for name in [*files, "a/._DSC1.JPG", "a/Thumbs.db", "__MACOSX/a/1.jpg", ".cache/1.jpg"]:
        put(f"d/{name}", name)
    (here / "d/b").mkdir()
    assert imported("d").to_pydict() == {
        "path": files,
        "image": [name.encode() for name in files],
        "height": [0] * 4,
        "width": [0] * 4,
        "label": [0, 0, 2, None],
    }
    assert class_names(lance.dataset("table0.lance").schema) == {"label": ["a", "b", "c"]}
    command(put("more/c/9.jpg", "9")[:4], "table0.lance", "--append")
    assert lance.dataset("table0.lance").to_table()["label"].to_pylist()[-1] == 2
    assert imported("d/c").schema.names == ["path", "image", "height", "width"]


MEMBERS = [
    *[("./s/1.jpg", b"one"), ("./s/._1.jpg", b"x"), ("./s/1.cls", b"7\n"), ("./s/1.json", b"{}")],
    *[("s/2.JPG", b"two"), ("s/2.txt", "é".encode()), ("s/2.seg.png", b"m"), ("s/2.mp4", b"v")],
]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.tar", None), ("a.tgz", "gzip"), ("a.tar.zst", "zstd")]
)
def test_webdataset(imported, name, codec):
    assert imported(put(name, tar_of(MEMBERS), codec)).to_pydict() == {
        "key": ["s/1", "s/2"],
        "jpg": [b"one", b"two"],
        "cls": [7, None],
        "json": ["{}", None],
        "txt": [None, "é"],
        "seg_png": [None, b"m"],
        "mp4": [None, b"v"],
    }
    assert lance.dataset("table0.lance").take_blobs("mp4", indices=[1])[0].read() == b"v"
    assert imported("table0.lance")["mp4"].to_pylist() == [None, b"v"]


def test_a_faulty_tar_names_its_member(refusal, imported):
    put("a.tar", tar_of([("1.cls", b"cat"), ("1.jpg", b""), ("2.cls", b"2")]))
    assert "'a.tar', member '1.cls': it is not an integer" in refusal("a.tar")
    assert imported("a.tar", "--on-error", "skip").to_pylist() == [{"key": "2", "cls": 2}]
    apart = tar_of([("1.jpg", b""), ("2.jpg", b""), ("1.cls", b"1")])
    assert "--sort=name" in refusal(put("b.tar", apart))
    for size in (5 * 1024, 5 * 1024 + 100, 5 * 1024 + 513):
        assert "from here on" in refusal(put("c.tar", tar_of(MEMBERS)[:size]))
        assert imported("c.tar", "--on-error", "skip")["key"].to_pylist() == ["s/1"]


def test_what_cannot_be_imported_says_why(refusal):
    assert "no column of the sources has a value" in refusal(put("it's.csv", "a,b"))
    assert "no files at 'absent'" in refusal("absent")
    assert "--format" in refusal(put("notes.doc", "words"))
    put("d/a.jsonl", "{}"), put("d/a.jpg", "x")
    assert "choose one with --format" in refusal("d")
    put("delta/_delta_log/0.json", "{}")
    assert "Delta" in refusal("delta")


@pytest.mark.parametrize("source", ["my data/a.jsonl.gz", "my data", "my data/*.gz"])
def test_a_feed_of_files_answers_with_the_command(command, source):
    put("my data/a.jsonl.gz", lines([{"a": 1}]), "gzip")
    with pytest.raises(FileNotFoundError, match="run: lancefeed import") as error:
        lancefeed.Feed(source)
    printed = command(*shlex.split(str(error.value).partition("run: ")[2])[2:])
    assert "wrote 1 rows" in printed
    assert list(eval(printed.rpartition("feed = ")[2])) == [{"a": 1}]


def test_a_worker_answers_so_too_without_its_paths(worker, root):
    put(root / "raw/train-00000-of-00002", json.dumps({}))
    with pytest.raises(FileNotFoundError, match="run: lancefeed import ROOT/raw ROOT/raw.lance$"):
        lancefeed.Feed(f"{worker.url}/raw")
