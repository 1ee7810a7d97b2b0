"""CSV, TSV and plain text, as people save them."""

import csv
import io
import lzma
import re
from datetime import date, datetime, timezone

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lancefeed_server.writing.importing.formats.format import Options, Records
from lancefeed_server.writing.importing.formats.separated import Separated
from lancefeed_server.writing.importing.streams import File
from support.sources import put
from support.tiers import sized

CLEAN = 'id,zip,price,note,ok,day\n1,01234,1.5,"a, ""b""\nc",true,2026-01-02\n2,99,,é,False,\n'
ROWS = {
    "id": [1, 2],
    "zip": ["01234", "99"],
    "price": [1.5, None],
    "note": ['a, "b"\nc', "é"],
    "ok": [True, False],
    "day": [date(2026, 1, 2), None],
}


def written(delimiter=",", end="\n", change=lambda cell: cell, **options):
    rows = [list(map(change, row)) for row in csv.reader(io.StringIO(CLEAN))]
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=end, **options).writerows(
        rows
    )
    return text.getvalue()


HEADER, BODY = CLEAN.split("\n", 1)
FORMS = {
    "clean": (CLEAN,),
    "bom": ("\ufeff" + written(end="\r\n"),),
    "utf-16": (written("\t").encode("utf-16"),),
    "cp1252": (CLEAN.encode("cp1252"), "--encoding", "cp1252"),
    "german": ("sep=;\n" + written(";", change=lambda cell: cell.replace("1.5", "1,5")),),
    "decimal": (written(change=lambda cell: cell.replace("1.5", "1,500")), "--decimal", ","),
    "quoted": (written("|", quoting=csv.QUOTE_ALL).rstrip(),),
    "blank rows": (f"\n,,,,,\n{HEADER}\n\n{BODY},,,,,\n \n\x1a",),
    "joined": (CLEAN.replace("\n2,", f"\n{HEADER}\n2,"),),
    "title": ("Sales 2026\nby day\n" + CLEAN, "--skip-lines", 2),
    "no header": (BODY, "--names", HEADER),
    "trailing": (written(end=",\n"),),
    "spaced": (CLEAN.replace(",", ", ").replace(",  ", ", "),),
    "from Spark": (CLEAN.replace('""', '\\"'),),
    "escaped": (CLEAN.replace('""', '^"'), "--escape", "^"),
    "two colons": (
        written("\x1f", quoting=csv.QUOTE_ALL).replace("\x1f", "::"),
        "--delimiter",
        "::",
    ),
    "question marks": (CLEAN.replace("99,,", "99,?,").replace("False,", "False,?"), "--null", "?"),
    "renamed": (CLEAN.replace("id,zip", "1,2"), "--names", HEADER, "--header"),
    "from R": (CLEAN.replace("99,,", "99,NA,"),),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_table(imported, tiny_parts, name):
    data, *flags = FORMS[name]
    for file in (put("a.csv", data), put("b.csv.zst", data, "zstd")):
        assert imported(file, *flags).to_pydict() == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Sales\n" + CLEAN, "--skip-lines"),
        ("Sales,,,,,\n" + CLEAN, "--skip-lines"),
        ("1,2.5,3\n4,5,6\n", "--names"),
        ("7,ann\n8,bob\n", "--names"),
        ("a,a\n1,2\n", "'a' twice"),
        (CLEAN.encode("cp1252"), "line 4: it is not UTF-8.*--encoding"),
        (CLEAN + "3,4\n", "line 5: it has 2 cells for 6"),
        ('a,b\n"x, y",1\n5" disk,2\n', "line 3 has one within a cell"),
        ('a,b\n"x,1\ny,2\n', "never closed"),
        ('a,b\n"1,234",1\n', "column 'a'.*--decimal"),
        ("a;b\n1.234;1,5\n", "column 'a'.*--decimal"),
        ("a,b\n1,2\n3,4\nTotal,6\n", "'a' holds numbers, but not in 'a.csv', line 4"),
        ("a;b\n1\xa0234,5;1\n", "column 'a'.*--decimal"),
        ("a,b;c\nx,y;z\n", "--delimiter"),
        ("0\t1\ttext\n1\t0\tmore\n", "--names.*--header"),
        ('n\tt\n1\t"Hello\n2\tthere\n3\tworld"\n', "line 2 .*--no-quotes"),
        ('n\tt\n1\t"a \\"b\\""\n', "--escape.*--no-quotes"),
        ("a,b\n1,2\n3,4\n?,6\n", "--null"),
        (b"PK\3\4\x14\0\xff", "zip archive"),
    ],
)
def test_what_is_in_doubt_names_the_cause(refusal, text, message):
    assert re.search(message, refusal(put("a.csv", text)))


