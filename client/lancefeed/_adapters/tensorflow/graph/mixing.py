"""Fetches each source of a mix, and interleaves their buffers, with TensorFlow ops alone."""

import math
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf

from lancefeed_core.columns.flatten import Layout

Fetch = Callable[[tf.Tensor], list[tf.Tensor]]  # from a request to its buffers
_SIGNED = {tf.uint16: tf.int16, tf.uint32: tf.int32, tf.uint64: tf.int64}  # TensorArray lacks these


def interleaved(
    layout: Layout, elements: tf.Tensor, groups: Sequence[tuple[Fetch, list[bytes]]]
) -> list[tf.Tensor]:
    """Joins the rows of a mix's sources in the mix's order.

    A group is the sources on one set of workers. If any is deferred, so is the whole.
    """
    joined = [_joined(layout, elements, fetch, requests) for fetch, requests in groups]
    starts, places, *parts = (tf.concat(each, 0) for each in zip(*joined, strict=True))
    sources = sum(len(requests) for _, requests in groups)
    is_whole = tf.size(starts, tf.int64) == sources * (elements + 1)
    rows = tf.cast(tf.argsort(places), tf.int64)
    return [
        starts[: tf.where(is_whole, elements + 1, 0)],
        *_gathered(layout, iter(parts), rows),
    ]


def _joined(
    layout: Layout, elements: tf.Tensor, fetch: Fetch, requests: list[bytes]
) -> list[tf.Tensor]:
    """Returns the sources' parts end to end.

    A loop keeps the graph small, however many there are.
    """
    dtypes = [tf.int64, *map(tf.as_dtype, layout.dtypes)]

    def add(index: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple:
        parts = _parts(layout, elements, fetch(tf.gather(requests, index)))
        return index + 1, [
            array.write(index, part if part.dtype == array.dtype else tf.bitcast(part, array.dtype))
            for array, part in zip(arrays, parts, strict=True)
        ]

    empty = [
        tf.TensorArray(
            _SIGNED.get(dtype, dtype), len(requests), infer_shape=False, element_shape=[None]
        )
        for dtype in dtypes
    ]
    _, arrays = tf.while_loop(
        lambda index, _: index < len(requests), add, (0, empty), parallel_iterations=1
    )
    return [
        tf.bitcast(array.concat(), dtype) if dtype in _SIGNED else array.concat()
        for array, dtype in zip(arrays, dtypes, strict=True)
    ]


def _parts(layout: Layout, elements: tf.Tensor, buffers: list[tf.Tensor]) -> list[tf.Tensor]:
    """Puts the buffers in a form that can be joined: scalars row by row, and lengths in place of
    splits."""
    remaining = iter(buffers)
    head = next(remaining)
    parts = [head[: elements + 1], head[elements + 1 :]]
    for leaves in layout.scalars.values():
        table = tf.reshape(next(remaining), [len(leaves), -1])
        parts.append(tf.reshape(tf.transpose(table), [-1]))
    for leaf in layout.others:
        splits = [next(remaining) for _ in range(leaf.dims.count(None))]
        parts += [*(each[1:] - each[:-1] for each in splits), next(remaining)]
    return parts


def _gathered(layout: Layout, parts: Iterator[tf.Tensor], rows: tf.Tensor) -> Iterator[tf.Tensor]:
    for leaves in layout.scalars.values():
        table = tf.gather(tf.reshape(next(parts), [-1, len(leaves)]), rows)
        yield tf.reshape(tf.transpose(table), [-1])
    for leaf in layout.others:
        items = rows
        for dim in leaf.dims[: leaf.ragged_rank]:
            if dim is None:
                lengths = next(parts)
                starts = tf.gather(tf.cumsum(lengths, exclusive=True), items)
                chosen = tf.ragged.range(starts, starts + tf.gather(lengths, items))
                yield chosen.row_splits
                items = chosen.values
            else:
                items = tf.reshape(items[:, None] * dim + tf.range(dim, dtype=tf.int64), [-1])
        width = math.prod(dim or 0 for dim in leaf.dims[leaf.ragged_rank :])
        yield tf.reshape(tf.gather(tf.reshape(next(parts), [-1, width]), items), [-1])
