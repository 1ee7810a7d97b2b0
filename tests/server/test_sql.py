import hashlib
import re

import grpc
import pyarrow as pa
import pytest

import lancefeed
from lancefeed_wire.v1.lancefeed_pb2_grpc import FeedStub
from support.arrays import ids
from support.tables import pinned, read_ids, read_rows, select


@pytest.fixture(scope="module")
def name(write):
    words = ["s0", "s1", "it's", 'say "hi"', "a -- b", "now()", "back\\", ") or (", "$1"]
    return write(pa.table({"id": range(9), "s": words, "my col": range(9), "random": range(9)}))


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("  id == 1;\n", [1]),
        ("id < 2 -- the first two", [0, 1]),
        ("id < 2 /* and */ AND -- no\r\n id > 0", [1]),
        ("ID\u00a0between 1 and 2", [1, 2]),
        ("`my col` = 3", [3]),
        ("random = 3", [3]),
        ("s = 'it''s'", [2]),
        ("""s = 'say "hi"'""", [3]),
        ("s IN ('a -- b', 'now()', 'back\\', ') or (', '$1')", [4, 5, 6, 7, 8]),
        ("lpad(s, 3, 'x') = 'xs1'", [1]),
        ("id IN (" + ", ".join(map(str, range(8, 50_008))) + ")", [8]),
        (" OR ".join(f"id = {i}" for i in range(8, 2008)), [8]),
        (" + ".join(["coalesce(id, 0)"] * 50) + " = 100", [2]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_filters_as_people_write_them(local, name, sql, expected):
    assert read_ids(local, name, sql) == expected


def test_an_or_stays_inside_its_own_filter(local, name):
    assert read_ids(local, name, "id = 1 OR id = 2", "id > 1") == [2]


def test_later_clauses_see_the_names_that_a_select_made(local, name):
    clauses = [
        select("s", id="id + 10", twice="id * 2"),
        "ID > 16 AND twice < 16",
        select("id", "twice"),
    ]
    assert read_rows(local, name, *clauses) == [{"id": 17, "twice": 14}]


REFUSED = [
    ("id<20 AN s='s1'", "found: AN"),
    ("id=1) or (id=2", "closes nothing"),
    ("id = 1, id = 2", "join conditions with AND"),
    ("id = 1; id = 2", "one expression"),
    ("(id = 1", "not closed"),
    ("s = 'open", "not closed"),
    ("\"s\"='s1'", "backticks"),
    ('s = "s1"', "single quotes"),
    ("random() < 0.5", "workers would disagree"),
    ("`Random` /**/ () < 0.5", "workers would disagree"),
    ("now() > timestamp '2020-01-01 00:00:00'", "workers would disagree"),
    ("current_date IS NULL", "workers would disagree"),
    ("count(*) > 1", "one row at a time"),
    ("row_number() over () > 1", "one row at a time"),
    ("my col > 1", "'my col' needs `backticks`"),
    ("-- nothing", "empty"),
    ("id" + "+1" * 700 + ">0", "deep"),
    ("(" * 5000 + "id" + ")" * 5000 + ">0", "deep"),
    ("NOT " * 5000 + "id > 0", "deep"),
    ("id" + "::int" * 5000 + ">0", "deep"),
    ("id" + " IS NULL" * 5000, "deep"),
    ("id" + " BETWEEN 1 AND 2" * 5000, "deep"),
    ("coalesce(" * 30 + "id" + ", 1)" * 30 + " > 0", "deep"),
    (" OR ".join(["id = 1"] * 6000), "conditions"),
    ("s = '" + "a" * 3_000_000 + "'", "characters"),
    ("repeat(s, 100000) = 'a'", "times the size"),
    ("repeat(repeat(s, 1000), 1000) = 'a'", "times the size"),
    ("repeat(s, id * 100000) = 'a'", "must be a constant"),
    ("array_length(range(1000000000000)) > 0", "any size"),
]


@pytest.mark.parametrize(("sql", "message"), REFUSED, ids=lambda value: value[:24])
def test_sql_that_would_be_misread_or_do_harm_is_refused(local, name, sql, message):
    for clause in (sql, select("id", made=sql)):
        with pytest.raises(ValueError, match=message) as caught:
            pinned(local.plan, name, clause)
        assert len(str(caught.value)) < 800 and ".rs" not in str(caught.value)


def test_names_cannot_build_a_deep_or_huge_expression_in_steps(local, name):
    for step in ("x" + "+1" * 100, "x + x"):
        with pytest.raises(ValueError, match="deep|times the size"):
            pinned(local.plan, name, select(x="id"), *[select(x=step)] * 40)


@pytest.mark.parametrize(
    "sql",
    [
        "id" + "+1" * 126 + ">0",
        "id" + "::bigint" * 126 + ">0",
        "s" + "||'a'" * 126 + "='a'",
        "id>0" + " IS TRUE" * 126,
        "".join(f"id > {i} {'AND' if i % 2 else 'OR'} " for i in range(4999)) + "true",
        "(values (1),(2)" + " minus values (1),(2)" * 20_000 + ")",
        "s = E'\\'" + "+1" * 900 + " or s = ''",
    ],
    ids=lambda value: value[:20],
)
def test_what_is_just_inside_the_limits_leaves_the_worker_alive(worker, name, sql):
    with grpc.insecure_channel(worker.address) as channel:
        try:
            pinned(FeedStub(channel).Plan, name, sql)
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert worker.process.poll() is None


def test_an_interval_moves_a_time(write, root):
    days = pa.array([0, 86_400 * 9], pa.timestamp("s"))
    feed = lancefeed.Feed(root / write(pa.table({"id": [0, 1], "t": days})))
    named_as_a_unit = feed.with_columns({"day": "id + 1"})
    for sql in [
        "t > timestamp '1970-01-10' - INTERVAL '7 days'",
        "t + INTERVAL '1' day > timestamp '1970-01-03' AND day > 0",
    ]:
        assert ids(named_as_a_unit.filter(sql)) == [1]


def test_hash_is_the_same_for_equal_values_and_in_every_release(write, root):
    def expected(*values):
        digest = hashlib.md5("\x1f".join(values).encode()).hexdigest()
        return int(re.sub("[a-f]", "", digest)[:18])

    table = pa.table({"n": pa.array([7, None], pa.int32()), "hash": ["a,(", "é"]})
    columns = {
        "cross": "hash(n, concat(hash, ','))",
        "nested": "HASH(hash(CAST(n AS BIGINT))) % 10",
    }
    found = lancefeed.Feed(root / write(table))
    assert found.select(columns).head().to_pydict() == {
        "cross": [expected("7", "a,(,"), expected("", "é,")],
        "nested": [expected(str(expected(n))) % 10 for n in ("7", "")],
    }
