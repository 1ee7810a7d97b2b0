"""Fits with `steps_per_execution`, under Keras 3 and Keras 2. Prints each run's batches."""

import json
import sys

import keras
import tensorflow as tf

import lancefeed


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
import tf_keras  # noqa: E402 (once it is loaded, our callback is made for it)

found += [fitted(tf_keras, ds.repeat(), **later), fitted(tf_keras, ds, initial_epoch=1)]
found.append(fitted(keras, ds, initial_epoch=2))
print(json.dumps(found))
