"""Datasets as plain Python values."""

import numpy as np

from support.lazy import tf


def plain(element):
    return tf.nest.map_structure(
        lambda t: (
            t.to_list()
            if isinstance(t, tf.RaggedTensor)
            else np.asarray(t.numpy(), object if t.dtype == tf.string else None).tolist()
        ),
        element,
    )


def elements(dataset):
    return [plain(element) for element in dataset]


def ids(dataset):
    return [element["id"].numpy().tolist() for element in dataset]
