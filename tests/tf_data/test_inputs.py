"""What people bring from other tf.data programs."""

import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from support import arrays
from support.lazy import keras, tf
from support.tables import numbered
from support.tensors import elements
from support.tiers import mainly_stream


def test_padded_batch_and_bucketing_take_rows_with_a_list(feed):
    rows = feed(numbered(4)).select(["id", "tokens"])
    assert rows.element_spec["tokens"] == tf.RaggedTensorSpec([None], tf.int32, 0, tf.int64)
    (batch,) = elements(rows.padded_batch(4))
    assert batch["tokens"] == [[0, 0, 0], [1, 0, 0], [2, 2, 0], [3, 3, 3]]
    pairs = rows.as_supervised("tokens", "id").bucket_by_sequence_length(
        lambda x, y: tf.size(x), [2], [2, 2]
    )
    assert [tuple(pair) for pair in elements(pairs)] == [
        ([[0], [1]], [0, 1]),
        ([[2, 2, 0], [3, 3, 3]], [2, 3]),
    ]


def test_tensors_are_numbers(write, worker):
    uri = f"{worker.url}/{write(pa.table({'x': [[1], [2]], 's': ['a', None]}))}"
    rows = lancefeed.from_lance(uri, timeout=tf.constant(3.0)).fill_null({"s": tf.constant("?")})
    rows = rows.pad({"x": [tf.constant(2)]}, value=tf.Variable(-1), truncate=tf.constant(True))
    assert elements(rows) == [{"x": [1, -1], "s": b"a"}, {"x": [2, -1], "s": b"?"}]
    for call in (lambda: rows.batch(2, "no"), lambda: rows.shuffle(9, 1, "no")):
        with pytest.raises(ValueError, match="True or False"):
            call()


@mainly_stream
def test_left_truncation_and_copies_match_feed_and_survive_a_decoder(write, worker, transport):
    jpeg = tf.io.encode_jpeg(tf.zeros([2, 2, 3], tf.uint8)).numpy()
    lists = [[[1], [2, 3, 4], [5]], [], [[6, 7, 8]]]
    feed = lancefeed.Feed(f"{worker.url}/{write(pa.table({'jpeg': [jpeg] * 3, 'y': lists}))}")
    feed = feed.pad({"y": [2, 2]}, truncate="left", mask=True).batch(8, pad_remainder="repeat")
    dataset = feed.split(2, transport == "graph").to_tf(transport)
    assert elements(dataset) == arrays.elements(feed.split(2, transport == "graph"))
    assert dataset.element_spec["y"].shape == [4, 2, 2] and dataset.element_spec[
        "_valid"
    ].shape == [4]
    assert [tf.io.decode_jpeg(each).shape for each in next(iter(dataset))["jpeg"]] == [
        [2, 2, 3]
    ] * 4


@pytest.mark.slow
def test_the_recipe_for_evaluating_padded_batches_gives_the_true_figures(feed):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(37, 4)).astype(np.float32), rng.integers(0, 3, 37)
    rows = feed(pa.table({"x": pa.FixedSizeListArray.from_arrays(x.ravel(), 4), "y": y}))
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(3, "softmax")])
    loss = "sparse_categorical_crossentropy"
    model.compile(loss=loss, weighted_metrics=["accuracy", loss])
    padded = rows.batch(32, pad_remainder=True).as_supervised("x", "y", weights="_valid")
    found = model.evaluate(padded, return_dict=True, verbose=0)
    scores = model.predict(rows.as_supervised("x").batch(32), verbose=0)
    assert found["accuracy"] == pytest.approx(np.mean(scores.argmax(1) == y))
    assert found[loss] == pytest.approx(-np.log(scores[np.arange(37), y]).mean(), rel=1e-5)
