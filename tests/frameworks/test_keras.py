"""Keras on the back ends that are not TensorFlow."""

import json

import pyarrow as pa
import pytest

import lancefeed
from support.arrays import flat, ids
from support.processes import run_program
from support.ranks import last_lines


@pytest.fixture(scope="module")
def uri(write, worker):
    x = pa.FixedSizeListArray.from_arrays(pa.array(range(32), pa.float32()), 1)
    return f"{worker.url}/{write(pa.table({'id': range(32), 'x': x}))}"


def epochs(uri, numbers):
    return flat(ids(lancefeed.Feed(uri).shuffle(seed=1).batch(8).epoch(n)) for n in numbers)


@pytest.mark.parametrize("back_end", ["torch", pytest.param("jax", marks=pytest.mark.slow)])
def test_fit_takes_a_feed_or_a_dataset(uri, back_end, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", back_end)
    printed = run_program("frameworks/keras_fit", uri, tmp_path, framework="torch")
    assert json.loads(printed) == [epochs(uri, [0, 1, 2]), epochs(uri, [1, 2])]


@pytest.mark.slow
def test_keras_distribution_shards_a_plain_batch_and_not_a_split(uri, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    first, second = last_lines(2, "frameworks/keras_distribution", uri, framework="jax")
    assert [a + b for a, b in zip(first, second, strict=True)] == epochs(uri, [1])


@pytest.mark.slow
def test_epochs_of_whole_executions_and_keras_2(uri):
    steps = epochs(uri, range(9))
    found = json.loads(run_program("frameworks/keras_executions", uri, framework="tensorflow"))
    assert found == [steps[24:36], steps[20:30], steps[4:12], steps[8:12]]
