"""Folders and files as other tools leave them."""

import io
import json
import re
import struct
from datetime import datetime
from decimal import Decimal

import lance
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from PIL import Image

import lancefeed
from lancefeed_core.columns.classes import class_names
from lancefeed_server.writing.importing import streams
from support.sources import lines, put, tar_of


def picture(format="PNG", orientation=1):
    (exif := Image.Exif())[0x112] = orientation
    Image.new("RGB", (3, 2)).save(file := io.BytesIO(), format, exif=exif)
    return file.getvalue()


def parquet(path, columns, **options):
    pq.write_table(pa.table(columns), put(path, ""), **options)
    return path


def labelled(dest):
    table = lance.dataset(dest).to_table()
    names = class_names(table.schema)["label"]
    return [(row["path"], row["label"], names[row["label"]]) for row in table.to_pylist()]


def test_each_split_is_a_table_with_the_same_columns_and_classes(command, refusal, here):
    for path in ("train/cat", "train/dog", "train/train", "val/dog"):
        put(f"p/{path}/0.png", picture())
    assert "validation = lancefeed.Feed" in command("p", "t")
    assert [row[1:] for row in labelled("t/train")] == [(0, "cat"), (1, "dog"), (2, "train")]
    assert labelled("t/validation") == [("val/dog/0.png", 1, "dog")]
    parquet("d/data/train-00000-of-00001.parquet", {"x": [1]})
    parquet("d/data/test-00000-of-00001.parquet", {"x": [0.5], "y": [1]})
    command("d", "u")
    assert lance.dataset("u/train").to_table().to_pylist() == [{"x": 1.0, "y": None}]
    assert "table already" in command("d", "u", fails=True)
    assert "added 1 rows" in command(
        parquet("more/test_2.parquet", {"x": [2], "y": [2]}), "u", "--append"
    )
    assert lance.dataset("u/test").count_rows() == 2
    parquet("d/extra.parquet", {"x": [1]})
    assert "'d/extra.parquet' is in none" in refusal("d")


def test_what_a_shell_has_expanded_is_read_as_the_pattern(command, here):
    paths = [put(f"p/{name}/0.png", picture()) for name in ("cat", "dog")]
    for dest, sources in enumerate(
        [["p"], ["p/*"], ["p/cat", "p/dog"], paths, [f"file://{here}/p"]]
    ):
        command(*sources, dest)
        assert labelled(str(dest)) == [("cat/0.png", 0, "cat"), ("dog/0.png", 1, "dog")]
    for name in "ab":
        put(f"q/{name}/cat/0.png", picture())
    command("q/a", "q/b", "both")
    assert labelled("both") == [("a/cat/0.png", 0, "a"), ("b/cat/0.png", 1, "b")]
    command("q", "second", "--labels", 2)
    assert labelled("second") == [("a/cat/0.png", 0, "cat"), ("b/cat/0.png", 0, "cat")]


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("photos/cat photos/dog", {"": "cat dog"}),
        ("seg_train/seg_train/forest seg_train/seg_train/sea", {"": "forest sea"}),
        (
            "seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/b",
            {"train": "a b", "test": "b"},
        ),
        ("train/n01/images train/n02/images val/images", {"train": "n01 n02", "validation": None}),
        ("cat/train dog/test", {"train": "cat", "test": "dog"}),
        ("test_tube train_station zoo", {"": "test_tube train_station zoo"}),
        ("images/train images/val", {"train": None, "validation": None}),
        (
            "train-clean-100/19 dev-clean/84 test-clean/61",
            {"train": "19", "validation": "84", "test": "61"},
        ),
    ],
)
def test_the_class_is_the_level_at_which_the_media_differ(command, folders, expected):
    for folder in folders.split():
        put(f"d/{folder}/0.png", picture())
    put("d/labels/train/0.txt", "as YOLO has them") if folders.startswith("images") else None
    printed = command("d", "t")
    for split, names in expected.items():
        if names:
            assert [row[2] for row in labelled(f"t/{split}")] == names.split()
            assert f"classes: {names.split()[0]} (1)" in printed
        else:
            assert not any(
                row.get("label") is not None
                for row in lance.dataset(f"t/{split}").to_table().to_pylist()
            )


@pytest.mark.parametrize(
    "paths",
    [
        "a/cat/0.png a/dog/0.png b/cat/0.png",
        "JPEGImages/0.jpg SegmentationClass/0.png",
        "Segments/0.png Objects/0.png Lists/train.txt",
    ],
)
def test_folders_that_may_not_be_classes_are_asked_about(refusal, imported, paths):
    for path in paths.split():
        put(f"d/{path}", picture())
    assert "--labels none" in refusal("d")
    assert "label" not in imported("d", "--labels", "none").column_names


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_different_tables_are_not_stacked(refusal, imported, command, ending):
    def save(path, row):
        if ending == "parquet":
            return parquet(path, pa.Table.from_pylist([row]))
        put(
            path,
            lines([row]) if ending == "jsonl" else f"{','.join(row)}\n{','.join(row.values())}",
        )

    save(f"d/movies.{ending}", {"movie": "m", "title": "t"})
    save(f"d/ratings.{ending}", {"movie": "m", "stars": "s"})
    assert "different tables" in refusal("d")
    assert len(imported("d", "--columns", "movie,title,stars")) == 2
    save(f"d/ratings.{ending}", {"movie": "m", "title": "t", "year": "y"})
    command("d", "t")
    save(f"d/later.{ending}", {"movie": "m", "title": "t"})
    assert "null in all of these rows: year" in command("d", "t", "--append")


