"""tf.data and Feed give the same batches."""

import copy
import pickle
from contextlib import suppress

import lance
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lancefeed
from support import arrays, model, tensors
from support.column_cases import CASES
from support.growing import Growing
from support.lazy import keras, tf
from support.nested_columns import nested_types, values_of
from support.tables import documents, numbered
from support.tiers import both_transports, cases, mainly_graph, mainly_stream, sized

RAGGED = [name for name, case in CASES.items() if "None" in str(case.tensor)]
SIZES = {name: [2] * str(CASES[name].tensor).count("None") for name in RAGGED}
SIZES |= {"list_of_structs": None, "map": 1}
ONE_OF_EACH_KIND = ["uint64", "bool", "bfloat16", "string", "list_of_lists", "matrix", "map"]
OPTIONS = {"data_storage_version": "2.2", "max_rows_per_file": 4}
CHAINS = {
    "rows": lambda f: f,
    "uneven split": lambda f: (
        f.filter("id != 4").shuffle(seed=3).batch(6).repeat(2).epoch(1).split(3, 0)
    ),
    "longest": lambda f: f.select(RAGGED).pad(dict.fromkeys(RAGGED), value=1, mask=True).batch(2),
    "longest rows": lambda f: f.select(RAGGED).pad(dict.fromkeys(RAGGED)),
    "cut": lambda f: (
        f.fill_null({"list": 7}, mask=True)
        .pad(SIZES, truncate=True, mask=True)
        .batch(8, pad_remainder=True)
        .split(2, 0)
    ),
    "padded split": lambda f: f.batch(8, pad_remainder=True).split(2, 1),
    "filled": lambda f: f.fill_null(3).fill_null("?").batch(4).as_supervised(list(CASES), "id"),
}


def form_of(value):
    if isinstance(value, tf.RaggedTensor | lancefeed.Ragged):
        return ["ragged", form_of(value.values)]
    array = value.numpy() if isinstance(value, tf.Tensor) else value
    return "bytes" if isinstance(array, bytes) else [str(array.dtype), array.shape]


def assert_same(feed, transport="stream"):
    ours, theirs = list(feed), list(feed.to_tf(transport))
    assert len(ours) == len(feed) > 0
    np.testing.assert_equal(arrays.elements(ours), tensors.elements(theirs))
    for pair in zip(*map(tf.nest.flatten, (ours, theirs)), strict=True):
        assert form_of(pair[0]) == form_of(pair[1])


def described(spec):
    is_ragged = isinstance(spec, tf.RaggedTensorSpec)
    dims = spec.shape[1:].as_list()
    assert is_ragged == (None in dims)
    if is_ragged:
        assert spec.row_splits_dtype == tf.int64
        assert spec.ragged_rank == len(dims) - dims[::-1].index(None)
    return f"{spec.dtype.name} {dims}"


def test_every_type_has_its_spec(every_type, open_dataset):
    specs = open_dataset(every_type).batch(2).element_spec
    found = {name: tf.nest.map_structure(described, specs[name]) for name in CASES}
    assert found == {name: case.tensor for name, case in CASES.items()}


@cases(
    "chain",
    "rows",
    "uneven split",
    "longest",
    "cut",
    slow=["longest rows", "padded split", "filled"],
)
def test_every_type_has_the_same_values_shapes_and_dtypes(every_type, worker, chain):
    assert_same(CHAINS[chain](lancefeed.Feed(f"{worker.url}/{every_type}")))


@pytest.mark.slow
@pytest.mark.parametrize("chain", ["uneven split", "filled"])
def test_every_type_is_the_same_on_the_graph_transport(every_type, worker, chain):
    assert_same(CHAINS[chain](lancefeed.Feed(f"{worker.url}/{every_type}")), "graph")


@settings(max_examples=sized(2, long=25))
@given(data=st.data())
def test_random_nested_types_are_the_same(data, write, root):
    columns = {}
    for kind in data.draw(st.lists(nested_types, min_size=5, max_size=5)):
        column = pa.array(data.draw(st.lists(values_of(kind), min_size=5, max_size=5)), kind)
        with suppress(BaseException):  # Lance refuses some types by panicking
            lance.dataset(root / write(pa.table({"c": column}), **OPTIONS)).to_table()
            columns[f"c{len(columns)}"] = column
    table = pa.table({"id": range(5), **columns})
    assert_same(
        lancefeed.Feed(root / write(table, **OPTIONS)).fill_null(1).shuffle().batch(3).epoch(0)
    )


@mainly_stream
def test_a_keras_model_and_ragged_tensors_are_written_back(write, worker, root, transport):
    name = write(pa.table({"x": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]}))
    rows = lancefeed.from_lance(f"{worker.url}/{name}", transport=transport)
    model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="ones")])
    padded = rows.pad({"x": 2}).batch(2, pad_remainder=True).as_supervised("x")
    assert padded.write_columns("sum", model, to=root / name) == 3
    rows.batch(2).write_columns("last", lambda batch: batch["x"][:, 1:], to=root / name)
    found = lancefeed.Feed(root / name).head().to_pydict()
    assert (found["sum"], found["last"]) == ([3, 7, 11], [[2], [4], [6]])


def test_random_chains_give_what_the_model_does(write, worker):
    uris = [f"{worker.url}/{write(table)}" for table in model.tables()]
    tried = model.check_framework("tensorflow", *uris, range(sized(8, long=32)))
    assert tried == model.FRAMEWORKS["tensorflow"]


