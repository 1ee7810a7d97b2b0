"""tf.data's ways to shuffle and to distribute."""

import pytest

import lancefeed
from lancefeed._feed import feed_of
from lancefeed._position.run import Run
from support import arrays
from support.arrays import flat
from support.lazy import tf
from support.tables import numbered
from support.tensors import ids, plain
from support.tiers import mainly_stream


@pytest.fixture
def rows(feed):
    return feed(numbered(103), max_rows_per_file=40).select(["id"])


@pytest.fixture(scope="module")
def strategy():
    return tf.distribute.MirroredStrategy(["/cpu:0", "/cpu:1"])


def per_replica(strategy, distributed):
    return [[plain(b)["id"] for b in strategy.experimental_local_results(s)] for s in distributed]


def test_both_habits_of_shuffling_push_down_to_one_order(rows):
    habitual, ours = rows.shuffle(10).batch(8), rows.batch_size(8).shuffle()
    assert isinstance(habitual, lancefeed.LanceDataset) and habitual.fingerprint == ours.fingerprint
    order = flat(ids(habitual))
    assert sorted(order) == list(range(103)) and max(order[:8]) > 20


def test_a_buffer_size_after_batch_shuffles_whole_batches(rows):
    found, in_order = ids(rows.batch(8).shuffle(100, seed=1)), ids(rows.batch(8))
    assert found != in_order and sorted(found) == in_order


@pytest.mark.slow
def test_each_epoch_has_its_own_order_by_repeat_or_by_iterating_again(rows):
    dataset = rows.shuffle(seed=5).batch(103)
    epochs = [ids(dataset)[0] for _ in range(3)]
    assert len(set(map(tuple, epochs))) == 3
    assert ids(dataset.repeat(3)) == epochs
    assert ids(rows.shuffle(seed=5).batch(103).map(lambda batch: batch).repeat(3)) == epochs
    assert flat(ids(rows.repeat(3).shuffle(10, seed=5).batch(50))) == flat(epochs)
    once = rows.shuffle(seed=5, reshuffle_each_iteration=False).batch(103)
    assert ids(once) == ids(once) == epochs[:1]


def test_the_default_seed_is_the_global_one_or_zero(rows):
    assert rows.shuffle().fingerprint == rows.shuffle(seed=0).fingerprint
    tf.random.set_seed(9)
    seeded = rows.shuffle()
    tf.random.set_seed(None)
    assert seeded.fingerprint == rows.shuffle(seed=9).fingerprint != rows.shuffle().fingerprint


@pytest.mark.parametrize(("option", "steps"), [("drop_remainder", 5), ("pad_remainder", 6)])
def test_a_split_of_equal_batches_has_a_static_shape(rows, option, steps):
    own = rows.batch(20, **{option: True}).split(2, 1)
    assert own.element_spec["id"].shape == [10] and len(own) == steps


@mainly_stream
def test_a_filter_that_matches_nothing_ends_at_once(rows):
    assert ids(rows.filter("id < 0").shuffle().batch(4).repeat().split(2, 1)) == []


@mainly_stream
def test_distribute_gives_each_replica_its_split(rows, strategy):
    dataset = rows.shuffle().batch(10)
    steps = per_replica(strategy, dataset.distribute(strategy))
    assert [first + second for first, second in steps] == arrays.ids(
        feed_of(Run(dataset._run.origin))
    )
    doubled = dataset.take(1).distribute(
        strategy, lambda own: own.map(lambda b: {"id": b["id"] * 2})
    )
    assert flat(per_replica(strategy, doubled)[0]) == [2 * row for row in flat(steps[0])]


def test_tf_distribute_is_correct_unsplit_and_does_not_shard_a_split_again(rows, strategy):
    unsplit = strategy.experimental_distribute_dataset(rows.batch(10))
    assert flat(flat(per_replica(strategy, unsplit))) == list(range(103))
    own = rows.batch(10).split(2, 1).map(lambda batch: batch)
    policy = own.options().experimental_distribute.auto_shard_policy
    assert policy == tf.data.experimental.AutoShardPolicy.OFF
