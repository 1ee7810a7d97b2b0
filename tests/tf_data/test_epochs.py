"""The stated epoch, in tf.data and in Keras's fit."""

import warnings
from itertools import islice

import lance
import pyarrow as pa
import pytest

from lancefeed._feed import feed_of
from support import arrays, loops
from support.arrays import flat
from support.lazy import keras, keras_models, tf
from support.processes import wait_until
from support.tensors import ids
from support.tiers import both_transports, cases, mainly_stream


@pytest.fixture
def batches(feed):
    return feed(pa.table({"id": range(40)})).shuffle(seed=1).batch(8)


def epochs_of(dataset, numbers):
    return flat(arrays.ids(feed_of(dataset._run).epoch(number)) for number in numbers)


@mainly_stream
def test_a_stated_epoch_is_the_counted_one(batches):
    counted = [ids(batches) for _ in range(4)]
    third = batches.epoch(2)
    assert ids(third) == ids(third.map(lambda batch: batch)) == counted[2]
    assert ids(third.repeat(2)) == flat(counted[2:])


@mainly_stream
def test_an_iterator_has_a_state_while_python_reads_it(batches, tmp_path):
    ids(batches)
    iterator = iter(batches)
    next(iterator)
    state = iterator.state()
    assert ids(batches.resume(state)) == epochs_of(batches, [1])[1:]
    tf.function(lambda each: next(each))(iterator)
    with pytest.raises(ValueError, match="read inside a graph"):
        iterator.state()
    mapped = iter(batches.map(same))
    next(mapped)
    assert mapped.state() == batches.epoch(2).state(1)
    with pytest.raises(ValueError, match="regrouped"):
        iter(batches.unbatch()).state()


def same(batch):
    return batch


def in_a_graph(dataset):
    return [batch["id"].numpy().tolist() for (batch,) in tf.data.Dataset.zip((dataset,))]


@mainly_stream
def test_a_peek_moves_nothing(batches):
    own, endless = batches.split(2, 0), batches.map(same).repeat()
    mapped = own.map(same).prefetch(9)
    next(iter(own)), next(iter(mapped)), next(iter(endless))
    found = [
        ids(mapped),
        in_a_graph(own),
        ids(batches.split(2, 0)),
        in_a_graph(batches.split(2, 0)),
    ]
    assert flat(found) == epochs_of(own, range(4))
    assert batches.state(2)["epoch"] == 3
    assert ids(endless.take(12)) == epochs_of(batches, range(3))[:12]
    list(islice(own, 2))
    with pytest.raises(ValueError, match="left early"):
        iter(own)


@mainly_stream
def test_later_passes_over_a_resumed_dataset_are_whole(batches, transport):
    state, expected = batches.state(3), epochs_of(batches, range(3))[3:]
    mapped = batches.resume(state).map(same)
    assert len(mapped) == 2 and flat(ids(mapped) for _ in range(3)) == expected
    if transport == "stream":
        assert fitted(batches.resume(state).map(same), epochs=3) == expected
        assert ids(batches.resume(state).map(same).repeat(3)) == expected
    zipped = tf.data.Dataset.zip((batches.resume(state),))
    with pytest.raises(tf.errors.InvalidArgumentError, match="start midway again"):
        list(zipped.repeat(2))


@pytest.mark.slow
def test_random_training_loops_equal_the_unbroken_run_or_raise(write, root):
    path = root / write(pa.table({"id": range(loops.ROWS)}))
    for seed in range(12):
        loops.check_program(path, seed, convert=lambda feed: feed.to_tf())


def test_a_closed_iterator_frees_its_reader_and_keeps_its_state(batches):
    from lancefeed._adapters.tensorflow.stream import _passes as open_readers

    before = set(open_readers)
    with iter(batches.repeat()) as iterator:
        next(iterator), next(iterator)
        assert set(open_readers) - before
    wait_until(lambda: not set(open_readers) - before)
    with pytest.raises(ValueError, match="has been closed"):
        next(iterator)
    assert iterator.state()["step"] == 2


def test_tf_datas_repeat_goes_on_from_a_stated_epoch(batches):
    assert ids(batches.epoch(1).map(same).repeat(2)) == epochs_of(batches, [1, 2])
    with pytest.raises(ValueError, match="again and again"):
        batches.epoch(1).unbatch().repeat()


@both_transports
def test_a_checkpoint_near_an_epochs_end_keeps_the_count(feed, tmp_path):
    rows = feed(pa.table({"id": range(40)}))
    before, after = (rows.shuffle(seed=1).batch(8).map(same) for _ in range(2))
    ids(before), ids(before)
    iterator, restored = iter(before), iter(after)
    list(islice(iterator, 4))
    path = tf.train.Checkpoint(data=iterator).write(str(tmp_path / "data"))
    tf.train.Checkpoint(data=restored).read(path).assert_consumed()
    assert restored.state() == iterator.state()
    assert [ids(restored), ids(after)] == [ids(iterator), ids(before)]