def test_rows_get_the_files_that_they_name(imported, refusal):
    put("cv/clips/a.wav", "A"), put("cv/clips/b.wav", "B"), put("secret", "S")
    put("cv/all.tsv", "path\ttext\nb.wav\tbee\n\tnone\na.wav\tant\n")
    table = imported("cv", "--files", "audio=cv/clips/{path}", "--columns", "text")
    assert table.to_pydict() == {"text": ["bee", "none", "ant"], "audio": [b"B", None, b"A"]}
    put("pictures/007.png", picture())
    put("a.jsonl", lines([{"n": 7, "image": ["007.png"] * 2}, {"n": 7, "image": []}]))
    table = imported(
        "a.jsonl", "--files", "images=pictures/{image}", "--files", "image=pictures/{n:03d}.png"
    )
    assert table["images"].to_pylist() == [[picture()] * 2, []]
    assert table.select(["image", "height"]).to_pylist() == [{"image": picture(), "height": 2}] * 2
    for name, message in {
        "../../secret": "leads out",
        "/secret": "leads out",
        "c.wav": "no file",
    }.items():
        put("b.csv", f"path\na.wav\n{name}\n")
        assert re.search(
            f"line 3: --files: .*{message}", refusal("b.csv", "--files", "a=cv/clips/{path}")
        )


def test_images_in_tars_and_tables_get_their_sizes(imported):
    put("a.tar", tar_of([("0.png", picture()), ("0.cls", b"1")]))
    parquet("a.parquet", {"image": [{"bytes": picture("JPEG", 6), "path": "a"}, None]})
    assert imported("a.tar").select(["height", "width"]).to_pylist() == [{"height": 2, "width": 3}]
    assert imported("a.parquet").select(["height", "width"]).to_pydict() == {
        "height": [3, 0],
        "width": [2, 0],
    }


def test_metadata_does_not_take_the_place_of_the_bytes(refusal):
    put("p/a.png", picture()), put("p/metadata.csv", "file_name,image\na.png,first\n")
    assert "has a column 'image'" in refusal("p")


@pytest.mark.parametrize("name", ["metadata.jsonl", "metadata.csv", "metadata.parquet"])
def test_metadata_is_joined_and_sizes_are_upright(imported, refusal, tiny_parts, here, name):
    put("p/a.jpg", picture("JPEG", 6)), put("p/b.png", picture()), put("p/c.png", picture("PNG", 8))
    rows = [{"file_name": "./b.png", "label": "bee"}, {"file_name": "a.jpg", "label": "ant"}]

    def save():
        if name.endswith("parquet"):
            return parquet(f"p/{name}", pa.Table.from_pylist(rows))
        text = "file_name,label\n" + "".join(",".join(row.values()) + "\n" for row in rows)
        put(f"p/{name}", text if name.endswith("csv") else lines(rows))

    save()
    assert "'p/c.png': the metadata has no line for it" in refusal("p")
    rows.append({"file_name": "c.png", "label": "cat"})
    save()
    assert imported("p").drop_columns("image").to_pydict() == {
        "path": ["a.jpg", "b.png", "c.png"],
        "height": [3, 2, 3],
        "width": [2, 3, 2],
        "label": ["ant", "bee", "cat"],
    }
    rows.append({"file_name": "gone.png", "label": "x"})
    save()
    assert "there is no file 'gone.png'" in refusal("p")
    assert len(imported("p", "--on-error", "skip")) == 3


def test_partitions_count_in_every_format_and_above_the_source(command, imported):
    for day in ("06", "10", "11"):
        parquet(f"logs/day={day}/a.parquet", {"x": [1]})
    command("logs/day=06", "t", "--append")
    command("logs/day=10/*.parquet", "t", "--append")
    assert "held 2 of the files" in command("logs", "t", "--append")
    assert lance.dataset("t").to_table()["day"].to_pylist() == ["06", "10", "11"]
    for file, text in {"j/lang=en/a.jsonl": '{"x": 1}', "c/lang=en/a.csv": "x\n1"}.items():
        assert imported(put(file, text)[0]).to_pylist() == [{"x": 1, "lang": "en"}]


