"""The sizes of a dataset's batches, for `lancefeed bench --transport`."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

_BATCHES_PER_REPORT = 16  # so that the caller's own Python is not what gets measured


def sizes(batches: tf.data.Dataset) -> Iterator[tuple[int, int]]:
    """Yields the batch sizes that the dataset may have.

    The pipeline is traced before this returns.
    """
    return _reports(
        iter(batches.map(_rows_and_bytes).rebatch([2, *[2 * _BATCHES_PER_REPORT] * 64]))
    )


def _reports(iterator: Iterator[tf.Tensor]) -> Iterator[tuple[int, int]]:
    try:
        for report in iterator:
            rows, size = report.numpy().reshape(-1, 2).sum(axis=0).tolist()
            yield rows, size
    except tf.errors.OpError as error:
        raise ValueError(error.message) from None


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