def test_types_come_from_all_the_rows(imported, tiny_parts, refusal):
    columns = {
        "float": ("1", "0.5", pa.float64()),
        "code": ("12", "012", pa.string()),
        "phone": ("12", "+4912", pa.string()),
        "long": ("0.5", "9007199254740993", pa.string()),
        "huge": ("1", "9" * 20, pa.string()),
        "flag": ("true", "1", pa.string()),
        "hash": ("1e5", "12e45678", pa.string()),
        "late": ("", "-3", pa.int64()),
        "time": ("2026-01-02", "2026-01-02 03:04:05", pa.timestamp("us")),
        "zoned": ("2026-01-02T00:00:00Z", "2026-01-02T03:00:00+01:00", pa.timestamp("us", "UTC")),
    }
    rows = sized(120, long=500)  # each is a block of its own
    usual, last, types = zip(*columns.values(), strict=True)
    put("a.csv", "\n".join(map(",".join, [columns, *[usual] * rows, last])))
    table = imported("a.csv")
    assert table.schema.types == list(types) and table["long"][rows].as_py() == last[3]
    assert table["zoned"][rows].as_py() == datetime(2026, 1, 2, 2, tzinfo=timezone.utc)
    assert f"line {rows + 2}: column 'float' must be int8" in refusal(
        "a.csv", "--type", "float=int8"
    )
    put("b.csv", "n,day,2019,2020\n007,31/01/2026,1,2\n")
    flags = "--type", "n=int16", "--type", "day=date:%d/%m/%Y"
    assert [*imported("b.csv", *flags).to_pylist()[0].values()] == [7, date(2026, 1, 31), 1, 2]


@pytest.mark.parametrize(
    ("usual", "last"),
    [
        ("1", "0.5"),
        ("1", "01"),
        ("0.5", "1e999"),
        ("0.5", "9007199254740993"),
        ("", "x"),
        ("true", "1"),
    ],
)
def test_a_last_row_refutes_what_the_first_ones_propose(imported, monkeypatch, usual, last):
    monkeypatch.setattr("lancefeed_server.writing.importing.formats.separated_text.BLOCK_BYTES", 64)
    table = imported(put("a.csv", "n,x\n" + f"1,{usual}\n" * 50 + f"1,{last}\n"))
    assert len(table) == 51 and str(table["x"][50].as_py()) == last


def test_a_stated_type_keeps_each_value_or_is_refused(imported, refusal):
    put("a.csv", 'price,n\n"12,500",1\n')
    assert "--decimal" in refusal("a.csv", "--type", "price=float64")
    assert imported("a.csv", "--type", "price=float64", "--decimal", ".")["price"].to_pylist() == [
        12500
    ]
    assert "too large" in refusal(put("b.csv", "x\n1e50\n"), "--type", "x=float32")
    put("c.csv", 'v,n,s\n"[1, 2.5]",1 2 3,"[\'a\', \'b\']"\n[3. 4.],[],"[""c""]"\n,,\n7 8,4,[]\n')
    table = imported(
        "c.csv", "--type", "v=float32[2]", "--type", "n=int64[]", "--type", "s=string[]"
    )
    assert table["v"].type == pa.list_(pa.float32(), 2) and table.to_pydict() == {
        "v": [[1, 2.5], [3, 4], [7, 8]],
        "n": [[1, 2, 3], [], [4]],
        "s": [["a", "b"], ["c"], []],
    }
    assert "line 3" in refusal(put("d.csv", "v,n\n1 2,1\n1 2 3,1\n"), "--type", "v=float32[2]")
    put("e.jsonl", '{"v": [1, 2]}\n{"v": null}')
    assert imported("e.jsonl", "--type", "v=float32[2]")["v"].to_pylist() == [[1, 2], None]


