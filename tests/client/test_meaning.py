"""A chain has one meaning, wherever it is worked out."""

import json
import warnings
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import lancefeed
from support import functions  # noqa: F401 (for embedded workers)
from support.arrays import elements, ids
from support.stored import STORED, format_2_chains, format_3_fingerprint
from support.tiers import sized

ROWS = [{"id": i, "a": i * 7 % 11, "b": i * 5 % 13, "c": i % 4} for i in range(64)]


@pytest.fixture(scope="module")
def rows(write, root):
    return lancefeed.Feed(root / write(pa.Table.from_pylist(ROWS))).with_columns({"d": "c + 1"})


def test_equal_fingerprints_give_equal_rows_and_an_accepted_state_loses_none(rows):
    """Each pair of chains differs in at most a few calls, so that many are easy to confuse."""
    swap = {"a": "b", "b": "a"}
    selects = [[], [{"a": "b"}], [{"a": "c"}], [swap], [{"a": "b"}, {"b": "a"}], [{"d": "a"}]]
    rng, chains = np.random.default_rng(0), []
    for _ in range(sized(60, long=90)):
        feed, (before, after) = rows, rng.choice(len(selects), 2)
        for definitions in selects[before]:
            feed = feed.with_columns(definitions)
        feed = feed.filter("b > 2") if rng.random() < 0.4 else feed
        feed = feed.shuffle(seed=1).batch(8, bucket_by=rng.choice([None, "a", "d"]))
        for definitions in selects[after]:
            feed = feed.with_columns(definitions)
        chains.append((feed.epoch(0), ids(feed.epoch(0))))
    equal = accepted = 0
    for one, batches in chains:
        state = json.loads(json.dumps(one.state(3)))
        for other, others in chains:
            equal += one.fingerprint == other.fingerprint
            assert one.fingerprint != other.fingerprint or batches == others
            try:
                other.resume(state)
            except ValueError:
                continue
            accepted += 1
            assert batches == others
    assert 2 * len(chains) < equal <= accepted < len(chains) ** 2 / 4


def test_a_name_that_is_given_back_means_the_stored_column(feed):
    table = feed(pa.table({"x": [1, 2, 3], "s": [{"x": 7}] * 3, "t": [{"x": 8}] * 3}))
    back = table.with_columns({"raw": "x", "x": "x * 100"}).select({"x": "raw"})
    assert elements(back.select("x").filter("x < 50").as_supervised("x")) == [1, 2, 3]
    assert elements(table.select("s.x").select({"s": "t"}).select("s.x"))[0] == {"s.x": 8}
    with pytest.raises(ValueError, match="made by an expression"):
        table.select({"s": "x + 1"}).select("s.x")


def test_a_part_can_be_split_again_by_the_same_column(feed):
    train = feed(pa.table({"id": range(10_000)})).random_split([0.9, 0.1], by="id")[0]
    assert train.num_rows == 8996
    for again, by in [(train, "id"), (train.select({"key": "id"}), "key")]:
        parts = again.random_split([0.9, 0.1], by=by)
        assert sum(part.num_rows for part in parts) == 8996 and 800 < parts[1].num_rows < 1000
        assert 3800 < parts[0].random_split([0.5, 0.5], by=by)[1].num_rows < 4300


def test_a_bucket_goes_by_its_column_as_it_was_then(rows):
    by_a, by_b = (rows.with_columns({"n": x}).batch(8, bucket_by="n").epoch(0) for x in "ab")
    with pytest.raises(ValueError, match="another definition of a column"):
        by_b.resume(by_a.state(3))
    later = by_a.with_columns({"n": "b"})
    assert ids(later) == ids(by_a) != ids(by_b)
    assert all(batch["n"] == batch["b"] for batch in elements(later))
    assert ids(later.resume(by_a.state(3))) == ids(by_a)[3:]


def test_other_arguments_to_a_transform_are_named(feed):
    table = feed(pa.table({"text": ["a", "b"]}))
    state = table.transform("letters", offset=1).state(1)
    other = table.transform("letters", offset=2)
    with pytest.raises(ValueError, match="offset of 'letters': 1 there, 2 here.*allow_changes"):
        other.resume(state)
    assert elements(other.resume(state, allow_changes=True))[0]["letters"] == [100]


def test_a_mask_never_replaces_a_column_that_is_made_after_it(feed):
    masked = feed(pa.table({"x": [1, None]})).fill_null(0, mask=True)
    with pytest.raises(ValueError, match="would replace column 'x_valid'"):
        iter(masked.with_columns({"x_valid": "x > 0"}))


