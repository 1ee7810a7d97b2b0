"""Assembled tensors to the element that a form asks for."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from lancefeed._adapters.tensorflow.assemble import Tensors
from lancefeed_core.columns.describe import Leaf
from lancefeed_core.columns.fill import decode
from lancefeed_core.columns.flatten import Layout
from lancefeed_core.columns.form import Form, tuples
from lancefeed_core.columns.pad import Pad
from lancefeed_core.order.located import PADDED_SIZE


def present(layout: Layout, tensors: Tensors, form: Form) -> Any:
    tensors, size = dict(tensors), None
    if form.has_told_sizes:
        sizes = tf.cast(tensors.pop((PADDED_SIZE,)), tf.int64)  # a split may be empty, or padding
        size = tf.reduce_max(tf.pad(sizes, [[0, 1]]))
    for leaf in layout.others:
        ragged = tensors[leaf.path]
        if pad := form.pads.get(leaf.name):
            if pad.told_size_or and size is not None:
                pad = pad.to(tf.where(size > 0, size, pad.told_size_or))
            if pad.truncate == "left":
                ragged = _last_items(ragged, pad)
            tensors[leaf.path] = _padded(leaf, ragged, pad)
            if pad.mask:
                tensors[pad.mask,] = _mask(ragged, pad)
        elif leaf.name in form.sparse:
            tensors[leaf.path] = ragged.to_sparse()
    return form.element(tensors)


def only_row(batch: Any) -> Any:
    """Drops a batch axis of size 1. Up to TensorFlow 2.20, `unbatch` crashes on an empty row."""
    if isinstance(batch, tf.SparseTensor):
        return tf.SparseTensor(batch.indices[:, 1:], batch.values, batch.dense_shape[1:])
    return batch[0]


def _last_items(ragged: tf.RaggedTensor, pad: Pad) -> tf.RaggedTensor:
    def cut(rows: Any, sizes: tuple[int | None, ...]) -> Any:
        if not isinstance(rows, tf.RaggedTensor):
            return rows
        rows = rows.with_values(cut(rows.values, sizes[1:]))
        if sizes[0] is None or rows.uniform_row_length is not None:
            return rows
        ends = rows.row_limits()
        kept = tf.ragged.range(tf.maximum(rows.row_starts(), ends - sizes[0]), ends)
        splits = tf.ensure_shape(kept.row_splits, rows.row_splits.shape)
        return tf.RaggedTensor.from_row_splits(
            tf.gather(rows.values, kept.values), splits, validate=False
        )

    return cut(ragged, pad.sizes)


def _padded(leaf: Leaf, ragged: tf.RaggedTensor, pad: Pad) -> tf.Tensor:
    checks = []
    for splits, size in zip(ragged.nested_row_splits, pad.sizes, strict=False):
        if size is not None and not pad.truncate:
            longest = tf.reduce_max(splits[1:] - splits[:-1])
            checks.append(
                tf.Assert(
                    longest <= size,
                    [
                        pad.too_long(leaf, size if isinstance(size, int) else "the last boundary"),
                        longest,
                    ],
                )
            )
    with tf.control_dependencies(checks):
        return _dense(ragged, tf.constant(decode(pad.value, leaf.dtype), ragged.dtype), pad.sizes)


def _mask(ragged: tf.RaggedTensor, pad: Pad) -> tf.Tensor:
    present = ragged.with_flat_values(tf.ones(tf.shape(ragged.flat_values)[:1], tf.bool))
    return _dense(present, False, pad.sizes[: ragged.ragged_rank])


def _dense(ragged: tf.RaggedTensor, value: Any, sizes: tuple[int | None, ...]) -> tf.Tensor:
    static = [None if tf.is_tensor(size) else size for size in sizes]
    dense = ragged.to_tensor(
        value,
        shape=[-1, *(-1 if size is None else size for size in sizes)]
        if tf.is_tensor(sizes[0])
        else [None, *sizes],
    )
    dense.set_shape([ragged.shape[0], *static])
    return dense


def yielding(form: Form) -> Callable[..., Any]:
    """Returns the map function that applies the form's `yield_fn`."""
    yield_fn, signature = form.yield_fn, tuples(form.output_signature)
    assert yield_fn is not None
    if signature is None:
        return lambda *element: tuples(yield_fn(*element))
    specs = tf.nest.flatten(signature, expand_composites=True)

    def through_python(*element: Any) -> Any:
        structure = tf.nest.map_structure(tf.type_spec_from_value, element)

        def call(*arrays: np.ndarray) -> list[np.ndarray]:
            result = tuples(yield_fn(*tf.nest.pack_sequence_as(structure, arrays, True)))
            tf.nest.assert_same_structure(signature, result, expand_composites=True)
            return list(map(_as_array, tf.nest.flatten(result, expand_composites=True), specs))

        inputs = tf.nest.flatten(element, expand_composites=True)
        outputs = tf.numpy_function(call, inputs, [spec.dtype for spec in specs], stateful=False)
        shaped = [
            tf.ensure_shape(output, spec.shape)
            for output, spec in zip(tf.nest.flatten(outputs), specs, strict=True)
        ]
        return tf.nest.pack_sequence_as(signature, shaped, expand_composites=True)

    return through_python


def _as_array(value: Any, spec: tf.TensorSpec) -> np.ndarray:
    if spec.dtype == tf.string:
        return np.asarray(value, object)
    return np.asarray(value).astype(spec.dtype.as_numpy_dtype, casting="same_kind", copy=False)
