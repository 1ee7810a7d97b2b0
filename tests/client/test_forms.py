"""Nulls, padding and the structure of elements."""

import datetime

import numpy as np
import pyarrow as pa
import pytest

from support.arrays import elements
from support.tables import numbered

NULLS = pa.table(
    {
        "n": [9007199254740993, None, 3],
        "small": pa.array([1, None, 3], pa.uint8()),
        "flag": [True, None, False],
        "score": [0.5, None, 1.5],
        "word": ["A", None, None],
        "day": pa.array([1, None, 3], pa.date32()),
        "meta": [{"a": 1, "b": [1, None]}, None, {"a": None, "b": []}],
    }
)


NESTED = pa.table({"id": [0, 1, 2], "doc": [[["a", "b"], ["c"]], [], [["d"]]]})


@pytest.fixture
def nulls(feed):
    return feed(NULLS, data_storage_version="2.1")


@pytest.fixture
def rows(feed):
    return feed(numbered(5))


def test_strings_stay_strings_when_a_batch_is_all_null(nulls):
    assert elements(nulls.select(["word"]).batch(2)) == [{"word": [b"A", b""]}, {"word": [b""]}]


def test_fills_are_exact_at_every_depth(nulls):
    fills = {"n": -1, "flag": True, "word": "?", "day": datetime.date(1970, 1, 9), "meta.b": 5}
    assert elements(nulls.fill_null(fills).fill_null(7).batch(3)) == [
        {
            "n": [9007199254740993, -1, 3],
            "small": [1, 7, 3],
            "flag": [True, True, False],
            "score": [0.5, 7, 1.5],
            "word": [b"A", b"?", b"?"],
            "day": [1, 8, 3],
            "meta": {"a": [1, 7, 7], "b": [[1, 5], [], []]},
        }
    ]


def test_a_mask_says_which_rows_were_null(nulls):
    dataset = nulls.fill_null({"n": 0, "meta.a": 0}, mask=True).batch(3)
    assert elements(dataset.as_supervised("meta.a", "n", ["n_valid", "meta.a_valid"])) == [
        (
            [1, 0, 0],
            [9007199254740993, 0, 3],
            {"n_valid": [True, False, True], "meta.a_valid": [True, False, False]},
        )
    ]


@pytest.mark.parametrize(
    "value",
    [
        {"small": -1},
        {"small": 256},
        {"n": 0.5},
        {"n": 2**63},
        {"n": np.nan},
        {"n": "0"},
        {"word": 0},
        {"flag": 2},
        {"n": None},
        -1,
    ],
)
def test_a_fill_that_does_not_fit_is_refused_at_the_call(nulls, value):
    with pytest.raises(ValueError, match="does not fit column"):
        nulls.fill_null(value)


def test_none_pads_to_the_longest_in_each_element(rows):
    dataset = rows.select(["tokens"]).pad({"tokens": None})
    assert [e["tokens"] for e in elements(dataset.batch(2))] == [
        [[0], [1]],
        [[2, 2, 0], [3, 3, 3]],
        [[]],
    ]
    assert [e["tokens"] for e in elements(dataset)] == [[], [1], [2, 2], [3, 3, 3], []]


def test_nested_strings_pad_in_each_dimension(feed):
    (batch,) = elements(feed(NESTED).pad({"doc": (2, None)}, value=9).batch(3))
    blank = [b"", b""]
    assert batch["doc"] == [[[b"a", b"b"], [b"c", b""]], [blank, blank], [[b"d", b""], blank]]


def test_as_supervised_reads_only_its_columns_and_later_calls_push_down(rows):
    dataset = rows.as_supervised(["tokens"], "id").filter("text != 'row 0'")
    dataset = dataset.shuffle(seed=1).batch(4).split(2, 1)
    assert dataset.schema.names == ["tokens", "id"]
    ((x, y),) = elements(dataset)
    assert len(y) == 2 and x == {"tokens": [[i] * (i % 4) for i in y]}


def test_a_null_integer_is_an_error_that_names_the_remedy(nulls):
    with pytest.raises(ValueError, match=r"""'meta.a' has a null.*\{"meta.a": 0"""):
        elements(nulls.select(["meta"]).batch(3))


def test_pad_gives_one_shape_and_a_mask(rows):
    dataset = rows.select(["tokens"]).pad({"tokens": 2}, value=-1, truncate=True, mask=True)
    dataset = dataset.batch(3, pad_remainder=True)
    assert elements(dataset)[1] == {
        "tokens": [[3, 3], [-1, -1], [-1, -1]],
        "tokens_mask": [[True, True], [False, False], [False, False]],
        "_valid": [True, True, False],
    }


def test_a_row_that_is_too_long_is_an_error(rows):
    with pytest.raises(ValueError, match="`tokens` has a row longer than 2"):
        elements(rows.pad({"tokens": 2}).batch(5))
