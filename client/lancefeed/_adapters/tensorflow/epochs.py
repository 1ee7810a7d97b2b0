"""Counts a pipeline's iterators inside the graph, for those that Python does not see.

tf.data has no such counter, but a re-randomized dataset starts each iterator on a new random
number, and checkpoints remember where it is. A table turns those numbers back into 0, 1, 2, ...
"""

import functools

import numpy as np
import tensorflow as tf

_COUNTED_PASSES = 4096
_SEED = 1


def random_marks() -> tf.data.Dataset:
    """Returns a dataset whose first element is a random number that marks its iterator."""
    # The raw op, since Dataset.random mixes in the global seed.
    variant = tf.raw_ops.RandomDatasetV2(
        seed=_SEED,
        seed2=_SEED,
        seed_generator=tf.raw_ops.DummySeedGenerator(),
        rerandomize_each_iteration=True,
        output_types=[tf.int64],
        output_shapes=[[]],
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.int64))


@functools.cache
def _first_marks() -> np.ndarray:
    with tf.init_scope(), tf.device(None):
        return (
            random_marks()
            .take(1)
            .repeat(_COUNTED_PASSES)
            .batch(_COUNTED_PASSES)
            .get_single_element()
            .numpy()
        )


def epoch_of(mark: tf.Tensor) -> tf.Tensor:
    """Returns the count of the iterator that drew this number.

    Past the table, a pass still has an epoch of its own, but not the next one.
    """
    found = tf.where(tf.equal(mark, _first_marks()))[:, 0]
    return tf.concat([found, [_COUNTED_PASSES + mark]], 0)[0]
