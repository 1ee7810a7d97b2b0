"""Input as people write it gives the clean form's result, or a message that names the cause."""

import datetime as dt
import re
from decimal import Decimal

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import lancefeed
from lancefeed._reader.connection import connect
from support.arrays import elements, flat, ids
from support.tables import documents, numbered

HOURS = [dt.datetime(2025, 3, 1, tzinfo=dt.timezone.utc) + dt.timedelta(hours=h) for h in range(48)]
TIMES = pa.table(
    {
        "id": range(48),
        "tokyo": pa.array(HOURS, pa.timestamp("us", "Asia/Tokyo")),
        "plain": pa.array(HOURS, pa.timestamp("s")),
        "day": [hour.date() for hour in HOURS],
        "clock": [hour.time() for hour in HOURS],
        "event": [{"day": hour.date()} for hour in HOURS],
        "text": [hour.isoformat() for hour in HOURS],
    }
)
MIXED = pa.table(
    {
        "id": range(8),
        "a b": [3, None, 5, -1, 0, 7, None, 2],
        "x": [0.5, float("nan"), None, 2.5, -1.0, 1e-7, 9.0, 3.0],
        "s": ["it's", "b", None, "back\\", "Ab", "", "x%", "b"],
        "raw": [b"\0'", b"", None, b"a", b"b", b"c", b"d", b"e"],
        "st": [{"f": i % 2 == 0} for i in range(8)],
        "price": [Decimal(i) / 4 + Decimal("0.00") for i in range(8)],
        **{name: TIMES[name][20:28] for name in ("tokyo", "day", "clock")},
    }
)


@pytest.fixture(scope="module")
def times(feed):
    return feed(TIMES)


@pytest.fixture(scope="module")
def mixed(feed):
    return feed(MIXED)


def matching(rows, predicate):
    return flat(ids(rows.filter(predicate).select("id").batch(100)))


@pytest.mark.parametrize(
    ("sql", "first", "stop"),
    [
        ("day >= '2025-03-02'", 24, 48),
        ("'2025-03-02' > DAY", 0, 24),
        ("event.day IN ('2025-03-02', '2020-1-1')", 24, 48),
        ("day NOT BETWEEN '2025-03-02' AND '2025-03-09 00:00:00'", 0, 24),
        ("plain >= '2025-03-02'", 24, 48),
        ("plain < '2025-03-02T09:00:00+09:00' AND text > '2025-03-01T03'", 3, 24),
        ("`clock` >= '12:00:00' AND day = '2025-03-01'", 12, 24),
        ("'on ' || day = 'on 2025-03-02' AND '2025-03' < day::string", 24, 48),
        ("tokyo >= '2025-03-02'", 15, 48),
        ("tokyo >= '2025-03-02T00:00:00Z'", 24, 48),
        ("tokyo >= to_timestamp('2025-03-02T00:00:00Z')", 24, 48),
        ("to_timestamp_millis('2025-03-02T01:00:00+01:00') <= tokyo", 24, 48),
        ("tokyo >= to_timestamp('2025-03-02 00:00:00')", 15, 48),
        ("tokyo >= from_unixtime(1740873600) AND plain < to_timestamp(1740880800)", 24, 26),
        ("tokyo >= CAST('2025-03-02T00:00:00Z' AS timestamp)", 24, 48),
        ("tokyo >= '2025-03-02T00:00:00Z'::timestamp", 24, 48),
        ("tokyo >= timestamp '2025-03-02T00:00:00Z'", 24, 48),
        ("tokyo = to_timestamp(text)", 0, 48),
        ("date_trunc('day', tokyo) >= to_timestamp('2025-03-01T15:00:00Z')", 15, 48),
        ("tokyo >= to_timestamp('2025-03-02T00:00:00Z') AND id < 30", 24, 30),
    ],
)
def test_times_compare_as_they_are_meant(times, sql, first, stop):
    assert matching(times, sql) == list(range(first, stop))


