"""One type for a column that several files have, and batches in that type."""

import re

import lance
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.columns.schemas import child_fields, is_blob, is_list, is_number


def is_text(kind: pa.DataType) -> bool:
    return _plain(kind) in (pa.string(), pa.large_string())


EXACT = 1 << 53  # from here on, a float does not hold every integer
_RESERVED = {"", "_rowid", "_rowaddr", "_rowoffset"}
_RESERVED |= {"_row_created_at_version", "_row_last_updated_at_version"}
_FAMILIES = [
    is_number,
    is_text,
    lambda kind: kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind),
    pa.types.is_decimal,
    pa.types.is_timestamp,
    pa.types.is_duration,
    pa.types.is_time,
    pa.types.is_date,
]
_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


def widest(first: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """Returns the type that holds both, or None if they conflict.

    A value that the result cannot hold is refused when it is cast.
    """
    if first == other or pa.types.is_null(other):
        return first
    if pa.types.is_null(first):
        return other
    first, other = _plain(first), _plain(other)
    if first == other:
        return first
    if is_list(first) and is_list(other):
        items = widest(first.value_type, other.value_type)
        sizes = {getattr(kind, "list_size", -1) for kind in (first, other)}
        if items is None or pa.types.is_large_list(first) or pa.types.is_large_list(other):
            return items and pa.large_list(items)
        return pa.list_(items, sizes.pop() if len(sizes) == 1 else -1)
    if pa.types.is_struct(first) and pa.types.is_struct(other):
        fields = {field.name: field.type for field in child_fields(first)}
        for field in child_fields(other):
            fields[field.name] = widest(fields.get(field.name, field.type), field.type)
        return None if any(kind is None for kind in fields.values()) else pa.struct(fields)
    if not any(is_in(first) and is_in(other) for is_in in _FAMILIES):
        return None
    if pa.types.is_timestamp(first) and first.tz and other.tz and first.tz != other.tz:
        first, other = (pa.timestamp(each.unit, "UTC") for each in (first, other))  # the same times
    try:
        schemas = [pa.schema([("value", kind)]) for kind in (first, other)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def _plain(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if isinstance(kind, pa.JsonType) else _VIEWS.get(kind, kind)


def storable_name(name: str) -> str:
    """Returns a name that Lance can store.

    Lance has no dots or backticks in the names of columns, and keeps some for itself.
    """
    return f"{name}_" if name in _RESERVED else name.replace(".", "_").replace("`", "_")


def storable(field: pa.Field) -> pa.Field | None:
    """Returns the field as Lance can store it and a Feed can read it.

    None if it has never had a value.
    """
    kind = field.type
    if pa.types.is_struct(kind):
        fields = [each for each in map(storable, child_fields(kind)) if each is not None]
        return field.with_type(pa.struct(fields)) if fields else None
    if is_list(kind):
        if (item := storable(kind.value_field)) is None:
            return None
        is_fixed = pa.types.is_fixed_size_list(kind) and not (
            is_text(item.type) or fits(item.type, pa.binary())
        )
        make = pa.large_list if pa.types.is_large_list(kind) else pa.list_
        return field.with_type(pa.list_(item, kind.list_size) if is_fixed else make(item))
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return field.with_type(pa.decimal128(kind.precision, kind.scale))
    return None if pa.types.is_null(kind) else field


def fits(new: pa.DataType, stored: pa.DataType) -> bool:
    """Tells whether a cast to `stored` either keeps a value or refuses it."""
    new, stored = _plain(new), _plain(stored)
    if is_list(new) and is_list(stored):
        return fits(new.value_type, stored.value_type)
    if pa.types.is_struct(new) and pa.types.is_struct(stored):
        kinds = {field.name: field.type for field in child_fields(stored)}
        return all(f.name in kinds and fits(f.type, kinds[f.name]) for f in child_fields(new))
    if pa.types.is_floating(new) and pa.types.is_integer(stored):  # as pandas writes one with gaps
        return True
    wide = widest(stored, new)
    rounds = pa.types.is_floating(new) and wide != stored
    return wide is not None and not rounds and (new == stored or not pa.types.is_null(stored))


def is_blank(column: pa.Array) -> bool:
    return column.is_null(nan_is_null=True).false_count == 0


def cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Casts a column, and raises if a value would change.

    Where there are no floats, NaN is a null.
    """
    if column.type == kind:
        return column
    if not pa.types.is_floating(kind) and is_blank(column):
        return pa.nulls(len(column), kind)
    if pa.types.is_floating(column.type) and not pa.types.is_floating(kind):
        column = pc.if_else(pc.is_nan(column), None, column)
        if pa.types.is_integer(kind) and pc.max(pc.abs(column)).as_py() >= EXACT:
            raise ValueError("a float this large may have lost an integer's last digits")
    values = column.cast(kind)
    if pa.types.is_floating(kind) and has_overflowed(column, values):
        raise ValueError("a number is too large for that")
    return values


def has_overflowed(given: pa.Array, floats: pa.Array) -> bool:
    """Tells whether a finite number, or text that spells one, has become infinite."""
    lost = given.filter(pc.is_inf(floats.cast(pa.float64())))
    is_finite = pc.match_substring_regex(lost.cast(pa.string()), r"\d")
    return bool(pc.any(is_finite).as_py())


def conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Blobs stay bytes."""
    if batch.schema.equals(schema):
        return batch
    there, columns, fields = set(batch.schema.names), [], []
    for field in schema:
        fields.append(pa.field(field.name, pa.large_binary()) if is_blob(field) else field)
        kind = fields[-1].type
        try:
            columns.append(
                cast(batch[field.name] if field.name in there else pa.nulls(len(batch)), kind)
            )
        except (pa.ArrowException, ValueError) as error:
            has_mark = is_number(kind) and re.search(r"'[-\d.]+,[\d.,]+'", str(error))
            hint = ". Name the mark before a fraction with --decimal" if has_mark else ""
            raise ValueError(f"column {field.name!r} must be {kind}: {error}{hint}") from None
    return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields))


def with_blobs(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = [
        lance.blob_array(column.to_pylist())
        if is_blob(field) and column.type != field.type
        else column
        for field, column in zip(schema, batch.columns, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
