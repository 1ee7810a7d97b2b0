"""`tf.train.Checkpoint`, and Ctrl-C inside an iterator."""

import json

import pytest

import lancefeed
from support.lazy import tf
from support.processes import run_program
from support.tables import embeddings, numbered
from support.tensors import ids
from support.tiers import mainly_stream, sized


def chain(dataset, filter="id % 7 > 0", seed=3, batch=8):
    return dataset.filter(filter).shuffle(seed=seed).batch(batch).repeat(2)


@pytest.fixture(scope="module")
def name(write):
    return write(numbered(30), max_rows_per_file=11)


@mainly_stream
def test_a_checkpoint_from_any_step_restores_in_a_new_process(write, worker, transport, tmp_path):
    table = embeddings(28, width=75_000).append_column("tokens", numbered(28)["tokens"])
    uri = f"{worker.url}/{write(table)}"  # rows of 300 kB, so that there are several chunks
    dataset = lancefeed.from_lance(uri, transport=transport).shuffle(seed=1).batch(6).repeat(2)
    ids(dataset)
    iterator, expected, steps = iter(dataset), [], sized([0, 7], long=range(len(dataset)))
    for step in range(len(dataset)):
        if step in steps:
            tf.train.Checkpoint(data=iterator).write(f"{tmp_path}/{step}")
        expected.append(next(iterator)["id"].numpy().tolist())
    arguments = "tf_data/restore", uri, transport, tmp_path, *steps
    found, following = json.loads(run_program(*arguments, framework="tensorflow"))
    assert found == [expected[step:] for step in steps]
    assert following == ids(dataset)


@pytest.mark.parametrize("rows_in_chunk", [4, pytest.param(14, marks=pytest.mark.slow)])
def test_a_checkpoint_outlives_a_change_of_the_chunks(feed, tmp_path, monkeypatch, rows_in_chunk):
    """Format 1 was written with smaller ones."""
    rows = feed(embeddings(100)).shuffle(seed=1)
    with monkeypatch.context() as patched:
        patched.setattr("lancefeed_core.planning.pieces._CHUNK_BYTES", rows_in_chunk * 1032)
        patched.setattr("lancefeed_core.planning.pieces._CHUNK_BYTES_PER_COLUMN", 1)
        iterator = iter(rows.batch(4))
        next(iterator)
        path = tf.train.Checkpoint(data=iterator).write(f"{tmp_path}/saved")
    restored = iter(rows.batch(4))
    tf.train.Checkpoint(data=restored).read(path).assert_consumed()
    assert ids(restored) == ids(rows.batch(4).epoch(0).skip(1))


@mainly_stream
def test_a_checkpoint_from_another_order_is_refused(name, open_dataset, tmp_path):
    iterator = iter(chain(open_dataset(name)).repeat())
    next(iterator)
    path = tf.train.Checkpoint(data=iterator).write(f"{tmp_path}/saved")
    other = iter(chain(open_dataset(name), seed=4).repeat())
    with pytest.raises(tf.errors.InvalidArgumentError, match="checkpoint is from another"):
        tf.train.Checkpoint(data=other).read(path)


def test_an_element_that_ctrl_c_drops_comes_again(feed, monkeypatch):
    from tensorflow.python.data.ops.iterator_ops import OwnedIterator

    dataset = feed(numbered(12)).select("id").shuffle(seed=1).batch(2)
    iterator, real = iter(dataset), OwnedIterator._next_internal
    found = [next(iterator)["id"].numpy().tolist()]

    def interrupted(self):
        real(self)
        raise KeyboardInterrupt  # as when the op returns to Python

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(OwnedIterator, "_next_internal", interrupted)
        next(iterator)
    assert found + ids(iterator) == ids(dataset.epoch(0)) and iterator.state()["step"] == 6
