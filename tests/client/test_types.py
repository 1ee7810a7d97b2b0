"""What each type of column becomes."""

import pickle

import lance
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import lancefeed
from support.arrays import elements, flat, plain
from support.column_cases import ARROW_VARIABLE, CASES, RAY_VARIABLE, table_of, variable
from support.nested_columns import nested_types, values_of
from support.processes import run_program
from support.tables import extension_field
from support.tiers import sized

FORMATS = ["0.1", "2.0", "2.1", "2.2", "next"]


def joined(batches):
    first = batches[0]
    return (
        {k: joined([b[k] for b in batches]) for k in first}
        if isinstance(first, dict)
        else flat(batches)
    )


def reordered(expected, rows):
    if isinstance(expected, dict):
        return {key: reordered(value, rows) for key, value in expected.items()}
    return [expected[row % 3] for row in rows]


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_every_type_has_its_values(every_type, open_feed, is_shuffled):
    dataset = open_feed(every_type)
    if is_shuffled:
        dataset = dataset.filter("id NOT IN (1, 6)").shuffle()
    found = joined(elements(dataset.batch(2)))
    rows = found.pop("id")
    np.testing.assert_equal(found, {n: reordered(case.expected, rows) for n, case in CASES.items()})


def test_every_type_can_be_padded_and_split_to_nothing(every_type, root):
    dataset = lancefeed.Feed(root / every_type)
    short = elements(dataset.batch(8, pad_remainder=True).split(2, 0))[1]
    empty = elements(dataset.batch(8).split(2, 0))[1]
    assert short["_valid"] == [True, False, False, False]
    for name, case in CASES.items():
        parts = [short[name], empty[name], reordered(case.expected, [8])]
        is_struct = isinstance(case.expected, dict)
        for padded, nothing, row in (
            [[p[k] for p in parts] for k in case.expected] if is_struct else [parts]
        ):
            assert len(padded) == 4 and nothing == []
            np.testing.assert_equal(padded[:1], row)


@pytest.mark.parametrize("file_format", FORMATS)
def test_each_file_format_gives_what_it_can_store(file_format, write, root):
    def survives(name):
        table = table_of([name], repeats=3)
        try:
            path = root / write(table, data_storage_version=file_format)
            return (
                lance.dataset(path).take([7, 0, 2]).to_pylist() == table.take([7, 0, 2]).to_pylist()
            )
        except BaseException:  # Lance refuses some types by panicking
            return False

    names = [name for name in CASES if not name.startswith(("time", "json")) and survives(name)]
    assert len(names) > 20
    table = table_of(names, repeats=3).append_column("id", pa.array(range(9)))
    path = root / write(table, data_storage_version=file_format, max_rows_per_file=6)
    found = joined(elements(lancefeed.Feed(path).filter("id != 4").shuffle().batch(3)))
    rows = found.pop("id")
    np.testing.assert_equal(found, {name: reordered(CASES[name].expected, rows) for name in names})


@pytest.mark.parametrize("file_format", ["2.0", "2.1", "2.2"])
def test_blobs_give_their_bytes_however_they_are_read(feed, file_format):
    blobs = [bytes([i]) * (i * 20_000) for i in range(8)]
    if file_format == "2.2":
        field, column = lance.blob_field("blob"), lance.blob_array(blobs)
    else:
        field = pa.field("blob", pa.large_binary(), metadata={"lance-encoding:blob": "true"})
        column = blobs
    table = pa.table([range(8), column], schema=pa.schema([("id", pa.int64()), field]))
    dataset = feed(table, data_storage_version=file_format, max_rows_per_file=3)
    for variant in (dataset, dataset.filter("id % 3 != 1").shuffle(exact=True)):
        (batch,) = elements(variant.batch(8))
        assert batch["blob"] == [blobs[row] for row in batch["id"]]


