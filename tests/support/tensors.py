"""Datasets as plain Python values."""

import numpy as np
import tensorflow as tf


def plain(element):
    return tf.nest.map_structure(
        lambda t: t.to_list() if isinstance(t, tf.RaggedTensor) else np.asarray(t).tolist(), element
    )


def elements(dataset):
    return [plain(element) for element in dataset]


def ids(dataset):
    return [element["id"].numpy().tolist() for element in dataset]


def flat(batches):
    return [row for batch in batches for row in batch]
