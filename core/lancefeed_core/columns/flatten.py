"""Record batches to flat buffers, with pyarrow and NumPy alone and no per-row Python."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import Indices, running_total
from lancefeed_core.columns.descent import Level, Mask, ShapeError
from lancefeed_core.columns.describe import Leaf, describe_column, numpy_dtype
from lancefeed_core.columns.made import check_values, holds_made
from lancefeed_core.columns.schemas import wire_schema
from lancefeed_core.messages import quoted, unknown
from lancefeed_core.order.order import Order
from lancefeed_wire.buffers import allocate

_CARRIERS = {"bool": "uint8", "bfloat16": "uint16"}
_BFLOAT16_NAN = np.uint16(0x7FC0).tobytes()


def carrier(dtype: str) -> str:
    """Returns the NumPy dtype whose bits carry a tensor of `dtype`."""
    return _CARRIERS.get(dtype, dtype)


@dataclass(frozen=True)
class Layout:
    """The buffers that some rows become, in order.

    1. The row at which each element starts, and the total.
    2. For each dtype, every column of single numbers, end to end. Crossing into TensorFlow has a
       cost for each buffer, and tables have many such columns.
    3. For each other leaf, the row splits of each ragged dimension and then the values.
    """

    schema: pa.Schema  # of the record batches
    leaves: tuple[Leaf, ...]
    required: tuple[tuple[int, pa.Field], ...] = ()  # the made columns that nothing fills

    @classmethod
    def of(
        cls,
        storage_schema: pa.Schema,
        fills: Mapping[str, bytes],
        masks: Sequence[str],
        order: Order | None = None,
    ) -> "Layout":
        if order:
            for name, kind in order.added_columns.items():
                storage_schema = storage_schema.append(pa.field(name, kind))
        columns = [describe_column(storage_schema, index) for index in range(len(storage_schema))]
        leaves = [
            replace(leaf, fill=fills.get(leaf.name)) for column in columns for leaf in column.leaves
        ]
        offered = {mask.name: mask for column in columns for mask in column.masks}
        for name in dict.fromkeys(masks):
            if name not in offered:
                raise ValueError(unknown("column", name, offered))
            mask = offered[name]
            same = (each.dtype for each in leaves if (each.name, each.moves) == (name, mask.moves))
            leaves.append(replace(mask, path=(f"{name}_valid",), masked_dtype=next(same, "")))
        unfilled = {leaf.column for leaf in leaves if leaf.fill is None and not leaf.is_mask}
        made = ((at, field) for at, field in enumerate(storage_schema) if holds_made(field))
        required = tuple((at, field) for at, field in made if at in unfilled)
        return cls(wire_schema(storage_schema), tuple(leaves), required)

    @cached_property
    def scalars(self) -> dict[str, list[Leaf]]:
        by_dtype: dict[str, list[Leaf]] = {}
        for leaf in self.leaves:
            if not leaf.dims and leaf.dtype != "string":
                by_dtype.setdefault(leaf.dtype, []).append(leaf)
        return by_dtype

    @cached_property
    def others(self) -> list[Leaf]:
        return [leaf for leaf in self.leaves if leaf.dims or leaf.dtype == "string"]

    @cached_property
    def dtypes(self) -> list[str]:
        """Returns the carrier dtype of each buffer."""
        dtypes = ["int64", *self.scalars]
        for leaf in self.others:
            dtypes += ["int64"] * leaf.dims.count(None) + [leaf.dtype]
        return list(map(carrier, dtypes))

    def flatten(
        self, batches: Sequence[pa.RecordBatch], element_rows: Indices
    ) -> list[np.ndarray | pa.ChunkedArray]:
        """Turns record batches into flat buffers.

        Numbers come as NumPy arrays, and strings as Arrow arrays without nulls.
        """
        parts = [batch.columns for batch in batches] or [
            [pa.nulls(0, field.type) for field in self.schema]
        ]
        for column, field in self.required:
            for part in parts:
                check_values(field, part[column])
        buffers = [running_total(element_rows)]
        for dtype, leaves in self.scalars.items():
            kind = pa.type_for_alias(carrier(dtype))
            arrays = [_scalars(leaf, part, kind) for leaf in leaves for part in parts]
            buffers.append(_joined(arrays, dtype))
        for leaf in self.others:
            found = [_descend(leaf, part) for part in parts]
            for lengths in zip(*(level.lengths for level in found), strict=True):
                buffers.append(running_total(np.concatenate(lengths)))
            if leaf.dtype == "string":
                buffers.append(pa.chunked_array([_strings(leaf, level) for level in found]))
            else:
                buffers.append(_joined([_numbers(leaf, level) for level in found], leaf.dtype))
        return buffers


def string_parts(strings: pa.ChunkedArray) -> tuple[Indices, list[memoryview]]:
    """Returns the offsets of flattened strings, and the bytes that they index."""
    lengths, data = [np.zeros(0, np.int64)], []
    for chunk in strings.chunks:
        if len(chunk):
            _, offsets_buffer, values = chunk.buffers()
            offsets = np.frombuffer(offsets_buffer, np.int64, len(chunk) + 1, chunk.offset * 8)
            lengths.append(np.diff(offsets))
            data.append(memoryview(values or b"")[offsets[0] : offsets[-1]])
    return running_total(np.concatenate(lengths)), data


def _scalars(leaf: Leaf, columns: Sequence[pa.Array], kind: pa.DataType) -> pa.Array:
    column = columns[leaf.column]
    may_lack = column.null_count or (leaf.fill and "float" in leaf.dtype)
    if leaf.dtype != "bool" and column.type == kind and not may_lack:
        return column  # the common case, and wide tables feel every microsecond of it
    return _numbers(leaf, _descend(leaf, columns))


def _descend(leaf: Leaf, columns: Sequence[pa.Array]) -> Level:
    level = Level(columns[leaf.column])
    try:
        for move in leaf.moves:
            level = move(level)
    except ShapeError as error:
        raise ValueError(f"column {quoted(leaf.name)}: {error}") from None
    return level


def _joined(arrays: list[pa.Array], dtype: str) -> np.ndarray:
    """Joins the arrays, aligned to 64 bytes so that TensorFlow need not copy them."""
    kind = np.dtype(carrier(dtype))
    if len(arrays) == 1 and (only := _view(arrays[0], kind)).ctypes.data % 64 == 0:
        return only
    joined = allocate(sum(map(len, arrays)) * kind.itemsize).view(kind)
    return np.concatenate([_view(array, kind) for array in arrays], out=joined)


def _view(array: pa.Array, kind: np.dtype) -> np.ndarray:
    """Returns the values, with whatever lies under the nulls."""
    if not len(array):
        return np.zeros(0, kind)
    return np.frombuffer(array.buffers()[1], kind, len(array), array.offset * kind.itemsize)


def _strings(leaf: Leaf, level: Level) -> pa.Array:
    array, nulls = level.array, level.nulls()
    if array.type != pa.large_binary():
        array = array.cast(pa.large_binary())
    if nulls is None:
        return array
    return pc.if_else(pa.array(nulls), pa.scalar(leaf.fill or b"", pa.large_binary()), array)


def _numbers(leaf: Leaf, level: Level) -> pa.Array:
    array, nulls = level.array, level.nulls()
    dtype = leaf.masked_dtype or leaf.dtype
    if "float" in dtype and (leaf.fill or leaf.is_mask) and not pa.types.is_decimal(array.type):
        # pandas writes a missing number as NaN.
        is_nan = np.isnan(_view(array, numpy_dtype(dtype)))
        nulls = is_nan if nulls is None else nulls | is_nan
    if leaf.is_mask:
        valid = np.ones(len(array), bool) if nulls is None else ~nulls
        return pa.array(valid.view(np.uint8))
    wanted = pa.type_for_alias(carrier(leaf.dtype))
    if array.type != wanted:
        if leaf.dtype == "bool":
            array = array.cast(pa.bool_()).cast(wanted)
        elif pa.types.is_decimal(array.type):
            array = _from_decimal(leaf, array if nulls is None else pc.if_else(nulls, None, array))
        else:
            array = array.view(wanted)
    if nulls is None or not nulls.any():
        return array
    return pa.array(_filled(leaf, array, nulls))


def _from_decimal(leaf: Leaf, array: pa.Array) -> pa.Array:
    if leaf.dtype == "int64":
        with suppress(pa.ArrowInvalid):
            return array.cast(pa.int64())
    else:
        floats = array.cast(pa.float64(), safe=False)
        if not (pc.max(pc.abs(floats)).as_py() or 0) >= 2**53:
            return floats
    raise ValueError(
        f"column {quoted(leaf.name)} has a decimal that {leaf.dtype} cannot hold: cast it to "
        "string with select(), or to double if it may be rounded"
    )


def _filled(leaf: Leaf, array: pa.Array, nulls: Mask) -> np.ndarray:
    dtype = np.dtype(carrier(leaf.dtype))
    fill = leaf.fill
    if fill is None and "float" in leaf.dtype:
        fill = _BFLOAT16_NAN if leaf.dtype == "bfloat16" else np.array(np.nan, dtype).tobytes()
    if fill is None:
        remedy = (
            f".fill_null({{{json.dumps(leaf.name)}: {'False' if leaf.dtype == 'bool' else 0}}})"
        )
        if not leaf.dims:
            sql_name = ".".join(key if key.isidentifier() else f"`{key}`" for key in leaf.path)
            remedy += f' or .filter("{sql_name} IS NOT NULL")'
        raise ValueError(
            f"column {quoted(leaf.name)} has a null, and {leaf.dtype} cannot hold one: use {remedy}"
        )
    if len(fill) != dtype.itemsize:
        raise ValueError(f"the fill value for column {quoted(leaf.name)} is not one {leaf.dtype}")
    return np.where(nulls, np.frombuffer(fill, dtype), _view(array, dtype))
