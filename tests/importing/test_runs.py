"""A table appears whole, in order and once, whatever runs the import and whatever stops it."""

import json
import os
import random
import shutil
import subprocess
import sys

import lance
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lancefeed
from support.forks import Child
from support.processes import run_program, wait_until
from support.sources import lines, put
from support.tables import numbered

FUNCTIONS = "--transforms", "support.functions"
SMALL_PARTS = {"lancefeed_server.writing.importing.parts": {"_MIN_PART_BYTES": 1}}


def started(*arguments, env=None):
    env = os.environ | (env or {})
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return Child("-m", "lancefeed", "import", *arguments, constants=SMALL_PARTS, env=env, **streams)


@pytest.mark.waits
def test_after_a_kill_the_same_command_goes_on(command, here, tiny_parts):
    pq.write_table(numbered(800), "a.parquet", row_group_size=100)
    put("calls/closed", "")
    flags = *FUNCTIONS, "--transform", f'gated={{"folder": "{here}/calls", "at": 650}}'
    first = started("a.parquet", "out", *flags, "--processes", 2)
    wait_until(lambda: len(list(here.glob("out/_import/*.part"))) == 7)
    family = psutil.Process(first.pid).children()
    first.kill()
    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in family))
    assert not (here / "out/_versions").exists()
    assert "had other --columns" in command(
        "a.parquet", "out", *flags, "--columns", "id", fails=True
    )
    for file in here.glob("calls/*"):
        file.unlink()
    put("out/data/of-a-killed-part.lance", "x")
    assert "went on from 7 finished parts" in command("a.parquet", "out", *flags)
    assert {file.name.split("-")[0] for file in here.glob("calls/*")} == {
        "0",
        "600",
    }  # 0 is a trial
    command("a.parquet", "whole", *flags)
    table = lance.dataset("out")
    assert table.version == 1 and table.to_table() == lance.dataset("whole").to_table()
    assert table.to_table()["id"].to_pylist() == list(range(800))
    assert len(set(table.to_table()["seed"].to_pylist())) == 800
    assert len(list(here.glob("out/data/*"))) == 8 and not (here / "out/_import").exists()


def test_a_changed_source_is_noticed_and_a_failing_row_is_named(command, tiny_parts):
    pq.write_table(numbered(400), "a.parquet", row_group_size=100)
    flags = "a.parquet", "out", *FUNCTIONS, "--transform", 'faulty={"fault": "raise", "at": 333}'
    assert "row 334: transform 'faulty' failed" in command(*flags, fails=True)
    written = os.stat("a.parquet").st_mtime_ns
    os.utime("a.parquet", ns=(0, 0))
    assert "had other source files" in command(*flags, fails=True)
    os.utime("a.parquet", ns=(written, written))
    assert "wrote 399 rows" in command(*flags, "--on-error", "skip")


def test_nothing_is_replaced_and_an_append_happens_once(command, monkeypatch):
    put("a.jsonl", lines([{"n": 1, "x": 0.5}]))
    put("b.jsonl", lines([{"n": None, "x": 2}]))
    put("busy/thesis.txt", "mine")
    command("a.jsonl", "out")
    for arguments, message in [
        (["b.jsonl", "out"], "pass --append"),
        (["a.jsonl", "b.jsonl"], "holds other files"),
        (["a.jsonl", "busy"], "holds other files"),
        (["a.jsonl", "busy", "--append"], "holds other files"),
    ]:
        assert message in command(*arguments, fails=True)
    assert os.listdir("busy") == ["thesis.txt"]
    with monkeypatch.context() as patch:  # as if it were killed just after the commit
        patch.setattr(
            "lancefeed_server.writing.importing.target.Target._finish", lambda *_: os.stat("absent")
        )
        command("b.jsonl", "out", "--append", fails=True)
    assert "added 1 rows" in command("b.jsonl", "out", "--append")
    assert lance.dataset("out").to_table().to_pydict() == {"n": [1, None], "x": [0.5, 2]}


@pytest.mark.waits
def test_sources_and_the_table_may_be_on_s3(store, here):
    import requests

    for name in ("a", "b"):
        url = f"{store.options['aws_endpoint']}/bucket/raw/{name}.jsonl"
        requests.put(url, lines([{"name": name}] * 2), proxies={"http": None}).raise_for_status()
    with pytest.raises(FileNotFoundError, match="import s3://bucket/raw s3://bucket/raw.lance"):
        lancefeed.Feed("s3://bucket/raw", storage_options=store.options)
    run = started("s3://bucket/raw/*.jsonl", "s3://bucket/made", "--processes", 1, env=store.env)
    assert "wrote 4 rows" in run.communicate()[0]
    table = lance.dataset("s3://bucket/made", storage_options=store.options).to_table()
    assert table["name"].to_pylist() == list("aabb")


