"""A Feed's elements as plain Python values."""

import numpy as np

from lancefeed import Ragged


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, bytes):
        return value
    return value.to_list() if isinstance(value, Ragged) else np.asarray(value).tolist()


def elements(feed):
    return list(map(plain, feed))


def ids(feed):
    return [element["id"].tolist() for element in feed]


def flat(batches):
    return [row for batch in batches for row in batch]
