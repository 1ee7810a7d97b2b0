"""Times one pass over a dataset, for `lancefeed bench`."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

_BATCHES_PER_REPORT = 16  # so that this loop's own Python is not what gets measured


@dataclass(frozen=True)
class Measurement:
    rows: int
    bytes: int
    seconds: float
    first_batch_seconds: float


def measure(batches: Any, limit_seconds: float, on_rows: Callable[[int], Any]) -> Measurement:
    """`batches` is a batched `LanceDataset`."""
    if not len(batches):
        raise ValueError("no rows match, so there is nothing to measure")
    sizes = batches.map(_rows_and_bytes)
    first, reports = iter(sizes), iter(sizes.batch(_BATCHES_PER_REPORT))
    try:
        started = time.perf_counter()
        next(first)
        first_batch_seconds = time.perf_counter() - started
        del first
        started, totals = time.perf_counter(), np.zeros(2, np.int64)
        for report in reports:
            added = report.numpy().sum(axis=0)
            totals += added
            on_rows(int(added[0]))
            if time.perf_counter() - started > limit_seconds:
                break
    except tf.errors.OpError as error:
        raise ValueError(error.message) from None
    rows, size = totals.tolist()
    return Measurement(rows, size, time.perf_counter() - started, first_batch_seconds)


def _rows_and_bytes(batch: dict[str, Any]) -> tf.Tensor:
    column = tf.nest.flatten(batch)[0]
    rows = column.nrows() if isinstance(column, tf.RaggedTensor) else tf.shape(column, tf.int64)[0]
    sizes = [
        tf.reduce_sum(tf.cast(tf.strings.length(part), tf.int64))
        if part.dtype == tf.string
        else tf.size(part, tf.int64) * part.dtype.size
        for part in tf.nest.flatten(batch, expand_composites=True)
    ]
    return tf.stack([rows, tf.add_n(sizes)])