@pytest.mark.slow
def test_a_distributed_iterator_has_a_state_and_counts_its_passes(batches):
    def joined(steps):
        return [tf.concat(step["id"].values, 0).numpy().tolist() for step in steps]

    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    distributed = batches.distribute(strategy)
    next(iter(distributed))
    assert joined(distributed) == ids(batches.epoch(0))
    iterator = iter(batches.distribute(strategy))
    assert joined(islice(iterator, 2)) == ids(batches.epoch(1))[:2]
    resumed = batches.resume(iterator.state()).distribute(strategy)
    assert joined(resumed) + joined(resumed) == epochs_of(batches, [1, 2])[2:]


def fitted(dataset, *callbacks, **options):
    model = keras_models.Recorder()
    model.fit(dataset, callbacks=list(callbacks), shuffle=False, verbose=0, **options)
    return model.seen


@mainly_stream
def test_keras_epoch_k_reads_epoch_k(batches):
    mapped, callback = batches.map(lambda batch: batch), batches.keras_callback()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert fitted(batches, callback, epochs=2) == epochs_of(batches, [0, 1])
        assert fitted(mapped, callback, epochs=4, initial_epoch=2) == epochs_of(batches, [2, 3])
    own = batches.split(2, 1)
    assert fitted(own, callback, epochs=3, initial_epoch=2) == epochs_of(own, [2])


@mainly_stream
def test_with_steps_per_epoch_fit_goes_on_from_its_step(batches):
    endless, expected = batches.repeat(), epochs_of(batches, range(4))
    options = {"epochs": 6, "initial_epoch": 2, "steps_per_epoch": 3}
    assert fitted(endless, endless.keras_callback(), **options) == expected[6:18]
    repeated = batches.map(lambda batch: batch).repeat()
    assert fitted(repeated, batches.keras_callback(), **options) == expected[6:18]


@pytest.mark.filterwarnings("ignore:Your input ran out")
def test_epochs_that_keras_cuts_short_are_followed(batches):
    whole = fitted(batches, batches.keras_callback(), epochs=5, steps_per_epoch=3)
    late = fitted(batches, batches.keras_callback(), epochs=5, steps_per_epoch=3, initial_epoch=3)
    assert whole == epochs_of(batches, range(3))[:13] and late == whole[8:]


@cases("has_callback", False, slow=[True])
def test_a_restart_from_a_backup_keeps_the_tables_version(
    write, root, open_dataset, tmp_path, has_callback
):
    def run(*more):
        batches = open_dataset(name).shuffle(seed=1).batch(8)
        callbacks = [keras.callbacks.BackupAndRestore(tmp_path / "backup"), *more]
        callbacks += [batches.keras_callback()] if has_callback else []
        return fitted(batches.map(same), *callbacks, epochs=4)

    name = write(pa.table({"id": range(40)}))
    first = open_dataset(name).shuffle(seed=1).batch(8)
    with pytest.raises(InterruptedError):
        run(keras_models.Crash())
    lance.write_dataset(pa.table({"id": range(40, 60)}), root / name, mode="append").delete(
        "id < 30"
    )
    assert run() == epochs_of(first, [2, 3])
    assert sorted(flat(run())) == sorted([*range(30, 60)] * 4)


@both_transports
def test_fit_needs_no_callback_to_start_late(batches, transport):
    expected = epochs_of(batches, range(6))
    assert fitted(batches.map(same), epochs=4, initial_epoch=2) == expected[10:20]
    assert fitted(batches, epochs=2) == expected[20:]
    late = {"epochs": 4, "initial_epoch": 2, "steps_per_epoch": 3}
    assert fitted(batches.repeat(), **late) == expected[6:12]
    endless = batches.repeat(9)
    callbacks = [endless.keras_callback()] if transport == "graph" else []  # nothing of ours runs
    assert fitted(tf.data.Dataset.zip((endless,)).map(same), *callbacks, **late) == expected[6:12]


def test_two_ways_of_setting_the_position_are_refused(batches):
    with pytest.raises(ValueError, match="sets the position itself"):
        batches.resume(batches.state(2)).keras_callback()


@mainly_stream
def test_a_restart_from_a_backup_can_follow_the_table(write, root, open_dataset, tmp_path):
    def run(epochs, follow=True):
        batches = open_dataset(name).shuffle(seed=1).batch(4).repeat()
        backup = keras.callbacks.BackupAndRestore(tmp_path / "backup", delete_checkpoint=False)
        callbacks = backup, batches.keras_callback(follow=follow)
        return flat(fitted(batches, *callbacks, epochs=epochs, steps_per_epoch=3))

    name = write(pa.table({"id": range(40)}))
    given = run(1)
    lance.write_dataset(pa.table({"id": range(40, 60)}), root / name, mode="append")
    given += run(3)
    lance.dataset(root / name).delete("id >= 50")
    assert sorted(given + run(5, follow=False)) == list(range(60))
