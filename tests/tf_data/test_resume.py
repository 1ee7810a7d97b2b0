import json
import shutil

import lance
import pytest
import tensorflow as tf

import lancefeed
from support.processes import run_with
from support.tables import embeddings, numbered
from support.tensors import elements, ids


def chain(dataset, filter="id % 7 > 0", seed=3, batch=8):
    return dataset.filter(filter).shuffle(seed=seed).batch(batch).repeat(2)


@pytest.fixture(scope="module")
def name(write):
    return write(numbered(30), max_rows_per_file=11)


def test_a_state_from_every_step_gives_all_that_follows(name, open_dataset):
    dataset = chain(open_dataset(name))
    expected = elements(dataset.epoch(0))
    for step in range(len(expected) + 1):
        state = json.loads(json.dumps(dataset.state(step)))
        assert elements(dataset.resume(state)) == expected[step:]


def test_a_resumed_dataset_gives_states_that_the_original_takes(name, open_dataset):
    dataset = chain(open_dataset(name)).shard(2, 1).take(3).epoch(0)
    state = dataset.resume(dataset.state(1)).state(1)
    assert state == dataset.state(2) and ids(dataset.resume(state)) == ids(dataset)[2:]


def test_four_hosts_resume_on_two_after_the_dataset_has_changed(write, root, open_dataset):
    name = write(numbered(60), max_rows_per_file=11)
    before = chain(open_dataset(name))
    expected, state = ids(before)[5:], before.split(4, 3).state(5)
    stored = lance.write_dataset(numbered(9, 60), root / name, mode="append")
    stored.delete("id < 20")
    stored.optimize.compact_files()
    after = chain(open_dataset(name))
    hosts = [ids(after.split(2, 0).resume(state)), ids(after.resume(state).split(2, 1))]
    assert [first + second for first, second in zip(*hosts, strict=True)] == expected


@pytest.mark.both_transports
def test_skipping_far_reads_only_where_it_lands(large, open_dataset, worker):
    far = open_dataset(large).batch(1000).repeat().skip(200 * 10**9 + 7).take(1)
    before = worker.metric("storage_bytes_total")
    assert ids(far) == [list(range(7000, 8000))]
    far.explain()  # a plan brings the metrics up to date
    assert worker.metric("storage_bytes_total") - before < 3 << 20


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        (lambda d: chain(d, filter="id > 0"), "filter: .*id % 7 > 0.* there, .*id > 0.* here"),
        (lambda d: chain(d, seed=4), "seed: 3 there, 4 here"),
        (lambda d: chain(d, batch=4), "batch size: 8 there, 4 here"),
        (lambda d: d.filter("id % 7 > 0").batch(8), "chain of calls"),
    ],
)
def test_a_state_from_another_order_is_refused_by_name(name, root, other, difference):
    dataset = lancefeed.from_lance(root / name)
    with pytest.raises(ValueError, match=f"from another {difference}"):
        other(dataset).resume(chain(dataset).state(2))


def test_a_state_from_a_recreated_dataset_is_refused(write, root, open_dataset):
    name = write(numbered(30))
    state = chain(open_dataset(name)).state(1)
    shutil.rmtree(root / name)
    lance.write_dataset(numbered(30), root / name)
    with pytest.raises(ValueError, match="another snapshot.*re-created"):
        chain(open_dataset(name)).resume(state)


def test_a_state_that_is_damaged_or_newer_is_refused(name, root):
    dataset = chain(lancefeed.from_lance(root / name))
    state = dataset.state(1)
    for broken, message in [
        ({**state, "format": 99}, "upgrade lancefeed"),
        ({**state, "step": "1"}, "'step' is missing or damaged"),
        ({**state, "stages": [1, 2, 3]}, "'stages' is missing or damaged"),
        ({**state, "step": 99}, "step 99"),
        (json.dumps(state), "json.loads"),
    ]:
        with pytest.raises(ValueError, match=message):
            dataset.resume(broken)
    with pytest.raises(ValueError, match="after repeat"):
        dataset.state(9)


def test_a_checkpoint_from_every_step_restores_in_a_new_process(write, worker, transport, tmp_path):
    table = embeddings(28, width=75_000).append_column("tokens", numbered(28)["tokens"])
    uri = f"{worker.url}/{write(table)}"  # rows of 300 kB, so that there are several chunks
    dataset = lancefeed.from_lance(uri, transport=transport).shuffle(seed=1).batch(6).repeat(2)
    ids(dataset)
    iterator, expected = iter(dataset), []
    for step in range(len(dataset)):
        tf.train.Checkpoint(data=iterator).write(f"{tmp_path}/{step}")
        expected.append(next(iterator)["id"].numpy().tolist())
    following_epoch = ids(dataset)
    code = """
        import json, sys, lancefeed, tensorflow as tf
        uri, transport, folder = sys.argv[1:]
        dataset = lancefeed.from_lance(uri, transport=transport).shuffle(seed=1).batch(6).repeat(2)
        found = []
        for step in reversed(range(len(dataset))):
            iterator = iter(dataset)
            tf.train.Checkpoint(data=iterator).read(f"{folder}/{step}").assert_consumed()
            found.insert(0, [batch["id"].numpy().tolist() for batch in iterator])
        print(json.dumps([found, [batch["id"].numpy().tolist() for batch in dataset]]))
    """
    found, following = json.loads(run_with("tensorflow", code, uri, transport, tmp_path))
    assert found == [expected[step:] for step in range(len(expected))]
    assert following == following_epoch


@pytest.mark.parametrize("rows_in_chunk", [4, 14])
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


@pytest.mark.both_transports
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
