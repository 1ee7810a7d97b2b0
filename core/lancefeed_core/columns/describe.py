"""What tensors each column becomes, decided once from the schema.

A column is one `Leaf` for each tensor that it gives. The same leaves drive flattening, assembly
and the element spec, so those cannot disagree.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed_core.columns.descent import (
    IntoField,
    IntoFixed,
    IntoRagged,
    IntoVariableTensor,
    Move,
    into_shape,
)
from lancefeed_core.columns.schemas import child_fields, extension_of
from lancefeed_core.messages import quoted

_SHAPED = ("arrow.fixed_shape_tensor", "lance.arrow.fixed_shape_image_tensor")
_RAY_FIXED = ("ray.data.arrow_tensor", "ray.data.arrow_tensor_v2")
_HUGGING_FACE = tuple(f"datasets.features.features.Array{n}DExtensionType" for n in range(2, 6))
_SCALAR_EXTENSIONS = {"lance.bfloat16": "bfloat16", "arrow.bool8": "bool"}
_FLOAT_DIGITS = 15
MASKS = ("assistant_masks", "completion_mask")  # They choose tokens to train on, as labels do.
IGNORED_LABEL = -100  # which the losses of PyTorch and transformers leave out
_BYTES_TYPES = (
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
)


@dataclass(frozen=True)
class Leaf:
    column: int
    path: tuple[str, ...]  # the keys that lead to the tensor in an element
    moves: tuple[Move, ...] = ()
    dims: tuple[int | None, ...] = ()  # of one row; None is ragged
    dtype: str = ""  # TensorFlow's name for it
    arrow_type: pa.DataType | None = None  # of the values
    fill: bytes | None = None  # one encoded value that stands in for nulls
    is_mask: bool = False  # gives "is not null" instead of the values
    masked_dtype: str = ""  # of those values, if they are single numbers

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def ragged_rank(self) -> int:
        """Dimensions up to the last ragged one are row partitions; the rest are dense."""
        return max((axis + 1 for axis, dim in enumerate(self.dims) if dim is None), default=0)

    @property
    def blank(self) -> int:
        """Returns what stands in its lists where there is no item."""
        return IGNORED_LABEL if self.dims and are_labels(self.path[-1], self.arrow_type) else 0

    def describe(self) -> str:
        shape = ", ".join(["B", *map(str, self.dims)])
        return f"{'ragged ' if self.ragged_rank else ''}{self.dtype} [{shape}]"

    def _down(self, moves: tuple[Move, ...], dims: tuple[int | None, ...]) -> "Leaf":
        return replace(self, moves=self.moves + moves, dims=self.dims + dims)


@dataclass(frozen=True)
class Column:
    leaves: tuple[Leaf, ...]
    masks: tuple[Leaf, ...]  # one for the column and for each named field in it


def are_labels(name: str, item: pa.DataType | None) -> bool:
    """Tells whether a list with that name and those items holds labels.

    0 is a token or a class there, so it cannot be the padding.
    """
    return (
        name.lower().rpartition("_")[2] == "labels"
        and item is not None
        and pa.types.is_signed_integer(item)
    )


def numpy_dtype(dtype: str) -> np.dtype:
    if dtype == "bfloat16":
        import ml_dtypes  # it takes a second, which would double a worker's start

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(object if dtype == "string" else dtype)


class _NoTensorForm(Exception):
    pass


def describe_column(storage_schema: pa.Schema, index: int) -> Column:
    field = storage_schema.field(index)
    try:
        found = list(_named(field, Leaf(index, (field.name,))))
    except _NoTensorForm as reason:
        raise ValueError(
            f"column {quoted(field.name)} has type {field.type}, which has no tensor form "
            f"({reason}): leave it out with .select([...]) or columns=[...]"
        ) from None
    return Column(
        tuple(leaf for leaf in found if not leaf.is_mask),
        tuple(leaf for leaf in found if leaf.is_mask),
    )


def _named(field: pa.Field, at: Leaf) -> Iterator[Leaf]:
    yield replace(at, dtype="bool", is_mask=True)
    yield from _leaves(field, at)


def _leaves(field: pa.Field, at: Leaf) -> Iterator[Leaf]:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    extension, metadata = extension_of(field)
    try:
        tensor = _tensor_extension(extension, metadata, kind, at)
    except (ValueError, TypeError, LookupError, AttributeError):
        raise _NoTensorForm(f"its {extension} metadata is not JSON that fits it") from None
    if tensor:
        yield from _leaves(*tensor)
    elif pa.types.is_struct(kind):
        yield from _struct_leaves(child_fields(kind), at)
    elif pa.types.is_map(kind):
        entry = [kind.key_field.with_name("key"), kind.item_field.with_name("value")]
        yield from _struct_leaves(entry, at._down((IntoRagged(),), (None,)))
    elif pa.types.is_fixed_size_list(kind):
        size = kind.list_size
        yield from _leaves(kind.value_field, at._down((IntoFixed(size),), (size,)))
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        yield from _leaves(kind.value_field, at._down((IntoRagged(),), (None,)))
    else:
        yield replace(at, dtype=_SCALAR_EXTENSIONS.get(extension) or _dtype(kind), arrow_type=kind)


def _struct_leaves(fields: list[pa.Field], at: Leaf) -> Iterator[Leaf]:
    if not fields or len({field.name for field in fields}) < len(fields):
        raise _NoTensorForm("a struct needs fields, with distinct names")
    for index, field in enumerate(fields):
        inside = at._down((IntoField(index),), ())
        yield from _named(field, replace(inside, path=(*at.path, field.name)))


def _dtype(kind: pa.DataType) -> str:
    if kind in _BYTES_TYPES or pa.types.is_fixed_size_binary(kind):
        return "string"
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind):
        return str(kind)
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    if pa.types.is_decimal(kind):  # whole numbers that a float could round are mostly ids
        return "int64" if kind.scale == 0 and kind.precision > _FLOAT_DIGITS else "float64"
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return f"int{kind.bit_width}"
    raise _NoTensorForm(f"no dtype holds {kind}")


def _tensor_extension(
    extension: str, metadata: bytes, kind: pa.DataType, at: Leaf
) -> tuple[pa.Field, Leaf] | None:
    """Returns the field of a tensor extension's values, and the way down to them."""
    if extension in _SHAPED + _RAY_FIXED:
        options = json.loads(metadata)
        options = {"shape": options} if extension in _RAY_FIXED else options
        shape = tuple(map(int, options["shape"]))
        permutation = _permutation(options, len(shape))
        dims = tuple(shape[axis] for axis in permutation)
        return kind.value_field, at._down(into_shape(shape, permutation), dims)
    if extension in _HUGGING_FACE:
        for dim in json.loads(metadata)[0]:
            at = at._down((IntoRagged() if dim is None else IntoFixed(int(dim)),), (dim,))
            field = kind.value_field
            kind = field.type
        return field, at
    if extension == "ray.data.arrow_variable_shaped_tensor":
        return _variable_tensor(kind, int(json.loads(metadata)), {}, at)
    if extension == "arrow.variable_shape_tensor":
        rank = kind.field("shape").type.list_size
        return _variable_tensor(kind, rank, json.loads(metadata or b"{}"), at)
    return None


def _variable_tensor(
    kind: pa.DataType, rank: int, options: dict[str, Any], at: Leaf
) -> tuple[pa.Field, Leaf]:
    if rank < 1:
        raise ValueError(rank)
    permutation = _permutation(options, rank)
    uniform = options.get("uniform_shape") or [None] * rank
    dims = [uniform[axis] for axis in permutation]
    ragged = max((axis + 1 for axis, dim in enumerate(dims) if dim is None), default=1)
    shape = (None,) * ragged + tuple(map(int, dims[ragged:]))
    move = IntoVariableTensor(permutation, shape)
    return kind.field("data").type.value_field, at._down((move,), shape)


def _permutation(options: dict[str, Any], rank: int) -> tuple[int, ...]:
    permutation = tuple(options.get("permutation") or range(rank))
    if sorted(permutation) != list(range(rank)):
        raise ValueError(permutation)
    return permutation