@pytest.mark.parametrize(
    "sql",
    [
        "day > '03/02/2025'",
        "day > '2025-03-01 12:00'",
        "plain > '2025-03-01 00:00:00.5'",
        "plain > 'soon'",
    ],
)
def test_a_time_that_is_not_clear_is_refused(times, sql):
    with pytest.raises(
        ValueError, match=re.escape(sql.split("'")[1]) + ".*" + re.escape(sql.split("'")[1])
    ):
        times.filter(sql)


def test_a_time_as_a_string_uses_the_index(write, root):
    path = root / write(TIMES)
    for column in ("day", "tokyo"):
        lance.dataset(path).create_scalar_index(column, "BTREE")
        assert (
            f"used: {column}_idx"
            in lancefeed.Feed(path, filter=f"{column} > '2025-03-02'").explain()
        )


@pytest.mark.parametrize(
    "expression",
    [
        (pc.field("a b") > 2) & (pc.field("id") != 5) | pc.field("x").is_null(),
        ~pc.field("s").isin(["it's", "back\\"]),
        pc.field("a b").isin([5, None]) | pc.field("id").isin(pa.array([], pa.int64())),
        pc.field("x") > 1e-8,
        ~(pc.field("x") >= 2.5),
        pc.field("x").is_nan() | (pc.field("x") == -1.0) | (pc.field("x") < float("-inf")),
        (pc.field("id") * 2 - pc.negate(pc.field("a b"))) / 3 >= 2,
        pc.field("st", "f") & pc.field("s").is_valid(),
        pc.starts_with(pc.utf8_lower(pc.field("s")), "a") | pc.match_substring(pc.field("s"), "%"),
        pc.field("raw") == b"\0'",
        pc.field("price") > Decimal("0.75"),
        pc.field("tokyo") >= HOURS[24],
        (pc.field("day") == dt.date(2025, 3, 1)) & (pc.field("clock") > dt.time(21)),
    ],
    ids=str,
)
def test_a_pyarrow_expression_keeps_the_rows_that_pyarrow_keeps(mixed, expression):
    assert matching(mixed, expression) == MIXED.filter(expression)["id"].to_pylist() != []


def test_a_pyarrow_expression_meets_the_same_limits(mixed):
    long, deep = pc.field("id") == 3, pc.field("id")
    for number in range(300):
        long, deep = long | (pc.field("id") == 100 + number), deep + 1
    assert matching(mixed, long) == [3]
    for expression, message in [
        (deep > 0, "deep"),
        (pc.sin(pc.field("x")) > 0, "pyarrow's 'sin'"),
        (pc.field("idd") > 0, "did you mean 'id'"),
    ]:
        with pytest.raises(ValueError, match=message):
            mixed.filter(expression)


def test_a_name_that_is_also_sql_is_never_guessed_at(feed):
    rows = feed(
        pa.table({"unit": [9], "price": [2], "unit-price": [5], "net price (€)": [4], "a-b": [1]})
    )
    for call in (
        lambda: rows.select({"p": "unit-price"}),
        lambda: rows.filter("unit-price * 2 > 1"),
    ):
        with pytest.raises(
            ValueError, match="'unit-price' is the name of a column, and is also SQL"
        ):
            call()
    clear = {
        "p": "`unit-price`",
        "d": "unit - price",
        "n": "net price (€)",
        "o": "a-b",
        "t": "'unit-price'",
    }
    assert elements(rows.select(clear)) == [{"p": 5, "d": 7, "n": 4, "o": 1, "t": b"unit-price"}]
    added = rows.with_columns({"total": "unit * price", "unit": "unit + 1"})
    assert [list(row.items()) for row in elements(added)] == [
        [
            ("unit", 10),
            ("price", 2),
            ("unit-price", 5),
            ("net price (€)", 4),
            ("a-b", 1),
            ("total", 18),
        ]
    ]


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
@pytest.mark.parametrize(
    "value",
    [*(np.datetime64("2020-01-01", unit) for unit in ("ns", "ms", "D")), dt.date(2020, 1, 1)],
    ids=repr,
)
def test_a_time_fills_as_the_same_instant(feed, unit, value):
    kinds = {
        "at": pa.timestamp(unit),
        "day": pa.date32(),
        "took": pa.duration(unit),
        "n": pa.int64(),
    }
    rows = feed(pa.table({name: pa.nulls(1, kind) for name, kind in kinds.items()}))
    (row,) = elements(rows.fill_null(value).fill_null(np.timedelta64(2 * 10**9, "ns")).fill_null(7))
    per_second = {"s": 1, "us": 10**6, "ns": 10**9}[unit]
    assert row == {"at": 1_577_836_800 * per_second, "day": 18_262, "took": 2 * per_second, "n": 7}


