"""What users stored with a release opens in every later one. Never rewrite the files in stored/."""

import json

import pytest

import lancefeed
from lancefeed._feed import feed_of
from support import arrays
from support.lazy import tf
from support.processes import REPOSITORY, WorkerProcess
from support.stored import (
    checkpointed_draws,
    checkpointed_mix,
    checkpointed_split,
    format_3_fingerprint,
)
from support.tensors import ids

STORED = REPOSITORY / "tests/stored/format1"
FINGERPRINT = "ee2a3d29bf504cc1aaa19cce"
AFTER_STEP_20 = [[2, 6], [36, 24], [39, 9]]


@pytest.fixture(scope="module")
def stored_worker():
    started = WorkerProcess(STORED.parent)
    yield started
    started.kill()


def chain(uri, **options):
    rows = lancefeed.from_lance(uri, **options).filter("id % 7 > 0").select(["id", "tokens"])
    return rows.shuffle(seed=11).batch(2).repeat()


def next_ids(iterator, steps):
    """In one graph, which is several times as fast as calls from Python."""

    def take(_):
        return next(iterator)["id"]

    rows = tf.RaggedTensorSpec([None], tf.int64, ragged_rank=0)
    taken = tf.function(lambda: tf.map_fn(take, tf.range(steps), fn_output_signature=rows))
    return taken().to_list()


def as_feed(dataset):
    return feed_of(dataset._run)


def test_a_format_1_state_resumes():
    state = json.loads((STORED / "state.json").read_text())
    assert ids(chain(STORED / "rows").resume(state).take(3)) == AFTER_STEP_20
    assert format_3_fingerprint(chain(STORED / "rows", version=2)) == FINGERPRINT


@pytest.mark.parametrize("written_with", ["stream", "graph"])
def test_a_stored_iterator_checkpoint_restores(stored_worker, written_with):
    dataset = chain(f"{stored_worker.url}/format1/rows", version=2, transport=written_with)
    iterator = iter(dataset)
    tf.train.Checkpoint(data=iterator).read(str(STORED / written_with)).assert_consumed()
    steps = 6000  # past all that the checkpoint had buffered
    found = next_ids(iterator, steps)
    assert found[:3] == AFTER_STEP_20 and found == arrays.ids(
        as_feed(dataset).epoch(0).skip(20).take(steps)
    )


@pytest.mark.parametrize("written_with", ["stream", "graph"])
def test_a_stored_checkpoint_of_a_mix_restores(stored_worker, written_with):
    dataset = checkpointed_mix(stored_worker.url, written_with)
    iterator = iter(dataset)
    path = str(STORED.parent / f"format2/mix_{written_with}")
    tf.train.Checkpoint(data=iterator).read(path).assert_consumed()
    steps = 5200  # past all that the checkpoint had buffered
    found = next_ids(iterator, steps)
    assert found[:3] == [[3, 38, 37], [6, 11, 22], [34, 9, 12]]
    assert found == arrays.ids(as_feed(dataset).epoch(0).skip(20).take(steps))


@pytest.mark.parametrize("written_with", ["stream", "graph"])
def test_a_stored_checkpoint_of_a_later_epoch_restores(stored_worker, written_with):
    dataset = checkpointed_split(stored_worker.url, written_with)
    iterator, path = iter(dataset), STORED.parent / f"format4/{written_with}"
    tf.train.Checkpoint(data=iterator).read(str(path)).assert_consumed()
    assert [ids(iterator), ids(dataset)] == json.loads(path.with_suffix(".json").read_text())


@pytest.mark.parametrize("format", [4, 5])
def test_a_stored_checkpoint_keeps_its_draws(stored_worker, format):
    dataset = checkpointed_draws(stored_worker.url)
    iterator, path = iter(dataset), STORED.parent / f"format{format}/draws"
    tf.train.Checkpoint(data=iterator).read(str(path)).assert_consumed()
    assert [ids(iterator), ids(dataset)] == json.loads(path.with_suffix(".json").read_text())
