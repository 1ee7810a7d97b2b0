"""Keras models and callbacks. Test files take this module from `support.lazy`."""

import keras
import tensorflow as tf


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


class Crash(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            raise InterruptedError


class Tiny(keras.Model):
    def build(self, _):
        self.scale = self.add_weight((5,), "ones")

    def call(self, tokens):
        axes = list(range(1, len(tokens.shape)))
        mean = tf.reduce_mean(tf.cast(tokens, tf.float32), axes)
        return tf.nn.softmax(mean[:, None] * self.scale)
