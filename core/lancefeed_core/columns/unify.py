"""One type for a column that several tables have."""

import pyarrow as pa

from lancefeed_core.columns.describe import Leaf, describe_column
from lancefeed_core.columns.schemas import Columns, extension_of, nested_fields, rebuilt

_TEXT = (pa.string(), pa.large_string(), pa.string_view())


def common_field(other: pa.Field, first: pa.Field, labels: tuple[str, str]) -> pa.Field:
    """Returns `first`, widened if it cannot hold each value of `other`.

    They must give the same tensors.
    """
    if other.equals(first, check_metadata=True):
        return first
    stored = [Columns.of(pa.schema([field])).storage for field in (other, first)]
    others, firsts = (describe_column(schema, 0).leaves for schema in stored)
    own, wanted = _tensors(others), _tensors(firsts)
    if own != wanted:
        raise ValueError(
            f"column {first.name!r} is {own} in {labels[0]}, and {wanted} in {labels[1]}: cast one "
            "with select()"
        )
    kinds = [_holding(a.arrow_type, b.arrow_type) for a, b in zip(firsts, others, strict=True)]
    is_widened = kinds != [leaf.arrow_type for leaf in firsts]
    has_extension = any(extension_of(field)[0] for field in nested_fields(stored[1].field(0)))
    is_laid_out_alike = [leaf.moves for leaf in others] == [leaf.moves for leaf in firsts]
    if not is_laid_out_alike or (is_widened and has_extension):
        raise ValueError(
            f"column {first.name!r} is stored as {other.type} in {labels[0]}, and as {first.type} "
            f"in {labels[1]}, which lay their values out differently: store them alike"
        )
    remaining = iter(kinds)
    return first.with_type(rebuilt(first.type, lambda _: next(remaining))) if is_widened else first


def _tensors(leaves: tuple[Leaf, ...]) -> str:
    """Returns what matters of a type: `string` and `large_string` are alike, but units of time are
    not."""
    parts = []
    for leaf in leaves:
        unit = [str(leaf.arrow_type)] if pa.types.is_temporal(leaf.arrow_type) else []
        parts.append(" ".join([*leaf.path[1:], leaf.describe(), *unit]))
    return ", ".join(parts)


def _holding(first: pa.DataType, other: pa.DataType) -> pa.DataType:
    """Returns a type that holds the values of two that give one dtype."""
    if first == other:
        return first
    if pa.types.is_decimal(first) and pa.types.is_decimal(other):
        schemas = [pa.schema([("value", kind)]) for kind in (first, other)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    if pa.types.is_decimal(first):
        return other
    is_narrow = pa.types.is_fixed_size_binary(first) or (first in _TEXT and other not in _TEXT)
    return pa.large_binary() if is_narrow else first