def test_truncating_on_the_left_keeps_the_last_items(feed):
    rows = feed(pa.table({"x": [[1, 2, 3], [4]], "y": [[[1], [2, 3, 4], [5]], []]})).batch(2)
    left, right = (
        elements(rows.pad({"x": 2, "y": [2, 2]}, truncate=side))[0] for side in ("left", "right")
    )
    assert left == {"x": [[2, 3], [4, 0]], "y": [[[3, 4], [5, 0]], [[0, 0], [0, 0]]]}
    assert right == {"x": [[1, 2], [4, 0]], "y": [[[1, 0], [2, 3]], [[0, 0], [0, 0]]]}


def test_a_word_is_never_taken_for_true(feed):
    rows = feed(documents(5, 0))
    for name, call in {
        "truncate": lambda **flag: rows.pad({"tokens": 2}, **flag),
        "mask": lambda **flag: rows.fill_null(0, **flag),
        "exact": rows.shuffle,
        "reshuffle_each_iteration": rows.shuffle,
        "drop_remainder": lambda **flag: rows.batch(2, **flag),
        "pad_remainder": lambda **flag: rows.batch(2, **flag),
        "whole": lambda **flag: rows.pack("tokens", 64, **flag),
    }.items():
        with pytest.raises(ValueError, match=f"{name} is True.*'false'"):
            call(**{name: "false"})
        assert repr(call(**{name: np.True_})) == repr(call(**{name: True}))


def test_numpy_scalars_are_numbers_and_a_list_is_no_uri(write, worker):
    uri = f"{worker.url}/{write(pa.table({'x': [[1], None], 'n': [None, 1]}))}"
    rows = lancefeed.Feed(uri, timeout=np.float32(3), version=np.array(1))
    rows = rows.pad({"x": np.array(2)}, value=np.array(-1)).fill_null({"n": np.array(4, np.uint8)})
    assert elements(rows) == [{"x": [1, -1], "n": 4}, {"x": [-1, -1], "n": 1}]
    with pytest.raises(ValueError, match="one string or path.*lancefeed.mix"):
        lancefeed.Feed([uri, uri])


@pytest.mark.parametrize("options", [{}, {"enable_stable_row_ids": True}])
def test_row_ids_lead_predictions_back_to_their_rows(write, root, worker, options):
    name = write(numbered(50), max_rows_per_file=20, **options)
    lance.dataset(root / name).delete("id % 7 = 0")
    feed = lancefeed.Feed(f"{worker.url}/{name}", columns=["id", "_rowid"]).shuffle().batch(8)
    scores = [pa.table({"_rowid": batch["_rowid"], "score": batch["id"] * 2}) for batch in feed]
    lance.dataset(root / name, feed.version).merge(pa.concat_tables(scores), left_on="_rowid")
    found = lance.dataset(root / name).to_table()
    assert len(found) == 42 and found["score"].equals(pc.multiply(found["id"], 2))


def test_copies_fill_the_last_batch_on_every_host(feed):
    rows = feed(documents(11, 0)).select(["id", "tokens"])
    batches = rows.batch(8, pad_remainder="repeat")
    last = [elements(batches.split(4, index))[1] for index in range(4)]
    assert flat(part["id"] for part in last) == [8, 9, 10, 8, 9, 10, 8, 9]
    assert flat(part["_valid"] for part in last) == [True] * 3 + [False] * 5
    bucketed = rows.shuffle().batch(
        4, pad_remainder="repeat", bucket_by="tokens", boundaries=[9, 30]
    )
    mixed = (
        lancefeed.mix([rows.take(5), rows.skip(5)], [5, 6])
        .take(11)
        .batch(4, pad_remainder="repeat")
    )
    for each in (bucketed, mixed):
        real = flat(batch["id"][batch["_valid"]].tolist() for batch in each)
        assert sorted(real) == list(range(11)) and {len(batch["id"]) for batch in each} == {4}


