"""Static shapes, sparse and ragged tensors, and traced functions."""

import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from support.lazy import keras, tf
from support.tables import numbered
from support.tensors import elements, ids, plain
from support.tiers import mainly_stream


@pytest.fixture
def rows(feed):
    return feed(numbered(5))


def test_pad_gives_static_shapes_and_a_mask(rows):
    dataset = rows.select(["tokens"]).pad({"tokens": 2}, value=-1, truncate=True, mask=True)
    dataset = dataset.batch(3, pad_remainder=True)
    assert {name: spec.shape for name, spec in dataset.element_spec.items()} == {
        "tokens": (3, 2),
        "tokens_mask": (3, 2),
        "_valid": (3,),
    }


def test_a_row_that_is_too_long_is_an_error(rows):
    with pytest.raises(tf.errors.InvalidArgumentError, match="`tokens` has a row longer than 2"):
        elements(rows.pad({"tokens": 2}).batch(5))


@mainly_stream
def test_ignore_errors_skips_the_batch_and_ends(rows):
    dataset = rows.pad({"tokens": 2}).batch(2).ignore_errors()
    assert [batch["id"] for batch in elements(dataset)] == [[0, 1], [4]]


def test_to_sparse(rows):
    batch = next(iter(rows.to_sparse(["tokens"]).batch(3)))["tokens"]
    assert isinstance(batch, tf.SparseTensor)
    assert plain(tf.sparse.to_dense(batch)) == [[0, 0], [1, 0], [2, 2]]
    one_by_one = [plain(tf.sparse.to_dense(row["tokens"])) for row in rows.to_sparse("tokens")]
    assert one_by_one == [[], [1], [2, 2], [3, 3, 3], []]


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


@pytest.mark.slow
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


@mainly_stream
def test_ignore_errors_loses_only_the_bad_row(feed):
    dataset = feed(pa.table({"id": [0, 1, None, 3]}))
    assert ids(dataset.ignore_errors()) == [0, 1, 3]
