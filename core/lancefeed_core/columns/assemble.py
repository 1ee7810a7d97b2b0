"""Flat buffers to NumPy arrays."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed_core.columns.describe import Leaf, numpy_dtype
from lancefeed_core.columns.flatten import Layout
from lancefeed_core.columns.form import Form
from lancefeed_core.columns.ragged import Ragged
from lancefeed_core.order.located import PADDED_SIZE, VALID

Arrays = dict[tuple[str, ...], Any]  # by their paths


def assemble(layout: Layout, buffers: Sequence[Any]) -> Arrays:
    """Returns all the rows in the buffers. The arrays can be written to."""
    starts, *rest = buffers
    rows, remaining = int(starts[-1]), iter(rest)
    arrays: Arrays = {}
    for dtype, leaves in layout.scalars.items():
        table = _values(next(remaining), dtype).reshape(len(leaves), rows)
        arrays |= zip((leaf.path for leaf in leaves), table, strict=True)
    for leaf in layout.others:
        arrays[leaf.path] = _nested(leaf, 0, rows, remaining)
    return {leaf.path: arrays[leaf.path] for leaf in layout.leaves}


def finish(layout: Layout, form: Form, arrays: Arrays, padded_rows: int | None) -> Arrays:
    """Returns one batch, with rows added up to `padded_rows` and its ragged columns padded."""
    sizes = arrays.get((PADDED_SIZE,), ())
    if padded_rows is not None:
        rows = len(next(iter(arrays.values())))
        arrays = {
            leaf.path: _extended(arrays[leaf.path], leaf.dims, padded_rows - rows, leaf.blank)
            for leaf in layout.leaves
        }
        arrays[VALID,] = np.arange(padded_rows) < rows
    if form.has_told_sizes:
        del arrays[PADDED_SIZE,]
    for leaf in layout.others:
        if pad := form.pads.get(leaf.name):
            if pad.told_size_or:
                pad = pad.to(int(sizes[0]) if len(sizes) else pad.told_size_or)
            arrays[leaf.path], present = pad.apply(leaf, arrays[leaf.path])
            if pad.mask:
                arrays[pad.mask,] = present
    return arrays


def _nested(leaf: Leaf, axis: int, rows: int, buffers: Iterator[Any]) -> Any:
    if axis == leaf.ragged_rank:
        return _values(next(buffers), leaf.dtype).reshape(rows, *leaf.dims[axis:])
    dim = leaf.dims[axis]
    splits = next(buffers) if dim is None else np.arange(rows + 1) * dim
    return Ragged(_nested(leaf, axis + 1, int(splits[-1]), buffers), splits)


def _values(buffer: np.ndarray | pa.ChunkedArray, dtype: str) -> Any:
    values = buffer.to_numpy() if isinstance(buffer, pa.ChunkedArray) else buffer
    return np.require(values.view(numpy_dtype(dtype)), requirements="W")


def _extended(array: Any, dims: tuple[int | None, ...], missing: int, blank: int) -> Any:
    """Adds `missing` rows of blanks and empty values."""
    if not missing:
        return array
    if isinstance(array, Ragged):
        width = dims[0] or 0
        splits = np.append(
            array.row_splits, array.row_splits[-1] + width * np.arange(1, missing + 1)
        )
        return Ragged(_extended(array.values, dims[1:], missing * width, blank), splits)
    value = b"" if array.dtype == object else blank
    return np.concatenate([array, np.full((missing, *array.shape[1:]), value, array.dtype)])