@pytest.fixture
def tokenizer(here):
    """It truncates, pads and adds a token. A file is the same for every release of the library."""
    mark, text = (
        {"SpecialToken": {"id": "[CLS]", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    )
    marks = {"[CLS]": {"id": "[CLS]", "ids": [1], "tokens": ["[CLS]"]}}
    vocabulary = {"[UNK]": 0, "[CLS]": 1, "A": 2, "B": 3}
    padding = {"pad_to_multiple_of": None, "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    saved = {
        "version": "1.0",
        "truncation": {
            "direction": "Right",
            "max_length": 2,
            "strategy": "LongestFirst",
            "stride": 0,
        },
        "padding": {"strategy": "BatchLongest", "direction": "Right", **padding},
        "added_tokens": [],
        "normalizer": None,
        "decoder": None,
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [mark, text],
            "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": marks,
        },
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    put("tokenizer.json", json.dumps(saved))
    return "--tokenize", "text", "--tokenizer", "tokenizer.json"


@pytest.mark.waits
@pytest.mark.parametrize("release", ["installed", "latest"])
def test_text_is_tokenized_whole_after_the_functions(tokenizer, release):
    put("a.jsonl", lines([{"id": 0, "text": "a b a c"}, {"id": 1}, {"id": 2, "text": "b"}]))
    path = [f"{sys.prefix}/latest"] * (release == "latest") + sys.path
    flags = "--columns", "id", *tokenizer, *FUNCTIONS, "--transform", "shout"
    command = [sys.executable, "-m", "lancefeed", "import", "a.jsonl", "out", *flags]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(path)}, check=True)
    assert lance.dataset("out").to_table().to_pydict() == {
        "id": [0, 1, 2],
        "tokens": [[2, 3, 2, 0], None, [3]],
        "tokens_length": [4, 0, 1],
    }


def test_pack_and_bucket_by_plan_by_the_stored_lengths(command, tokenizer, here, start_worker):
    rng = random.Random(0)
    put("a.jsonl", lines({"text": " ".join(rng.choices("AB", k=2000))} for _ in range(300)))
    command("a.jsonl", "out", *tokenizer)
    worker = start_worker(root=here)
    feed = lancefeed.Feed(f"{worker.url}/out")
    assert len(feed.pack("tokens", 1000)) == 600 and len(feed.batch(10, bucket_by="tokens")) == 30
    assert 0 < worker.metric("storage_bytes_total") < 50_000
    assert "need it too" in command(put("b.jsonl", '{"text": "A"}'), "out", "--append", fails=True)
    put("other.json", (here / "tokenizer.json").read_text().replace('"B": 3', '"C": 3'))
    flags = "--append", *tokenizer[:-1]
    assert "another tokenizer" in command("b.jsonl", "out", *flags, "other.json", fails=True)
    assert "added 1 rows" in command("b.jsonl", "out", *flags, "tokenizer.json")


@pytest.mark.slow
def test_memory_stays_flat(here):
    """Left to itself, glibc keeps freed blocks, up to 150 MiB of them over the first gigabyte."""
    block, peaks = lines({"id": n, "text": os.urandom(500).hex()} for n in range(1000)), []
    for megabytes in (60, 600):
        with pa.output_stream(f"{megabytes}.jsonl.zst") as file:
            for _ in range(megabytes):
                file.write(block.encode())
        printed = run_program("importing/peak_memory", f"{megabytes}.jsonl.zst", megabytes)
        peaks.append(int(printed.split()[-1]))
        shutil.rmtree(str(megabytes))
    assert peaks[1] < peaks[0] + 100


def test_a_missing_extra_is_named(refusal, monkeypatch):
    for package in ("tokenizers", "tensorflow"):
        monkeypatch.setitem(sys.modules, package, None)
    put("a.jsonl", '{"text": ""}')
    assert "lancefeed[text]" in refusal("a.jsonl", "--tokenize", "text", "--tokenizer", "x")
    assert "lancefeed[tensorflow]" in refusal(put("a.tfrecord", bytes(16)))
