"""`CASE`, and arithmetic that mixes types, give what Python does."""

import lance
import pyarrow as pa
import pytest

import lancefeed

ROWS = [
    {"id": key, "n": key % 3, "small": key, "flag": key % 2 == 0, "f": key / 4}
    | {"gap": None if key % 4 else key, "word": "12" if key % 2 else "it's", "st": {"a": key}}
    | {"CASE when": key, "items": [key, 7], "Mixed": key}
    for key in range(8)
]


@pytest.fixture(scope="module")
def feed(write, root):
    table = pa.Table.from_pylist(ROWS)
    table = table.set_column(2, "small", table["small"].cast(pa.uint8()))
    table = table.set_column(4, "f", table["f"].cast(pa.float32()))
    return lancefeed.Feed(root / write(table))


def values(feed, sql):
    return feed.with_columns({"x": sql}).to_arrow().read_all()["x"].to_pylist()


@pytest.mark.parametrize(
    ("sql", "python"),
    [
        ("id * 0.5", "id * 0.5"),
        ("1.0 * n", "1.0 * n"),
        ("2.0 * cast(flag AS int) + n", "2 * flag + n"),
        ("id / 2.0", "id / 2"),
        ("(id) * -1e1", "id * -10"),
        ("id * (1 + 0.5)", "id * 1.5"),
        ("small * 300", "small * 300"),
        ("st.a % 2.5", "id % 2.5"),
        ("`CASE when` * .5", "id / 2"),
        ("id > n * 1.5 AND id < 7", "n * 1.5 < id < 7"),
        ("CASE WHEN n = 0 THEN 'a' WHEN n < 2 THEN word END", "['a', word, None][n]"),
        ("case n when 1 then 0.5 when 2 then id else -1 end", "[-1, 0.5, id][n]"),
        ("CASE WHEN gap > 1 THEN 1 ELSE 0 END", "int((gap or 0) > 1)"),
        ("CASE WHEN n = 0 THEN false ELSE id / n > 1 END", "n > 0 and id // n > 1"),
        ("CASE WHEN n = 0 THEN 0 ELSE id / n END", "n and id // n"),
        ("CASE WHEN n = 0 THEN 0 WHEN id % n = 0 THEN 1 ELSE 2 END", "n and 1 + (id % n > 0)"),
        (
            "CASE WHEN n > 0 THEN CASE WHEN flag THEN id / n ELSE 9 END ELSE 8 END",
            "(id // n if flag else 9) if n else 8",
        ),
        ("CASE WHEN word = '12' THEN cast(word AS int) ELSE 0 END", "12 * (word == '12')"),
        ("CASE WHEN flag THEN id > 2 ELSE word = 'CASE WHEN' END", "flag and id > 2"),
        ("1 + CASE WHEN flag THEN items ELSE [1, 2] END[2]", "8 if flag else 3"),
        ("CASE " + " ".join(f"WHEN id = {n} THEN {n * n}" for n in range(900)) + " END", "id * id"),
    ],
)
def test_values_and_filters(feed, sql, python):
    expected = [eval(python, {}, row) for row in ROWS]
    assert values(feed, sql) == expected
    wanted = repr(expected[5]) if isinstance(expected[5], int | float) else None
    condition = f"({sql}) = {wanted}" if wanted else f"({sql}) IS NULL"
    assert feed.filter(condition).num_rows == expected.count(expected[5])


@pytest.mark.parametrize(
    "sql",
    [
        "id / 2 - -id % 3 * (n - 1)",
        "f * 0.5 + `CASE when` + Mixed + `Mixed`",
        "log(id + 1) + ln(f + 1) + power(id, 2) + round(f, 1) + ceil(f) + floor(f) + log(2, 8)",
        "word || 'a''b\\n' || upper(substr(word, 2, 1)) || btrim(word) || concat(word, gap)",
        "cast(id AS string) || cast(f AS int)::string || cast(id AS bigint unsigned)::string",
        "cast(id AS float) / 3 + cast(id AS double) / 7",
        "arrow_cast(id, 'Int8') + coalesce(gap, 1) + array_length(items) + items[1] + st.a",
        "gap IS NULL AND NOT flag OR id NOT IN (1, 2) AND id NOT BETWEEN 4 AND 5",
        "(gap IS NOT NULL) = flag AND word NOT LIKE '1%' AND id != 2",
        "word ILIKE 'IT%' OR regexp_like(word, '^\\d') AND flag IS NOT TRUE",
        "date_part('year', date '2024-02-03') + id",
        "timestamp '2024-02-03 04:05:06' > to_timestamp(id)",
        "decimal(5, 2) '1.25' * id",
    ],
)
def test_other_sql_means_the_same_inside_a_case(feed, sql):
    assert values(feed, f"CASE WHEN id >= 0 THEN {sql} END") == values(feed, sql)


def test_what_lance_takes_keeps_its_type(feed):
    assert feed.select({"a": "f * 0.1", "b": "small + 1"}).schema.types == [
        pa.float32(),
        pa.uint8(),
    ]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("CASE WHEN idd THEN 1 END", "did you mean 'id'"),
        ("CASE WHEN flag THEN 1", "not closed"),
        ("CASE WHEN flag THEN true END" + " OR id + n = 7" * 500, "more than 400 ANDs and ORs"),
        ("if(flag, 1, 2)", "write CASE WHEN"),
        ("1.0 * flag", r"write CAST\(name AS INT\)"),
    ],
)
def test_mistakes(feed, sql, message):
    with pytest.raises(ValueError, match=message):
        feed.select({"x": sql})


def test_rows_can_be_chosen_by_the_version_that_brought_them(feed, tmp_path):
    for first in (0, 3, 6):
        rows = pa.table({"id": range(first, first + 3)})
        dataset = lance.write_dataset(rows, tmp_path, mode="append", enable_stable_row_ids=True)
    dataset.update({"id": "-id"}, "id = 1")
    dataset.optimize.compact_files()
    new = lancefeed.Feed(tmp_path, filter="_row_created_at_version > 1")
    assert values(new, "id") == [3, 4, 5, 6, 7, 8]
    assert (
        values(new.shuffle().take(9).select("id").epoch(0), "_row_created_at_version - id / 3")
        == [1] * 6
    )
    with pytest.raises(ValueError, match="stable row ids"):
        feed.filter("_row_created_at_version > 1")
