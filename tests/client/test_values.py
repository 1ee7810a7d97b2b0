"""What a chain gives is what it seems to say, or it raises."""

import io
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from PIL import Image

from support.arrays import elements, ids

NAN = float("nan")
GAPS = pa.table(
    {
        "id": range(3),
        "f": pa.array([1, None, NAN], pa.float32()),
        "n": pa.array([1, None, 3], pa.uint8()),
        "word": ["a", None, "c"],
        "flag": [False, None, False],
        "s": [{"v": 1.0}, None, {"v": NAN}],
        "list": [[NAN], None, [2.0]],
    }
)


@pytest.fixture(scope="module")
def gaps(feed):
    return feed(GAPS)


def test_sql_sees_what_was_filled(gaps):
    filled = gaps.fill_null(0, mask=True).fill_null({"word": "it's"})
    sql = {"x": "ln(1 + f)", "g": "F", "m": "n + 2", "w": "upper(word)", "b": "NOT `flag`"}
    (batch,) = filled.with_columns(sql).batch(3)
    assert (
        batch["x"].tolist() == pytest.approx([np.log(2), 0, 0]) and batch["x"].dtype == np.float32
    )
    assert [batch[name].tolist() for name in "gmwb"] == [
        *([1, 0, 0], [3, 2, 5], [b"A", b"IT'S", b"C"], [True] * 3)
    ]
    assert batch["n_valid"].tolist() == [True, False, True]
    assert ids(filled.filter("f = 0")) == ids(filled.filter(pc.field("f") < 0.5)) == [1, 2]
    assert ids(filled.filter("word != 'f' AND n < 1")) == [1]


@pytest.mark.parametrize("sql", ["s.v > 0", "array_length(list) > 0", "s IS NULL"])
def test_sql_that_cannot_see_it_is_refused(gaps, sql):
    with pytest.raises(ValueError, match=r"put the SQL before fill_null\(\)"):
        gaps.fill_null(0).filter(sql)
    with pytest.raises(ValueError, match=r"put the SQL before pad\(\)"):
        gaps.pad({"list": 1}).with_columns({"x": "array_length(list)"})


def test_a_stored_nan_is_filled_and_is_not_valid(gaps):
    chosen = gaps.select(["f", "s", "list"]).fill_null({"f": 7, "s.v": 8, "list": 9}, mask=True)
    assert elements(chosen.batch(3)) == [
        {"f": [1, 7, 7], "s": {"v": [1, 8, 8]}, "list": [[9], [], [2]]}
        | {"f_valid": [True, False, False], "s.v_valid": [True, False, False]}
        | {"list_valid": [True, False, True]}
    ]
    assert np.isnan(elements(gaps.select("f"))[2]["f"])


def test_labels_are_padded_with_what_a_loss_ignores(feed):
    rows = feed(pa.table({"input_ids": [[5, 6], [7]], "labels": [[5, 6], [7]]}))
    both = {"input_ids": 3, "labels": 3}
    assert elements(rows.pad(both, value=1))[1] == {
        "input_ids": [7, 1, 1],
        "labels": [7, -100, -100],
    }
    assert elements(rows.pad(both, value={"labels": 4}))[1]["labels"] == [7, 4, 4]
    assert elements(rows.pad({"labels": 2}, value=0))[1]["labels"] == [7, 0]
    bucketed = rows.batch(2, bucket_by="labels", boundaries=[3])
    assert elements(bucketed)[0]["labels"] == [[5, 6, -100], [7, -100, -100]]
    packed = rows.pack(["input_ids", "labels"], 4).batch(2, pad_remainder=True)
    assert elements(packed)[0]["labels"] == [[5, 6, 7, -100], [-100] * 4]
    assert elements(packed)[0]["input_ids"] == [[5, 6, 7, 0], [0] * 4]
    assert elements(rows.pack("labels", 4))[0]["labels"] == [5, 6, 7, -100]
    unsigned = feed(pa.table({"labels": pa.array([[5]], pa.list_(pa.uint16()))}))
    for call in (lambda: unsigned.pad({"labels": 2}), lambda: unsigned.pack("labels", 2)):
        with pytest.raises(ValueError, match="-100"):
            call()


def test_copies_of_one_column_get_crops_of_their_own(feed):
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    copies = feed(pa.table({"image": [file.getvalue()] * 4})).select(dict.fromkeys("abc", "image"))

    def crops(**options):
        chain = copies
        for name in "abc":
            chain = chain.decode_image(name, 4, crop="random", **options)
        return {each.tobytes() for each in next(iter(chain.batch(4))).values()}

    assert len(crops()) == 3 and len(crops(view=0)) == 1


def test_a_model_never_trains_on_padding_rows(gaps):
    for how in (True, "repeat"):
        with pytest.raises(ValueError, match="weights='_valid'"):
            iter(gaps.batch(2, pad_remainder=how).as_supervised("f", "id"))
    weighted = gaps.with_columns({"w": "id + 1"}).as_supervised("id", "id", "w")
    assert elements(weighted.batch(2, pad_remainder=True))[1][2] == [3, 0]
    with pytest.raises(ValueError, match="weights='_valid'"):
        iter(weighted.batch(2, pad_remainder="repeat"))


def test_a_decimal_is_never_rounded_past_its_point(feed):
    def column(values, kind):
        return feed(pa.table({"x": pa.array([v and Decimal(v) for v in values], kind)})).batch(2)

    whole = column([2**53 + 1, None], pa.decimal128(38, 0))
    assert elements(whole.fill_null(-1)) == [{"x": [2**53 + 1, -1]}]
    assert elements(column([12345], pa.decimal128(9, 0)))[0]["x"] == [12345.0]
    for large in (column([2**63], pa.decimal128(38, 0)), column([2**53 + 1], pa.decimal128(38, 2))):
        with pytest.raises(ValueError, match="'x' has a decimal.*cast it to string"):
            elements(large)
    assert elements(large.select({"x": "cast(x as string)"}))[0]["x"] == [b"9007199254740993.00"]


def test_row_ids_can_be_features(gaps):
    assert elements(gaps.as_supervised("_rowid", "id")) == [(0, 0), (1, 1), (2, 2)]


def test_a_number_given_to_shuffle_is_its_seed(feed):
    rows = feed(pa.table({"id": range(50)}))
    assert ids(rows.shuffle(1)) == ids(rows.shuffle(seed=1)) != ids(rows.shuffle(2))
    assert ids(rows.shuffle(1000, seed=2)) == ids(rows.shuffle(1000, 2)) == ids(rows.shuffle(2))
    assert ids(rows.shuffle(buffer_size=1000)) == ids(rows.shuffle())
