"""Nulls, padding, sparse tensors and the structure of elements."""

import datetime

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import lancefeed
from support.tables import numbered
from support.tensors import elements, plain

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


@pytest.mark.both_transports
def test_a_null_integer_is_an_error_that_names_the_remedy(nulls):
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"""'meta.a' has a null.*\{"meta.a": 0"""
    ):
        elements(nulls.select(["meta"]).batch(3))


@pytest.mark.both_transports
def test_strings_stay_strings_when_a_batch_is_all_null(nulls):
    assert elements(nulls.select(["word"]).batch(2)) == [{"word": [b"A", b""]}, {"word": [b""]}]


@pytest.mark.both_transports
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


@pytest.mark.both_transports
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


def test_pad_gives_static_shapes_and_a_mask(rows):
    dataset = rows.select(["tokens"]).pad({"tokens": 2}, value=-1, truncate=True, mask=True)
    dataset = dataset.batch(3, pad_remainder=True)
    assert {name: spec.shape for name, spec in dataset.element_spec.items()} == {
        "tokens": (3, 2),
        "tokens_mask": (3, 2),
        "_valid": (3,),
    }
    assert elements(dataset)[1] == {
        "tokens": [[3, 3], [-1, -1], [-1, -1]],
        "tokens_mask": [[True, True], [False, False], [False, False]],
        "_valid": [True, True, False],
    }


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


def test_a_row_that_is_too_long_is_an_error(rows):
    with pytest.raises(tf.errors.InvalidArgumentError, match="`tokens` has a row longer than 2"):
        elements(rows.pad({"tokens": 2}).batch(5))


@pytest.mark.both_transports
def test_ignore_errors_skips_the_batch_and_ends(rows):
    dataset = rows.pad({"tokens": 2}).batch(2).ignore_errors()
    assert [batch["id"] for batch in elements(dataset)] == [[0, 1], [4]]


def test_to_sparse(rows):
    batch = next(iter(rows.to_sparse(["tokens"]).batch(3)))["tokens"]
    assert isinstance(batch, tf.SparseTensor)
    assert plain(tf.sparse.to_dense(batch)) == [[0, 0], [1, 0], [2, 2]]
    one_by_one = [plain(tf.sparse.to_dense(row["tokens"])) for row in rows.to_sparse("tokens")]
    assert one_by_one == [[], [1], [2, 2], [3, 3, 3], []]


def test_as_supervised_reads_only_its_columns_and_later_calls_push_down(rows):
    dataset = rows.as_supervised(["tokens"], "id").filter("text != 'row 0'")
    dataset = dataset.shuffle(seed=1).batch(4).split(2, 1)
    assert dataset.schema.names == ["tokens", "id"]
    ((x, y),) = elements(dataset)
    assert len(y) == 2 and x == {"tokens": [[i] * (i % 4) for i in y]}


def test_a_traced_yield_fn_sees_finished_batches(rows):
    dataset = rows.as_supervised(
        ["tokens", "text"], "id", yield_fn=lambda x, y: ([x["text"], x["tokens"].row_lengths()], y)
    )
    assert elements(dataset.batch(2))[1] == (([b"row 2", b"row 3"], [2, 3]), [2, 3])


def test_a_python_yield_fn_gets_numpy(write, root):
    def work(x, y):
        assert isinstance(y, np.ndarray)
        return [x * 2, np.array([f"#{i}" for i in y])], np.sqrt(y * y)

    signature = (
        [tf.RaggedTensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.string)],
        tf.TensorSpec([None], tf.float32),
    )
    dataset = lancefeed.from_lance(root / write(numbered(3)))
    dataset = dataset.as_supervised("tokens", "id", yield_fn=work, output_signature=signature)
    assert elements(dataset.batch(2))[0] == (([[], [2]], [b"#0", b"#1"]), [0, 1])


def test_padding_that_the_model_would_train_on_is_refused(rows):
    with pytest.raises(ValueError, match="weights='_valid'"):
        iter(rows.batch(2, pad_remainder=True).as_supervised("tokens", "id"))


def test_ragged_values_are_first_class_inside_structs(feed):
    dataset = feed(pa.table({"s": [{"ragged": [i] * i} for i in range(4)]})).batch(4, True)
    expected = [[], [1], [2, 2], [3, 3, 3]]

    @tf.function
    def first(batches):
        return next(iter(batches))["s"]["ragged"]

    assert first(dataset).to_list() == expected
    operations = first.get_concrete_function(dataset).graph.get_operations()
    (iterator,) = [op for op in operations if op.type.startswith("AnonymousIterator")]
    assert "TFT_RAGGED" in str(iterator.node_def.experimental_type)
    moved = dataset.apply(tf.data.experimental.prefetch_to_device("/cpu:1"))
    assert elements(moved) == [{"s": {"ragged": expected}}]
    strategy = tf.distribute.MirroredStrategy(["/cpu:0", "/cpu:1"])
    (batch,) = dataset.distribute(strategy)
    sums = strategy.run(tf.function(lambda b: tf.reduce_sum(b["s"]["ragged"], 1)), (batch,))
    assert plain(strategy.experimental_local_results(sums)) == ([0, 1], [4, 9])


def test_keras_trains_on_padded_tokens_with_one_xla_compilation(feed):
    tokens = [[1 + i % 2] * (1 + i % 5) for i in range(70)]
    dataset = feed(pa.table({"tokens": tokens, "label": [i % 2 for i in range(70)]}))
    dataset = dataset.pad({"tokens": 5}).shuffle().batch(16, pad_remainder=True)
    shapes = []

    class Spy(keras.layers.Layer):
        def call(self, x):
            shapes.append(tuple(x.shape))
            return x

    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input([5], dtype="int64"),
            Spy(),
            layers.Embedding(3, 4),
            layers.Flatten(),
            layers.Dense(1, "sigmoid"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy", jit_compile=True)
    shapes.clear()
    losses = model.fit(
        dataset.as_supervised("tokens", "label", "_valid"), epochs=4, shuffle=False, verbose=0
    ).history["loss"]
    tf.random.set_seed(None)
    # XLA compiles once for each shape that it meets.
    assert model.jit_compile and set(shapes) == {(16, 5)}
    assert losses[-1] < losses[0] / 4
