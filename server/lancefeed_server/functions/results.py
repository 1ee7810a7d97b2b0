"""What users' functions return, as Arrow arrays. No framework is imported for it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa


def as_batch(columns: Mapping[str, Any]) -> pa.RecordBatch:
    arrays = {name: as_array(values) for name, values in columns.items()}
    if len(lengths := {len(each) for each in arrays.values()}) > 1:
        raise ValueError(f"its columns have different lengths: {sorted(lengths)}")
    return pa.record_batch(arrays)


def as_array(values: Any) -> pa.Array:
    """Converts a function's result to Arrow.

    `[B, n]` becomes a list of fixed size, and more axes a tensor.
    """
    if isinstance(values, pa.ChunkedArray):
        return values.combine_chunks()
    if isinstance(values, pa.Array):
        return values
    if hasattr(values, "row_splits"):  # It is a `Ragged`, or TensorFlow's.
        splits = _as_numpy(values.row_splits).astype(np.int32)
        return pa.ListArray.from_arrays(splits, as_array(values.values))
    if isinstance(values, list | tuple):
        return pa.array([_as_numpy(v)[()] if hasattr(v, "device") else v for v in values])
    if not (array := _as_numpy(values)).ndim:
        raise ValueError(f"a {type(values).__name__} with no axis has no value for each row")
    items, shape = pa.array(array.reshape(-1)), array.shape[1:]
    if not shape:
        return items
    lists = pa.FixedSizeListArray.from_arrays(items, int(np.prod(shape)))
    return pa.fixed_shape_tensor(items.type, shape).wrap_array(lists) if shape[1:] else lists


def _as_numpy(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):  # PyTorch's
        values = values.detach().cpu()
        values = (values.float() if "bfloat16" in str(values.dtype) else values).numpy()
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
