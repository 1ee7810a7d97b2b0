"""The stated epoch, in tf.data and in Keras's fit."""

import warnings

import keras
import pyarrow as pa
import pytest
import tensorflow as tf

from support.arrays import flat
from support.tensors import ids


@pytest.fixture
def batches(feed):
    return feed(pa.table({"id": range(40)})).shuffle(seed=1).batch(8)


def epochs_of(dataset, numbers):
    return flat(ids(dataset.epoch(number)) for number in numbers)


@pytest.mark.both_transports
def test_a_stated_epoch_is_the_counted_one(batches):
    counted = [ids(batches) for _ in range(4)]
    third = batches.epoch(2)
    assert ids(third) == ids(third.map(lambda batch: batch)) == counted[2]
    assert ids(third.repeat(2)) == flat(counted[2:])


@pytest.mark.both_transports
def test_an_iterator_has_a_state_while_python_reads_it(batches, tmp_path):
    ids(batches)
    iterator = iter(batches)
    next(iterator)
    state = iterator.state()
    assert ids(batches.resume(state)) == ids(batches.epoch(1))[1:]
    tf.function(lambda each: next(each))(iterator)
    with pytest.raises(ValueError, match="read inside a graph"):
        iterator.state()
    ids(batches.map(lambda batch: batch))
    with pytest.raises(ValueError, match="state the epoch"):
        iter(batches).state()


@pytest.mark.both_transports
def test_counting_is_warned_of(batches):
    own = batches.split(2, 0)
    next(iter(own))
    with pytest.warns(UserWarning, match="left unfinished"):
        ids(own)
    with pytest.warns(UserWarning, match="names no epoch"):
        own.state(1)
    with pytest.warns(UserWarning, match="made afresh"):
        ids(batches.split(2, 0))


class Recorder(keras.Model):
    def __init__(self):
        super().__init__()
        self.seen = []
        self.add_weight(shape=())
        self.built = True
        self.compile(run_eagerly=True)

    def call(self, batch):
        return batch

    def train_step(self, batch):
        self.seen.append(batch["id"].numpy().tolist())
        return {"loss": 0.0}  # Keras 3.12 fails on a step with no logs


def fitted(dataset, *callbacks, **options):
    model = Recorder()
    model.fit(dataset, callbacks=list(callbacks), shuffle=False, verbose=0, **options)
    return model.seen


@pytest.mark.both_transports
def test_keras_epoch_k_reads_epoch_k(batches):
    mapped, callback = batches.map(lambda batch: batch), batches.keras_callback()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert fitted(batches, callback, epochs=2) == epochs_of(batches, [0, 1])
        assert fitted(mapped, callback, epochs=4, initial_epoch=2) == epochs_of(batches, [2, 3])
    own = batches.split(2, 1)
    assert fitted(own, callback, epochs=3, initial_epoch=2) == epochs_of(own, [2])


@pytest.mark.both_transports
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


class Crash(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            raise InterruptedError


def test_a_restart_from_a_backup_trains_on_the_batches_of_a_whole_run(batches, tmp_path):
    def backup():
        return keras.callbacks.BackupAndRestore(tmp_path, delete_checkpoint=False)

    with pytest.raises(InterruptedError):
        fitted(batches, backup(), batches.keras_callback(), Crash(), epochs=4)
    restarted = batches.take(-1)
    found = fitted(restarted, backup(), restarted.keras_callback(), epochs=3)
    assert found == epochs_of(batches, [2])
    with pytest.warns(UserWarning, match=r"keras_callback\(\)") as caught:
        fitted(batches.take(-1).map(lambda batch: batch), backup(), epochs=5)
    assert len(caught) == 1


@pytest.mark.both_transports
def test_a_late_start_without_the_callback_is_warned_of(batches):
    with pytest.warns(UserWarning, match=r"keras_callback\(\)"):
        fitted(batches.repeat(), epochs=3, initial_epoch=2, steps_per_epoch=2)


def test_two_ways_of_setting_the_position_are_refused(batches):
    with pytest.raises(ValueError, match="sets the position itself"):
        batches.resume(batches.state(2)).keras_callback()