def test_movielens_xz_and_quotes_that_are_text(imported):
    put("ratings.dat", lzma.compress(b"1::Am\xc3\xa9lie: 2::5\n"))
    assert imported(
        "ratings.dat", "--delimiter", "::", "--names", "user,title,stars"
    ).to_pylist() == [{"user": 1, "title": "Amélie: 2", "stars": 5}]
    put("a.tsv", 'n\tt\n1\t"Hello\n2\tthere\n3\tworld"\n')
    assert imported("a.tsv", "--no-quotes")["t"].to_pylist() == ['"Hello', "there", 'world"']
    assert len(imported("a.tsv", "--escape", '"')) == 1
    assert imported(put("b.csv", 'n,t\n1,"C:\\"\n'))["t"].to_pylist() == ["C:\\"]
    assert imported(put("c.csv", 'n,t\n1,"\\"C:\\\\"\n'))["t"].to_pylist() == ['"C:\\']


def test_criteos_logs_and_stray_quotes(imported):
    put("day_0", "1\t\t5\t68fd1e64\n0\t-1\t\t05e10203\n0\t2\t3\t\n")
    assert imported("day_0", "--format", "csv", "--names", "y,a,b,c").to_pydict() == {
        "y": [1, 0, 0],
        "a": [None, -1, 2],
        "b": [5, None, 3],
        "c": ["68fd1e64", "05e10203", None],
    }
    texts = ['"Hello', 'a 5" disk', '"So" he said', '"whole"']
    put("a.tsv", "n\ttext\n" + "".join(f"1\t{text}\n" for text in texts))
    assert imported("a.tsv")["text"].to_pylist() == texts


@settings(max_examples=40)
@given(
    st.lists(st.text('ab,"\n ', max_size=9), max_size=30),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(1, 60),
)
def test_a_split_file_keeps_each_record_once_and_knows_its_line(tmp_path_factory, texts, end, size):
    text, starts = io.StringIO(), []
    for row in [("n", "text"), *enumerate(texts)]:
        starts.append(text.getvalue().count("\n") + 1)
        csv.writer(text, lineterminator=end).writerow(row)
    path, format = (
        put(tmp_path_factory.mktemp("csv") / "a.csv", text.getvalue()),
        Separated(None, (), Options()),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lancefeed_server.writing.importing.formats.separated_text.BLOCK_BYTES", size)
        spans = list(format.spans(File(path, len(text.getvalue()), 0), 25))
        found = list(format.read(spans, pa.schema({"n": pa.int64(), "text": pa.string()})))
    assert all(isinstance(each, Records) for each in found)
    assert [t or "" for each in found for t in each.batch["text"].to_pylist()] == texts
    assert [e.place_of(at).which for e in found for at in range(len(e.batch))] == starts[1:]


def test_a_folder_of_text(imported, refusal):
    put("notes/a.txt", "\ufeffone\r\n\r\ntwo\r\n")
    put("notes/deep/b.md", "é".encode("utf-16"))
    assert imported("notes").to_pydict() == {
        "path": ["a.txt", "deep/b.md"],
        "text": ["one\n\ntwo\n", "é"],
    }
    assert imported("notes", "--lines")["text"].to_pylist() == ["one", "two", "é"]
    assert "--encoding" in refusal(put("c.txt", "é".encode("cp1252")))
    put("notes/a.csv", CLEAN)
    assert imported("notes").to_pydict() == ROWS


@pytest.mark.parametrize("fraction", ["0.5", "0,5"])
def test_a_long_integer_beside_fractions_stays_text_wherever_a_block_ends(
    imported, tiny_parts, fraction
):
    long = str(2**53 + 1)
    for rows in range(1, 14):  # one of them leaves it a block of its own
        cells = [fraction] * rows + [long]
        text = "n;x\n" + "".join(f"1;{cell}\n" for cell in cells)
        assert imported(put(f"{rows}.csv", text))["x"].to_pylist() == cells
