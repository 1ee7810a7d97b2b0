"""Keras on the back ends that are not TensorFlow."""

import json
import subprocess

import pyarrow as pa
import pytest

import lancefeed
from support.arrays import flat, ids
from support.processes import free_port, python, run_with

RECORDING = """
    import json, os, sys
    os.environ["KERAS_BACKEND"] = sys.argv[2]
    import keras, lancefeed

    def fitted(data, *callbacks, **options):
        seen = []

        class Recorder(keras.Sequential):
            def make_train_function(self, force=False):
                super().make_train_function(force)
                step = self.train_function

                def note(batch):
                    y = batch[1]
                    seen.append((y.addressable_data(0) if sys.argv[2] == "jax" else y).tolist())
                    return batch

                if sys.argv[2] == "jax":
                    self.train_function = lambda state, batches: step(state, map(note, batches))
                else:
                    self.train_function = lambda batches: step(list(map(note, batches)))

        model = Recorder([keras.Input([1]), keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.Adam(0.1), "mse")
        history = model.fit(data, callbacks=list(callbacks), shuffle=False, verbose=0, **options)
        losses = history.history["loss"]
        assert losses[-1] <= losses[0] or options.get("steps_per_epoch") == 3  # on other rows
        return seen

    feed = lancefeed.Feed(sys.argv[1]).shuffle(seed=1).batch(8).as_supervised("x", "id")
"""
ONE_PROCESS = """
    batches = (batch for batch in feed.repeat())
    if sys.argv[2] == "torch":
        import torch
        batches = torch.utils.data.DataLoader(feed.repeat(3).to_torch(), batch_size=None)
    from_feed = fitted(batches, epochs=3, steps_per_epoch=len(feed))
    dataset = feed.to_tf()
    from_dataset = fitted(dataset, dataset.keras_callback(), epochs=3, initial_epoch=1)
    import torch
    plain = lambda feed: torch.utils.data.DataLoader(feed.to_torch(), batch_size=None)
    for make in (lancefeed.Feed.to_dataloader, plain):
        assert fitted(make(feed), epochs=3) == from_feed
        assert fitted(make(feed), epochs=3, initial_epoch=1) == from_dataset
        assert fitted(make(feed.repeat()), epochs=4, steps_per_epoch=3, initial_epoch=1) == from_feed[3:]
    import lance, tempfile
    path = tempfile.mkdtemp()
    rows = lancefeed.Feed(sys.argv[1]).to_arrow().read_all()
    for epochs in (1, 3):  # with an append between the two
        lance.write_dataset(rows, path + "/rows", mode="append" if epochs > 1 else "create")
        backup = keras.callbacks.BackupAndRestore(path + "/backup", delete_checkpoint=False)
        growing = lancefeed.Feed(path + "/rows").shuffle(seed=1).batch(8).as_supervised("x", "id")
        last = fitted(growing.to_dataloader(), backup, epochs=epochs)
    assert last == from_dataset
    print(json.dumps([from_feed, from_dataset]))
"""
JOINING = """
    import sys, jax
    address = sys.argv[3]
    jax.distributed.initialize(address, 2, int(sys.argv[4]), coordinator_bind_address=address)
"""
TWO_PROCESSES = """
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    dataset = feed.to_tf()
    own = dataset.split(2, jax.process_index())
    try:
        fitted(own, own.keras_callback())
    except ValueError as error:
        assert "already split" in str(error), error
        print(json.dumps(fitted(dataset, dataset.keras_callback(), epochs=2, initial_epoch=1)))
"""


@pytest.fixture(scope="module")
def uri(write, worker):
    x = pa.FixedSizeListArray.from_arrays(pa.array(range(32), pa.float32()), 1)
    return f"{worker.url}/{write(pa.table({'id': range(32), 'x': x}))}"


def epochs(uri, numbers):
    return flat(ids(lancefeed.Feed(uri).shuffle(seed=1).batch(8).epoch(n)) for n in numbers)


@pytest.mark.parametrize("back_end", ["jax", "torch"])
def test_fit_takes_a_feed_or_a_dataset(uri, back_end):
    from_feed, from_dataset = json.loads(run_with("torch", RECORDING + ONE_PROCESS, uri, back_end))
    assert from_feed == epochs(uri, [0, 1, 2]) and from_dataset == epochs(uri, [1, 2])


def test_keras_distribution_shards_a_plain_batch_and_not_a_split(uri):
    code, coordinator = JOINING + RECORDING + TWO_PROCESSES, f"127.0.0.1:{free_port()}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "framework": "jax"}
    hosts = [python(code, uri, "jax", coordinator, index, **pipes) for index in range(2)]
    try:
        outputs = [host.communicate(timeout=180) for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert [host.returncode for host in hosts] == [0, 0], outputs[0][1][-3000:]
    first, second = (json.loads(printed.splitlines()[-1]) for printed, _ in outputs)
    assert [a + b for a, b in zip(first, second, strict=True)] == epochs(uri, [1])


def test_epochs_of_whole_executions_and_keras_2(uri):
    code = """
        import json, sys, keras, lancefeed, tensorflow as tf

        def fitted(keras, data, **options):
            seen = []

            class Recorder(keras.Sequential):
                def train_step(self, batch):
                    tf.numpy_function(lambda y: seen.append(y.tolist()), [batch[1]], [])
                    return super().train_step(batch)

            model = Recorder([keras.Input([1]), keras.layers.Dense(1)])
            model.compile("sgd", "mse", steps_per_execution=options.pop("at_once", 1))
            model.fit(data, callbacks=[data.keras_callback()], epochs=3, verbose=0, **options)
            return seen

        ds = lancefeed.from_lance(sys.argv[1]).shuffle(seed=1).batch(8).as_supervised("x", "id")
        later = {"steps_per_epoch": 10, "at_once": 4, "initial_epoch": 2}
        found = [fitted(keras, ds.repeat(), **later)]
        import tf_keras
        found += [fitted(tf_keras, ds.repeat(), **later), fitted(tf_keras, ds, initial_epoch=1)]
        found.append(fitted(keras, ds, initial_epoch=2))
        print(json.dumps(found))
    """
    steps = epochs(uri, range(9))
    found = json.loads(run_with("tensorflow", code, uri))
    assert found == [steps[24:36], steps[20:30], steps[4:12], steps[8:12]]
