"""JSON as people have it."""

import json
import random
import re
from itertools import cycle, product

import pyarrow as pa
import pytest

from lancefeed_server.writing.importing.formats import json_text
from support.sources import lines, put
from support.tiers import sized

ROWS = [
    {"id": 1 << 60 | n, "day": "2024-01-02", "text": f"é\u2028 {n}\n", "at": {"x": [n, 0.5]}}
    for n in range(40)
]
CLEAN = lines(ROWS, ensure_ascii=False)
FORMS = {
    "clean.jsonl": CLEAN,
    "train-00000-of-00001": CLEAN,
    "bom.JSONL": "\ufeff" + CLEAN.rstrip(),
    "crlf.ndjson": CLEAN.replace("\n", "\r\n"),
    "cr.jsonl": CLEAN.replace("\n", "\r"),
    "blank.jsonl": "\n" + CLEAN.replace("\n", " \n\n  "),
    "array.json": json.dumps(ROWS),
    "pretty.json": "\ufeff" + json.dumps(ROWS, indent=2),
    "jq.json": lines(ROWS, indent=2),
    "powershell.jsonl": CLEAN.encode("utf-16"),
    "powershell.json": json.dumps(ROWS).encode("utf-16"),
}


CODECS = [None, "gzip", "zstd"]


@pytest.mark.parametrize(
    ("name", "codec"),
    sized(
        [*product(FORMS, [None]), *zip(FORMS, cycle(CODECS[1:]))], long=[*product(FORMS, CODECS)]
    ),
)
def test_every_form_gives_the_same_table(imported, tiny_parts, name, codec):
    table = imported(
        put(name + {None: "", "gzip": ".gz", "zstd": ".zst"}[codec], FORMS[name], codec)
    )
    assert table.to_pylist() == ROWS
    assert table.schema.types[:3] == [pa.int64(), pa.string(), pa.string()]


@pytest.mark.parametrize("seed", range(sized(3, long=16)))
def test_a_split_file_keeps_each_line_once_and_knows_its_number(
    command, imported, tiny_parts, seed
):
    rng = random.Random(seed)
    rows = [{"text": "x" * rng.choice([0, 1, 30, 300]), "n": n} for n in range(60)]
    texts, bad = lines(rows).splitlines(), sorted(rng.sample(range(1, 60), 3))
    for line in bad:
        texts[line] = texts[line][:-1]
    put("a.jsonl", "\n".join(texts) + rng.choice(["", "\n"]))
    printed = command("a.jsonl", "out", "--on-error", "skip")
    assert [int(each.split(":")[0]) for each in printed.split("line ")[1:]] == [n + 1 for n in bad]
    assert imported("out").to_pylist() == [row for row in rows if row["n"] not in bad]


def test_the_schema_comes_from_all_the_data(imported):
    put("d/a.jsonl", lines([{"n": 1, "big": 1, "o": {}, "l": [], "e": {}, "a.b": 1}] * 3))
    empty = {"e": {}, "a.b": None}
    put(
        "d/b.jsonl",
        lines([{"n": 0.5, "big": (1 << 64) - 1, "o": {"k": True}, "l": [[1]], "z": "x"} | empty]),
    )
    put("d/_SUCCESS", ""), put("d/.DS_Store", "\0"), put("d/._a.jsonl", "\0")
    table = imported("d")
    assert table.schema.names == ["n", "big", "o", "l", "a_b", "z"]
    assert table.to_pylist()[2:] == [
        {"n": 1.0, "big": 1, "o": {"k": None}, "l": [], "a_b": 1, "z": None},
        {"n": 0.5, "big": (1 << 64) - 1, "o": {"k": True}, "l": [[1]], "a_b": None, "z": "x"},
    ]


@pytest.mark.parametrize(
    ("first", "other", "message"),
    [
        (1, "1", "'v' is an integer in 'a.jsonl', line 2, and text in 'b.jsonl', line 3"),
        ({"k": [1]}, {"k": [True]}, "'v.k[]' is an integer in 'a.jsonl', line 2, and true or"),
        ((1 << 53) + 1, 0.5, "an integer that a float cannot hold in 'a.jsonl', line 2, and a num"),
        (-1, 1 << 63, "a negative integer in 'a.jsonl', line 2, and an integer past 2^63"),
    ],
)
def test_a_conflict_names_the_column_and_both_places(refusal, imported, first, other, message):
    put("a.jsonl", lines([{"id": 0}, {"v": first}]))
    put("b.jsonl", lines([{"id": 1}, {"v": None}, {"v": other}]))
    assert message in refusal("*.jsonl")
    assert imported("*.jsonl", "--columns", "id")["id"].to_pylist() == [0, None, 1, None, None]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"a": 1', "Expecting"),
        (b"null", "must be an object"),
        (b'{"a": 1, "a": 2}', "twice"),
        (b'{"b": "\xff"}', "UTF-8"),
        (b'{"b": "\\ud800"}', "UTF-8"),
        (b'{"a": 18446744073709551616}', "64 bits"),
        (b'{"a": 1} {"a": 1}', "Extra data"),
        (b'{"b": ' + b"[" * 5000 + b"]" * 5000 + b"}", "dee|depth"),
        (b'{"b": "' + b"x" * 30_000 + b'"}', "larger than"),
        (b'{"b": 1, "b": 2}', "twice"),  # in a field that no good record has
        (b'{"b": 18446744073709551616}', "64 bits"),
        (b'{"b": ' + b"[" * 40 + b"]" * 40 + b"}", "deep"),
    ],
    ids=range(12),
)
def test_a_broken_record_is_named_or_skipped(refusal, imported, monkeypatch, line, reason):
    monkeypatch.setattr(json_text, "MAX_RECORD_BYTES", 20_000)
    monkeypatch.setattr(json_text, "BLOCK_BYTES", 11_000)
    put("a.jsonl", b'{"a": 0}\n\n' + line + b'\n{"a": 3}\n')
    assert re.search(f"'a.jsonl', line 3: .*({reason})", refusal("a.jsonl"))
    assert imported("a.jsonl", "--on-error", "skip").to_pylist() == [{"a": 0}, {"a": 3}]


def test_a_file_that_was_cut_short_is_not_taken_for_whole(refusal, here):
    assert "ends before" in refusal(put("a.json", json.dumps(ROWS)[:-1]))
    assert "line 3" in refusal(put("b.json", '[{"a": 1},\n\n{"a": }]'))
    put("c.jsonl.gz", CLEAN, "gzip")
    assert "cannot be read" in refusal(put("d.jsonl.gz", (here / "c.jsonl.gz").read_bytes()[:-30]))
