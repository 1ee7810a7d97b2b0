"""What tf.data adds to reading: large values, its own iterators and its own errors."""

import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from support.mistakes import MISTAKES
from support.tables import embeddings, numbered
from support.tensors import elements
from support.tiers import both_transports, mainly_graph, mainly_stream


@pytest.mark.slow
@both_transports
def test_a_batch_of_64_mib_arrives_whole(feed):
    table = embeddings(66_000)
    first, rest = feed(table).batch(65_536)
    found = np.concatenate([first["x"], rest["x"]])
    assert np.array_equal(found.ravel(), table["x"].chunk(0).values.to_numpy())


@mainly_graph
def test_a_row_of_9_mib_arrives_whole(feed):
    rows = [b"small", np.random.default_rng(0).bytes(9 << 20), b""]
    assert elements(feed(pa.table({"data": rows})).batch(2)) == [
        {"data": rows[:2]},
        {"data": [b""]},
    ]


@mainly_stream
def test_two_iterators_over_one_dataset_do_not_disturb_each_other(scaled, open_dataset):
    dataset = open_dataset(scaled).batch(5000).map(lambda batch: batch["id"][0])
    ahead, behind = iter(dataset), iter(dataset)
    assert [int(next(ahead)) for _ in range(10)] == list(range(0, 50_000, 5000))
    pairs = [(int(a), int(b)) for a, b in zip(ahead, behind, strict=False)]
    assert pairs == [(row + 50_000, row) for row in range(0, 150_000, 5000)]


@pytest.fixture(scope="module")
def small(write, worker):
    return lancefeed.from_lance(f"{worker.url}/{write(numbered(10))}")


@pytest.mark.parametrize(("call", "message"), MISTAKES)
def test_a_mistake_raises_at_its_call(small, call, message):
    with pytest.raises(ValueError, match=message):
        call(small)


def test_the_options_of_from_lance_are_those_of_a_feed(write, root):
    options = {"columns": ["id"], "filter": "id > 0", "batch_size": 2, "version": 1}
    dataset = lancefeed.from_lance(root / write(numbered(4)), **options)
    assert (dataset.version, dataset.num_rows, len(dataset)) == (1, 3, 2)
    assert elements(dataset) == [{"id": [1, 2]}, {"id": [3]}]
    assert dataset.stats()["route"] == "embedded" and dataset.stats()["rows"] >= 3
