"""Elements as plain Python values."""

import numpy as np


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, bytes):
        return value
    if hasattr(value, "to_list"):  # it is ragged
        return value.to_list()
    return value.tolist() if hasattr(value, "tolist") else np.asarray(value).tolist()


def elements(feed):
    return list(map(plain, feed))


def ids(feed):
    return [element["id"].tolist() for element in feed]


def flat(batches):
    return [row for batch in batches for row in batch]