@pytest.mark.parametrize("name", format_2_chains())
def test_a_format_2_state_resumes_and_its_fingerprint_stays(name):
    saved = json.loads((STORED / f"format2/{name}.json").read_text())
    chain = format_2_chains()[name]
    for state in (saved["state"], chain.resume(saved["state"]).state(0)):
        rest = elements(chain.resume(state))
        assert [{key: batch[key] for key in saved["rest"][0]} for batch in rest] == saved["rest"]
    is_same = format_3_fingerprint(chain) == saved["fingerprint"]
    assert is_same == (name not in ("made_bucket", "mixed_grown"))


def test_a_mix_has_one_schema_that_holds_each_sources_values(feed):
    def source(value, kind, data):
        return feed(pa.table({"x": pa.array([{"v": value}], pa.struct({"v": kind})), "y": data}))

    coarse = source(Decimal("0.5"), pa.decimal128(5, 1), ["text"])
    fine = source(Decimal("0.125"), pa.decimal128(5, 3), pa.array([b"ab"], pa.binary(2)))
    mixed = lancefeed.mix([coarse, fine, source(0.123456, pa.float64(), [b"\xff"])], [1, 1, 1])
    found = {(row["x"]["v"], row["y"]) for row in elements(mixed.take(6))}
    assert found == {(0.5, b"text"), (0.125, b"ab"), (0.123456, b"\xff")}
    assert mixed.batch(3).to_arrow().read_next_batch().schema.types == mixed.schema.types


def test_tensors_with_other_permutations_are_not_mixed(feed):
    def source(permutation):
        kind = pa.fixed_shape_tensor(pa.int8(), [2, 2], permutation=permutation)
        return feed(pa.table({"x": kind.wrap_array(pa.array([[1, 2, 3, 4]], kind.storage_type))}))

    with pytest.raises(ValueError, match="lay their values out differently"):
        lancefeed.mix([source([0, 1]), source([1, 0])], [1, 1])


@pytest.fixture(scope="module")
def rare(feed):
    return feed(pa.table({"x": [1] * 1000, "y": [1000 * (i % 100 == 1) for i in range(1000)]}))


def test_no_trial_decides_what_is_read(rare):
    assert sum(elements(rare.transform("total").as_supervised("total"))) == 11_000
    declared = rare.with_columns({"z": "x"}).transform("double_x")
    assert elements(declared)[1] == {"x": 2, "y": 1000, "z": 1, "given": 1}


def test_a_filter_after_a_function_is_refused_unless_its_column_is_untouched(rare):
    with pytest.raises(ValueError, match="stored values of column 'y'.*'clip'"):
        rare.transform("clip").filter("y >= 0")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert rare.transform("double_x").filter("y > 0").num_rows == 10
        assert rare.transform("double_x").filter("y > 0").transform("clip").num_rows == 10


VALUES = [float("nan"), -0.0, 0.0, 0.1, 0.75, float("inf"), None, -3.0]
NUMBERS = pa.table(
    {
        "id": range(8),
        "x": VALUES,
        "w": VALUES[::-1],
        "single": pa.array(VALUES, pa.float32()),
        "s": [{"y": value} for value in VALUES],
        "small": pa.array(range(0, 120, 15), pa.int8()),
        "big": [1 << 62] * 4 + [1] * 4,
    }
)
x, small = pc.field("x"), pc.field("small")


@pytest.mark.parametrize(
    "expression",
    [
        *(x * 2 > 1, pc.field("s", "y") > 1, x > 1, ~(x >= 0), x == 0, x != x, x == x, x < 0),
        *(~(x > pc.field("w")), pc.abs(x) > 1, x - x == 0, x > float("nan"), x != 0.75),
        *(pc.field("single") > 0.1, pc.field("single") * 2 <= 1.5, pc.field("id") > 1.5),
        *(small * 300 > 20_000, small * 0.5 > 20, small / 2 == 7, pc.negate(small) < -40),
    ],
    ids=str,
)
def test_pyarrows_numbers_mean_what_they_do_there(numbers, expression):
    assert (
        ids(numbers.select("id").filter(expression)) == NUMBERS.filter(expression)["id"].to_pylist()
    )


@pytest.fixture(scope="module")
def numbers(feed):
    return feed(NUMBERS)


@pytest.mark.parametrize("expression", [pc.field("big") * 4 > 0, small * 2 > 0, small + small > 0])
def test_a_result_that_overflows_is_refused(numbers, expression):
    with pytest.raises(pa.ArrowInvalid, match="overflow"):
        NUMBERS.filter(expression)
    with pytest.raises(ValueError, match="(?i)cast|overflow"):
        numbers.filter(expression)
