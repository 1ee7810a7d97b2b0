"""Arrow's `take` and `filter`, for values that may be slices."""

from typing import TypeVar

import pyarrow as pa

from lancefeed_core.columns.schemas import child_fields

Values = TypeVar("Values", pa.Array, pa.RecordBatch)


def safe_to_take(values: Values) -> Values:
    """Copies values from which pyarrow would take the wrong rows.

    From a slice of nested fixed-size lists, pyarrow 27 takes other memory than theirs. So such
    values are copied first.
    """
    if isinstance(values, pa.RecordBatch):
        is_safe = not any(map(_nests_fixed_lists, values.schema.types))
        return values if is_safe else pa.concat_batches([values])
    return pa.concat_arrays([values]) if _nests_fixed_lists(values.type) else values


def _nests_fixed_lists(kind: pa.DataType) -> bool:
    if not (kind := getattr(kind, "storage_type", kind)).num_fields:
        return False
    inner = [each.type for each in child_fields(kind)]
    is_nested = pa.types.is_fixed_size_list(kind) and pa.types.is_fixed_size_list(inner[0])
    return is_nested or any(map(_nests_fixed_lists, inner))