def test_fragments_may_have_different_dictionaries(write, root, open_feed):
    def words(*values):
        return pa.table({"word": pa.array(values).dictionary_encode()})

    name = write(words("a", "b", "a"))
    lance.write_dataset(words("c", "b", "d"), root / name, mode="append")
    found = elements(open_feed(name).batch(2))
    assert [batch["word"] for batch in found] == [[b"a", b"b"], [b"a", b"c"], [b"b", b"d"]]


@pytest.mark.parametrize(
    ("extension", "storage", "metadata", "row", "message"),
    [
        ("ray.data.arrow_variable_shaped_tensor", RAY_VARIABLE, b"2", variable([1], [1]), "rank 1"),
        (
            "arrow.variable_shape_tensor",
            ARROW_VARIABLE,
            b"{}",
            variable([1], [2, 2]),
            "but 1 values",
        ),
        ("ray.data.arrow_tensor", pa.list_(pa.int64()), b"[2, 3]", [1, 2], "has 2 values"),
    ],
)
def test_a_row_of_the_wrong_shape_names_its_column(
    feed, extension, storage, metadata, row, message
):
    schema = pa.schema([extension_field("boxes", storage, extension, metadata)])
    with pytest.raises(ValueError, match=f"column 'boxes'.*{message}"):
        elements(feed(pa.table([[row]], schema=schema)).batch(1))


class Tripwire:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_type_with_no_tensor_form_matters_only_if_selected(feed, tmp_path):
    pickled = pickle.dumps(Tripwire(tmp_path / "unpickled"), protocol=0)
    ray = extension_field("ray", pa.list_(pa.int64()), "ray.data.arrow_tensor", pickled)
    schema = pa.schema([("id", pa.int64()), ("nothing", pa.null()), ray])
    dataset = feed(pa.table([[1], [None], [[1]]], schema=schema))
    with pytest.raises(ValueError, match="'nothing' has type null.*select"):
        iter(dataset)
    with pytest.raises(ValueError, match="'ray'.*metadata is not JSON"):
        iter(dataset.select(["ray"]))
    assert elements(dataset.fill_null(0).select(["id"])) == [{"id": 1}]
    assert not (tmp_path / "unpickled").exists()


def test_extensions_that_the_process_has_registered_read_the_same(every_type, root):
    assert run_program("client/registered_extension", root / every_type).strip() == str(
        CASES["ray_tensor"].expected[:2]
    )


def expected_list(kind, values):
    """What a list of values becomes, worked out row by row."""
    if pa.types.is_struct(kind):
        return {f.name: expected_list(f.type, [v and v[f.name] for v in values]) for f in kind}
    if pa.types.is_map(kind):
        entry = pa.struct({"key": kind.key_type, "value": kind.item_type})
        rows = [[{"key": key, "value": item} for key, item in value or []] for value in values]
        return expected_list(pa.list_(entry), rows)
    if pa.types.is_nested(kind):
        absent = [None] * getattr(kind, "list_size", 0)
        rows = [expected_list(kind.value_type, absent if v is None else v) for v in values]
        return gathered(expected_list(kind.value_type, []), rows)
    fill = b"" if kind in (pa.string(), pa.large_binary()) else 1
    return [fill if v is None else v.encode() if isinstance(v, str) else v for v in values]


def gathered(shape, rows):
    if isinstance(shape, dict):
        return {key: gathered(shape[key], [row[key] for row in rows]) for key in shape}
    return rows


@settings(max_examples=sized(25, long=100))
@given(data=st.data())
def test_random_nested_types_match_to_pylist(data, write, root, open_feed):
    kind = data.draw(nested_types)
    values = data.draw(st.lists(values_of(kind), min_size=1, max_size=7))
    table = pa.table({"id": range(len(values)), "c": pa.array(values, kind)})
    try:
        name = write(table, data_storage_version="2.2", max_rows_per_file=4)
        stored = lance.dataset(root / name).to_table()["c"].to_pylist()
    except BaseException:  # Lance cannot store every type
        assume(False)
    dataset = open_feed(name).fill_null(1).shuffle().batch(3)
    for batch in map(plain, dataset):
        assert batch["c"] == expected_list(kind, [stored[row] for row in batch["id"]])
