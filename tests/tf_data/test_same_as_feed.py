"""tf.data and Feed give the same batches."""

import copy
import pickle

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import lancefeed
from support import arrays, tensors
from support.column_cases import CASES, table_of
from support.tables import numbered

RAGGED = [name for name, case in CASES.items() if "None" in str(case.tensor)]
SIZES = {name: [2] * str(CASES[name].tensor).count("None") for name in RAGGED}
SIZES |= {"list_of_structs": None, "map": 1}
CHAINS = {
    "rows": lambda f: f,
    "shuffled": lambda f: f.filter("id != 4").shuffle(seed=3).batch(3).repeat(2).epoch(1),
    "uneven split": lambda f: f.batch(8).split(4, 1),
    "padded split": lambda f: (
        f.fill_null({"list": 7}, mask=True).batch(8, pad_remainder=True).split(2, 0)
    ),
    "longest": lambda f: f.pad(dict.fromkeys(RAGGED), value=1, mask=True).batch(2),
    "longest rows": lambda f: f.select(RAGGED).pad(dict.fromkeys(RAGGED)),
    "cut": lambda f: (
        f.pad(SIZES, truncate=True, mask=True).batch(8, pad_remainder=True).split(2, 1)
    ),
    "filled": lambda f: f.fill_null(3).fill_null("?").batch(4).as_supervised(list(CASES), "id"),
}


@pytest.fixture(scope="module")
def every_type(write, worker):
    table = table_of(CASES, repeats=3).append_column("id", pa.array(range(9)))
    return f"{worker.url}/{write(table, max_rows_per_file=4, data_storage_version='2.2')}"


def form_of(value):
    if isinstance(value, tf.RaggedTensor | lancefeed.Ragged):
        return ["ragged", form_of(value.values)]
    array = value.numpy() if isinstance(value, tf.Tensor) else value
    return "bytes" if isinstance(array, bytes) else [str(array.dtype), array.shape]


@pytest.mark.parametrize("chain", CHAINS)
def test_every_type_has_the_same_values_shapes_and_dtypes(every_type, chain):
    feed = CHAINS[chain](lancefeed.Feed(every_type))
    ours, theirs = list(feed), list(feed.to_tf())
    assert len(ours) == len(feed) > 0
    np.testing.assert_equal(arrays.elements(ours), tensors.elements(theirs))
    for pair in zip(*map(tf.nest.flatten, (ours, theirs)), strict=True):
        assert form_of(pair[0]) == form_of(pair[1])


@pytest.mark.both_transports
def test_a_dataset_can_be_copied_and_pickled(feed):
    dataset = feed(numbered(20)).shuffle(seed=1).batch(4).epoch(3)
    expected = tensors.ids(dataset)
    for twin in (copy.copy(dataset), copy.deepcopy(dataset), pickle.loads(pickle.dumps(dataset))):
        assert isinstance(twin, lancefeed.LanceDataset) and tensors.ids(twin) == expected
