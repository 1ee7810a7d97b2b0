"""One of two JAX processes that fit under `keras.distribution`. Prints its batches."""

import json
import os
import sys

import jax

import lancefeed

address, rank = f"127.0.0.1:{os.environ['MASTER_PORT']}", int(os.environ["RANK"])
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)

import keras  # noqa: E402 (it must not start JAX before the processes have met)

from support.keras_back_ends import fitted  # noqa: E402

feed = lancefeed.Feed(sys.argv[1]).shuffle(seed=1).batch(8).as_supervised("x", "id")
keras.distribution.set_distribution(keras.distribution.DataParallel())
dataset = feed.to_tf()
own = dataset.split(2, jax.process_index())
try:
    fitted(own, own.keras_callback())
except ValueError as error:
    assert "already split" in str(error), error
    print(json.dumps(fitted(dataset, dataset.keras_callback(), epochs=2, initial_epoch=1)))
