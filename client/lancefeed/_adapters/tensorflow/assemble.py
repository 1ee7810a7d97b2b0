"""Flat buffers to dense and ragged tensors, with TensorFlow ops alone."""

from collections.abc import Iterator, Sequence

import tensorflow as tf

from lancefeed_core.columns.describe import Leaf
from lancefeed_core.columns.flatten import Layout
from lancefeed_core.order.located import VALID

Tensors = dict[tuple[str, ...], tf.Tensor | tf.RaggedTensor]


def cut_strings(joined: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    ends = tf.concat([offsets[1:], offsets[-1:]], 0)  # one more, since Substr fails on none at all
    return tf.ensure_shape(tf.strings.substr(joined, offsets, ends - offsets)[:-1], [None])


def assemble(
    layout: Layout,
    buffers: Sequence[tf.Tensor],
    element: tf.Tensor | None,
    static_rows: int | None,
    is_padded: bool,
) -> Tensors:
    """Returns the tensors of one element of a chunk, or of the whole chunk, by their path."""
    starts, *rest = buffers
    remaining = iter(rest)
    span = None if element is None else (starts[element], starts[element + 1])
    total = starts[-1]
    rows = total if span is None else span[1] - span[0]
    size = rows if static_rows is None else static_rows
    tensors: Tensors = {}
    for dtype, leaves in layout.scalars.items():
        table = tf.reshape(next(remaining), [len(leaves), total])
        if span:
            table = table[:, span[0] : span[1]]
        if is_padded:
            table = tf.pad(table, [[0, 0], [0, size - rows]])
        table = _from_carrier(table, dtype)
        table.set_shape([len(leaves), static_rows])
        tensors |= zip((leaf.path for leaf in leaves), tf.unstack(table), strict=True)
    for leaf in layout.others:
        tensors[leaf.path] = _tensor(
            leaf, remaining, span, size, size - rows if is_padded else None
        )
    tensors = {leaf.path: tensors[leaf.path] for leaf in layout.leaves}
    if is_padded:
        tensors[VALID,] = tf.range(size, dtype=tf.int64) < rows
    return tensors


def _tensor(
    leaf: Leaf,
    buffers: Iterator[tf.Tensor],
    span: tuple[tf.Tensor, tf.Tensor] | None,
    count: tf.Tensor | int,
    missing: tf.Tensor | None,
) -> tf.Tensor | tf.RaggedTensor:
    """Goes down the dimensions, keeping the range, number and padding of the items at each."""
    partitions: list[tuple[tf.Tensor | None, int | None, tf.Tensor | int]] = []
    for axis, dim in enumerate(leaf.dims):
        if axis == leaf.ragged_rank:
            dense_rows = count
        if dim is None:
            splits = next(buffers)
            if span:
                splits = splits[span[0] : span[1] + 1]
                span = splits[0], splits[-1]
                splits -= span[0]
            if missing is not None:
                splits, missing = tf.pad(splits, [[0, missing]], constant_values=splits[-1]), None
            splits.set_shape([count + 1 if isinstance(count, int) else None])
            partitions.append((splits, None, count))
            count = splits[-1]
        else:
            if axis < leaf.ragged_rank:
                partitions.append((None, dim, count))
            span = span and (span[0] * dim, span[1] * dim)
            count, missing = count * dim, None if missing is None else missing * dim
    if leaf.ragged_rank == len(leaf.dims):
        dense_rows = count
    values = next(buffers)
    if span and leaf.ragged_rank:
        # These are seldom aligned, so they must be copied. TensorFlow copies a slice of a matrix at
        # once, but hands one of a vector to a pool of threads that spin.
        values = tf.reshape(tf.reshape(values, [1, -1])[:, span[0] : span[1]], [-1])
    elif span:
        values = values[span[0] : span[1]]
    if missing is not None:
        blank = tf.constant(leaf.blank, values.dtype) if leaf.blank else tf.zeros([], values.dtype)
        values = tf.pad(values, [[0, missing]], constant_values=blank)
    values = tf.reshape(
        _from_carrier(values, leaf.dtype), [dense_rows, *leaf.dims[leaf.ragged_rank :]]
    )
    for splits, dim, rows in reversed(partitions):
        if splits is None:
            length = tf.constant(dim, tf.int64)
            values = tf.RaggedTensor.from_uniform_row_length(values, length, rows, validate=False)
        else:
            values = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
    return values


def _from_carrier(values: tf.Tensor, dtype: str) -> tf.Tensor:
    if dtype == "bfloat16":
        return tf.bitcast(values, tf.bfloat16)
    return tf.cast(values, tf.bool) if dtype == "bool" else values