def test_features_come_alone_without_labels(feed):
    rows = feed(numbered(2)).batch(2)
    assert elements(rows.as_supervised("id")) == [[0, 1]]
    assert elements(rows.as_supervised(["id"], yield_fn=lambda x: x["id"] + 1)) == [[1, 2]]


def test_a_cast_makes_lists_of_one_length_dense_and_refuses_another(feed):
    rows = feed(pa.table({"x": [[1.0, 2.0], [3.0, 4.0], [5.0]]}))
    batches = iter(rows.with_columns({"x": "arrow_cast(x, 'FixedSizeList(2, Float32)')"}).batch(2))
    assert next(batches)["x"].shape == (2, 2)
    with pytest.raises(ValueError, match="has length 1"):
        next(batches)


def test_a_backtick_in_one_name_spares_the_other_columns(feed):
    rows = feed(pa.table({"it`s": [1], "id": [2]}))
    assert elements(rows.filter("id > 0").select("id")) == [{"id": 2}]
    with pytest.raises(ValueError, match=r"it`s.*select\(\)"):
        elements(rows)
    with pytest.raises(ValueError, match="its name has a backtick"):
        rows.select("it`s")


def test_a_namespaces_tables_go_by_their_names(root, worker):
    import lance_namespace  # here: it takes a second
    from lance.namespace import DirectoryNamespace

    namespace = DirectoryNamespace(root=str(root / "lake"))
    namespace.create_namespace(lance_namespace.CreateNamespaceRequest(id=["team"]))
    for rows, table in enumerate([["top"], ["team", "clicks"]], 1):
        lance.write_dataset(numbered(rows), namespace_client=namespace, table_id=table)
    for base in (worker.url, root):
        assert ids(lancefeed.Feed(f"{base}/lake/team/clicks").batch(9)) == [[0, 1]]
        listed = [
            (d.name.rpartition("lake/")[2], d.rows) for d in connect(f"{base}/lake").list().datasets
        ]
        assert listed == [("team/clicks", 2), ("top", 1)]


def test_a_root_with_a_query_string_works(store, start_worker):
    table = pa.table(
        {"id": range(300), "x": [np.random.default_rng(i).bytes(2000) for i in range(300)]}
    )
    lance.write_dataset(table, "s3://bucket/asked/rows.lance", storage_options=store.options)
    worker = start_worker(root="s3://bucket/asked/?region=us-east-1", env=store.env)
    assert [each.name for each in connect(worker.url).list().datasets] == ["rows"]
    embedded = lancefeed.Feed(
        "s3://bucket/asked/rows?region=us-east-1", storage_options=store.options
    )
    for rows in (lancefeed.Feed(f"{worker.url}/rows"), embedded):
        assert rows.to_arrow().read_all().equals(table)


def test_repr_and_explain_show_the_whole_chain(feed):
    rows = (
        feed(documents(3000, 0))
        .filter("n > 0")
        .random_split([0.9, 0.1])[0]
        .shuffle(seed=3, spread=8)
    )
    rows = (
        rows.fill_null({"n": 0}).pad({"tokens": 4}, truncate="left").batch(64).split(4, 1).epoch(2)
    )
    rows = rows.as_supervised(["tokens"], "n")
    calls = [
        "filter n > 0",
        "random_split",
        "from 8 stretches, seed 3",
        "batch 64",
        "epoch 2",
        "split 1 of 4",
    ]
    calls += ["fill_null n", "pad tokens to [4], truncate left", "as_supervised [tokens], n"]
    for text in (repr(rows), rows.explain()):
        assert re.search(".*".join(map(re.escape, calls)), text, re.S)
    assert "a host's batch of 16 rows draws on about 16 places" in rows.explain()