def test_files_that_are_not_a_tables_rows_stay_out(imported, refusal):
    for name in ("data-00000-of-00001.arrow", "cache-1a2b.arrow"):
        with pa.ipc.new_stream(put(f"saved/{name}", ""), pa.schema({"x": pa.int64()})) as writer:
            writer.write_table(pa.table({"x": [1, 2]}))
    put(
        "saved/state.json", json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]})
    )
    assert len(imported("saved")) == 2
    for log, kind in {".hoodie/x": "Hudi", "metadata/v1.metadata.json": "Iceberg"}.items():
        parquet(f"{kind}/day=1/a.parquet", {"x": [1]}), put(f"{kind}/{log}", "{}")
        assert kind + " table" in refusal(kind)
    assert "Hudi table" in refusal("Hudi/day=1")


def test_parquet_keeps_its_values_or_is_refused(imported, refusal, here):
    times = [datetime(9999, 12, 31), datetime(1, 1, 1)]
    parquet("spark.parquet", {"t": times}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert imported("spark.parquet")["t"].to_pylist() == times
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    parquet("a.parquet", {"x": [0x0102030405060708]}, write_page_checksum=True, **plain)
    put("a.parquet", (here / "a.parquet").read_bytes().replace(b"\x08\x07\x06", b"\x09\x07\x06"))
    assert "checksum" in refusal("a.parquet")
    small, texts = (
        pa.array([Decimal("1.5")], pa.decimal32(5, 1)),
        pa.array([["a", "b"]], pa.list_(pa.string(), 2)),
    )
    pa.feather.write_feather(pa.table({"d": small, "s": texts}), "b.arrow")
    table = imported("b.arrow")
    assert table.to_pylist() == [{"d": Decimal("1.5"), "s": ["a", "b"]}]
    odd = pa.table({"u": pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])})
    with pa.ipc.new_file("c.arrow", odd.schema) as writer:
        writer.write_table(odd)
    assert "column 'u'" in refusal("c.arrow")


def test_shards_that_differ_only_by_their_writers_guess_are_joined(imported):
    for at, (text, zone) in enumerate([(float("nan"), "UTC"), ("a", "+00:00"), (None, "UTC")]):
        times = pa.array([at], pa.timestamp("us", zone))
        parquet(f"s/{at}.parquet", {"text": [text], "t": times, "nan": [float("nan")]})
    table = imported("s")
    assert table["text"].to_pylist() == [None, "a", None] and table["nan"].type == pa.float64()
    assert table["t"].cast("int64").to_pylist() == [0, 1, 2]


def test_a_tars_samples_are_told_by_their_names(imported):
    names = ["22.05.png", "22.06.png", "23.05.png", "../up.png", ".hidden/in.png"]
    members = [(name, b"x") for name in [*names, "__meta__/x.json", "._junk.png"]]
    assert imported(put("a.tar", tar_of(members)))["key"].to_pylist() == [n[:-4] for n in names]
    views = [
        (f"{n}.{end}", f'{{"n": {n}}}'.encode())
        for n in (1, 2)
        for end in ("0.png", "1.png", "json")
    ]
    assert imported(put("b.tar", tar_of(views))).column_names == ["key", "0_png", "1_png", "json"]
    feed = lancefeed.Feed("table1.lance").filter("json_get_int(json, 'n') = 2")
    assert [(row["key"], json.loads(row["json"])) for row in feed] == [(b"2", {"n": 2})]


def test_mixed_json_comes_in_as_json_text(imported, refusal, command):
    values = [[[0, 4, "P"]], "text", {"k": 1}, None]
    put("a.jsonl", lines({"v": each, "n": 1, "never": None} for each in values))
    assert "--type 'v=json'" in refusal("a.jsonl")
    assert "never has a value: never" in command("a.jsonl", "t", "--type", "v=json")
    command(put("b.jsonl", '{"v": 2, "n": 1}'), "t", "--type", "v=json", "--append")
    found = lance.dataset("t").to_table()["v"].to_pylist()
    assert [each and json.loads(each) for each in found] == [*values, 2]
    assert len(list(lancefeed.Feed("t").filter("json_extract(v, '$.k') = '1'"))) == 1


def test_zstd_with_a_long_window_or_from_pzstd(imported):
    options = {streams.zstd.CompressionParameter.window_log: 30}
    with streams.zstd.ZstdFile(data := io.BytesIO(), "w", options=options) as file:
        file.write(b'{"x": 1}\n')
    indexed = struct.pack("<3I", 0x184D2A50, 4, len(data.getvalue())) + data.getvalue()
    assert len(imported(put("a.jsonl.zst", data.getvalue()))) == 1
    assert len(imported(put("b.jsonl.zst", indexed * 2))) == 2


def test_thousands_of_keys_never_reach_arrow(refusal, imported, monkeypatch):
    put("a.jsonl", lines({"n": 1, "o": {f"k{n}": 1}} for n in range(20_000)))
    monkeypatch.setattr("pyarrow.json.read_json", lambda *_: pytest.fail("it would take gigabytes"))
    assert "thousands of fields" in refusal("a.jsonl")
    assert len(imported("a.jsonl", "--type", "o=json")) == 20_000
