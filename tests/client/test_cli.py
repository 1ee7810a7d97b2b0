import io
import json
import re
import subprocess

import lance
import pyarrow as pa
import pytest
from click.testing import CliRunner
from PIL import Image

from lancefeed._cli import main
from support.column_cases import CASES, table_of
from support.forks import Child
from support.processes import WorkerProcess, run_fresh
from support.tables import numbered


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root = tmp_path_factory.mktemp("cli")
    table = numbered(1200).append_column("nothing", pa.nulls(1200))
    lance.write_dataset(table, root / "team/reviews.lance").create_scalar_index("id", "BTREE")
    lance.write_dataset(numbered(2), root / "a #1%")
    (root / "notes.txt").write_text("not a dataset")
    worker = WorkerProcess(root)
    yield worker
    worker.kill()


def lines(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return [" ".join(line.split()) for line in result.output.splitlines()]


def test_ls(served):
    assert lines("ls", served.url)[1:] == ["a #1% 2 1", "team/reviews 1,200 2"]
    assert lines("ls", f"{served.url}/team")[1:] == ["team/reviews 1,200 2"]
    assert lines("ls", served.root / "team")[1:] == [f"{served.root}/team/reviews 1,200 2"]


def test_describe(served):
    found = lines("describe", f"{served.url}/team/reviews", "--filter", "id < 10")
    for line in [
        "10 matching rows",
        "indexes used: id_idx",
        "tokens list<item: int32> ragged int32 [B, None]",
        "nothing null no tensor form: leave it out",
    ]:
        assert line in found


@pytest.mark.parametrize(
    "flags", [[], pytest.param(["--transport", "graph"], marks=pytest.mark.tensorflow, id="graph")]
)
def test_bench(served, flags):
    uri = f"{served.url}/team/reviews"
    found = " ".join(lines("bench", uri, "--column", "text", "--shuffle", *flags))
    for part in ["1,200 rows in", "rows/s", "MB/s", "first batch after"]:
        assert part in found


def test_benchs_times_agree(served):
    found = "\n".join(lines("bench", f"{served.url}/team/reviews", "--column", "text"))
    whole, first, *parts = map(float, re.findall(r"([\d.]+) s\b", found))
    assert first <= whole == pytest.approx(sum(parts), abs=0.005)
    assert re.search("route: (data port|grpc)", found)  # the port is tried in the background


@pytest.fixture(scope="module")
def pets(served):
    png = io.BytesIO()
    Image.new("RGB", (9, 9), "red").save(png, "PNG")
    features = {"label": {"_type": "ClassLabel", "names": ["cat", "dog\x1b"]}}
    table = numbered(100).append_column("label", pa.array([0] * 70 + [1] * 20 + [None] * 10))
    images = [{"bytes": png.getvalue() if row != 2 else b"?"} for row in range(100)]
    table = table.append_column("image", pa.array(images))
    table = table.append_column("at", pa.array(range(1, 101), pa.timestamp("ns")))
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    lance.write_dataset(table.replace_schema_metadata(metadata), served.root / ".pets")
    return f"{served.url}/.pets"


def test_describe_with_stats(pets):
    found = "\n".join(lines("describe", pets, "--stats"))
    assert "in all 100 rows" in found and "min 0, p50 1, p90 3, p99 3, max 3" in found
    assert re.search(
        r"label 10 8\d\dB 0 to 1 0.222222 2 0 \(cat\): 70\n1 \('dog\\x1b'\): 20", found
    )
    assert "1970-01-01 00:00:00.000000001 to 1970-01-01 00:00:00.000000100 100" in found
    assert "in a random sample of 9 rows:" in lines("describe", pets, "--stats", "--sample", 9)


def test_head_prints_rows_or_saves_their_images(pets, tmp_path):
    found = lines("head", pets, "-n", 2, "--filter", "id > 1")
    assert found[2:3] == ["2 row 2 [2, 2] 0 (cat) {bytes: b'?'} 1970-01-01 00:00:00.000000003"]
    assert len(found) == 4
    (said,) = lines("head", pets, "-n", 4, "--images", tmp_path / "sheet.png")
    sheet = Image.open(tmp_path / "sheet.png")
    assert "saved 4 images" in said and "1 could not be decoded" in said
    assert [sheet.getpixel(at) for at in [(200, 9), (9, 200)]] == [(255, 0, 0), (0, 0, 0)]


def test_every_type_can_be_looked_at(served):
    times = pa.array([[{"at": 5}]] * 3, pa.list_(pa.struct({"at": pa.timestamp("ns")})))
    table = table_of(CASES).append_column("times", times)
    lance.write_dataset(table, served.root / ".every", data_storage_version="2.2")
    rows = lines("head", f"{served.url}/.every")
    assert len(rows) >= 2 + len(table) and "[{at: 1970-01-01 00:00:00.000000005}]" in rows[2]
    assert f"in all {len(table)} rows:" in lines("describe", f"{served.url}/.every", "--stats")


def test_a_mistake_is_one_line(served):
    assert lines("describe", f"{served.url}/team/review") == [
        "Error: there is no dataset 'team/review': did you mean 'team/reviews'?"
    ]


def test_serve_refuses_a_bad_set_up(served, tmp_path):
    (tmp_path / "blank").write_text("\n")
    (tmp_path / "wide").write_text("token", "utf-16")
    for arguments, message in [
        ([tmp_path / "absent"], "is not a folder"),
        ([served.root / "team/reviews.lance"], "itself a dataset"),
        ([tmp_path, "--port", served.port], "the port is taken"),
        ([tmp_path, "--port", served.port, "--processes", 2], "already in use"),
        ([tmp_path, "--token-file", tmp_path / "blank"], "holds no token"),
        ([tmp_path, "--token-file", tmp_path / "wide"], "saved as UTF-8"),
        ([tmp_path, "--tls-key", tmp_path / "blank"], "both --tls-cert and --tls-key"),
    ]:
        child = Child("-m", "lancefeed", "serve", *arguments, stderr=subprocess.PIPE)
        errors = child.communicate(timeout=60)[1]
        assert child.returncode != 0 and message in errors and "Traceback" not in errors


def test_only_tf_data_needs_tensorflow_and_says_what_to_install(served):
    printed = run_fresh("client/without_tensorflow", f"{served.url}/team/reviews")
    assert all(part in printed for part in ["ragged int32", "rows/s", "lancefeed[tensorflow]"])


def test_bench_and_head_read_nulls_and_pass_over_what_lance_cannot(served):
    lance.write_dataset(
        pa.table({"n": [1, None], "b": [None, True], "it`s": [1, 2]}), served.root / ".odd"
    )
    assert any(line.startswith("2 rows in") for line in lines("bench", f"{served.url}/.odd"))
    assert "null True" in lines("head", f"{served.url}/.odd")