@mainly_stream
def test_a_dataset_can_be_copied_and_pickled(feed):
    dataset = feed(numbered(20)).shuffle(seed=1).batch(4).epoch(3)
    twins = copy.copy(dataset), copy.deepcopy(dataset), pickle.loads(pickle.dumps(dataset))
    for twin in twins:
        assert isinstance(twin, lancefeed.LanceDataset) and twin.explain() == dataset.explain()
    assert tensors.ids(twins[-1]) == tensors.ids(dataset)


def language_chains(web, code):
    packed = [each.pack("tokens", 16, eos=2).shuffle(seed=1) for each in (web, code)]
    return {
        "packed": lancefeed.mix(packed, [7, 3]).batch(6).split(2, 1).skip(10**6).take(5),
        "bucketed": web.batch(8, bucket_by="tokens", boundaries=[8, 32]).split(8, 1),
        "transformed": web.select({"text": "CAST(id AS string)"})
        .transform("letters")
        .transform("seeded")
        .batch(9),
    }


@mainly_graph
@cases("name", "packed", slow=["bucketed", "transformed"])
def test_shaped_rows_are_the_same(write, worker, start_worker, transport, name):
    urls = worker.url, start_worker().url if name == "packed" else worker.url
    sources = [lancefeed.Feed(f"{url}/{write(documents(60, n))}") for n, url in enumerate(urls)]
    found = language_chains(*(source.to_tf(transport) for source in sources))[name]
    assert isinstance(found, lancefeed.LanceDataset)
    assert tensors.elements(found) == arrays.elements(language_chains(*sources)[name])


@mainly_graph
def test_every_type_can_be_mixed(every_type, worker, transport):
    rows = lancefeed.Feed(
        f"{worker.url}/{every_type}", columns=["id", *sized(ONE_OF_EACH_KIND, long=CASES)]
    )
    mixed = lancefeed.mix([rows.filter("id < 4"), rows.filter("id > 3")], [1, 3]).batch(5).take(2)
    found = tensors.elements(mixed.to_tf(transport))
    np.testing.assert_equal(found, arrays.elements(mixed))
    by_id = arrays.elements(rows.batch(9))[0]["list_of_lists"]
    assert found[1]["list_of_lists"] == [by_id[row] for row in found[1]["id"]]


@mainly_graph
def test_images_are_the_same(write, worker, transport):
    jpeg = tf.io.encode_jpeg(np.arange(3000, dtype=np.uint8).reshape(20, 50, 3)).numpy()
    feed = lancefeed.Feed(f"{worker.url}/{write(pa.table({'image': [jpeg, jpeg, b'junk', jpeg]}))}")
    feed = feed.decode_image("image", (4, 6), crop="random").batch(1).epoch(1)
    dataset = feed.to_tf(transport)
    assert dataset.element_spec["image"] == tf.TensorSpec([None, 4, 6, 3], tf.uint8)
    assert tensors.elements(dataset.ignore_errors()) == arrays.elements(
        [*feed.take(2), *feed.skip(3)]
    )


def test_xla_compiles_once_for_each_boundary(feed):
    batches = (
        feed(documents(64, 0))
        .select("tokens")
        .batch(8, True, bucket_by="tokens", boundaries=[8, 16, 32])
    )
    step = tf.function(lambda batch: tf.reduce_sum(batch["tokens"]), jit_compile=True)
    assert sum(int(step(batch)) for batch in batches) == sum(
        map(sum, documents(64, 0)["tokens"].to_pylist())
    )
    assert step.experimental_get_tracing_count() == 3


@pytest.mark.slow
@both_transports
def test_chosen_rows_are_the_same(root, worker, transport):
    table = Growing(root / f"chosen-{transport}", uri=f"{worker.url}/chosen-{transport}")
    state = table.feed().shuffle().batch(4).repeat().state(5)
    table.append(9)
    rows, budget = table.feed(), {"bucket_by": "tokens", "boundaries": [3, 9], "budget": 24}
    for feed in (
        rows.shuffle().batch(4).repeat().resume(state, follow=True).split(2, 1).take(30),
        rows.resample(by="group").shuffle().batch(4, pad_remainder=True, group_by="group"),
        lancefeed.mix([rows, rows.shuffle()], [1, 2]).batch(2, **budget).split(2, 0).take(30),
    ):
        np.testing.assert_equal(tensors.elements(feed.to_tf(transport)), arrays.elements(feed))


@mainly_stream
def test_images_of_several_sizes_are_dense(feed):
    png = tf.io.encode_png(tf.ones([8, 8, 3], tf.uint8)).numpy()
    table = pa.table({"image": [png] * 6, "height": [9, 20] * 3, "width": [20, 9] * 3})
    batches = feed(table).decode_image("image", [(4, 6), (6, 4)]).batch(3)
    assert batches.element_spec["image"] == tf.TensorSpec([None, None, None, 3], tf.uint8)
    found = sorted((*batch["image"].shape, np.mean(batch["image"])) for batch in batches)
    assert found == [(3, 4, 6, 3, 1), (3, 6, 4, 3, 1)]


@mainly_graph
def test_a_null_is_named_by_its_row(feed):
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"""'x' has a null.*\{"x": 0.*_rowid 6 of dataset"""
    ):
        list(feed(pa.table({"x": [*range(6), None, 7]})).shuffle().batch(2))
