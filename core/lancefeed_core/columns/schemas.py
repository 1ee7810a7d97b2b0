"""Schemas with extension types turned into plain storage types."""

from collections.abc import Callable, Iterator
from functools import cached_property
from types import SimpleNamespace

import pyarrow as pa

LENGTH_OF_KEY = b"lancefeed:length_of"  # marks a column that holds the lengths of the one it names
ONE_SHAPE_KEY = b"lancefeed:one_shape"  # marks tensors whose shape varies only between batches
_NAME_KEY = b"ARROW:extension:name"
_HIDDEN_NAME_KEY = b"LFEED:extension:name"  # the same length, so the message stays valid
_METADATA_KEY = b"ARROW:extension:metadata"


def read_storage_schema(message: bytes) -> pa.Schema:
    """Reads an IPC schema, leaving each extension as its storage type and field metadata.

    Hiding the key means that the result does not depend on which extension types this process
    has registered, and that none of their deserializers, some of which unpickle, ever runs.
    """
    return pa.ipc.read_schema(pa.py_buffer(message.replace(_NAME_KEY, _HIDDEN_NAME_KEY)))


def _relabelled(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Returns the same buffers with or without extensions.

    Older pyarrows cannot `view` nested ones.
    """

    def export(requested_schema: object = None) -> tuple[object, object]:
        return schema.__arrow_c_schema__(), batch.__arrow_c_array__()[1]

    return pa.record_batch(SimpleNamespace(__arrow_c_array__=export))


def extension_of(field: pa.Field) -> tuple[str, bytes]:
    """Returns the extension name and metadata of a field in a storage schema; empty if it has
    none."""
    metadata = field.metadata or {}
    name = metadata.get(_HIDDEN_NAME_KEY, b"").decode(errors="replace")
    return name, metadata.get(_METADATA_KEY, b"")


def wire_schema(storage_schema: pa.Schema) -> pa.Schema:
    """Returns the schema of the record batches in a stream: no dictionaries and no metadata."""
    return pa.schema((field.name, rebuilt(field.type)) for field in storage_schema)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def is_list(kind: pa.DataType) -> bool:
    return (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def is_file(kind: pa.DataType) -> bool:
    """Tells whether it is bytes, or Hugging Face's struct of `bytes` and `path`."""
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return kind in (pa.binary(), pa.large_binary())


def holds_files(kind: pa.DataType) -> bool:
    """Tells whether it is a file, or a list of them."""
    return is_file(kind.value_type if is_list(kind) else kind)


def is_blob(field: pa.Field) -> bool:
    """Tells whether it is either of Lance's kinds of blob, in a storage schema or with its
    extension type."""
    extension = getattr(field.type, "extension_name", None) or extension_of(field)[0]
    is_marked = (field.metadata or {}).get(b"lance-encoding:blob") == b"true"
    return is_marked or extension == "lance.blob.v2"


def child_fields(kind: pa.DataType) -> list[pa.Field]:
    return [kind.field(index) for index in range(kind.num_fields)]


def nested_fields(field: pa.Field) -> Iterator[pa.Field]:
    yield field
    for child in child_fields(field.type):
        yield from nested_fields(child)


def rebuilt(
    kind: pa.DataType, leaf: Callable[[pa.DataType], pa.DataType] = lambda kind: kind
) -> pa.DataType:
    """Returns the type without dictionaries and metadata, and with `leaf` applied to each innermost
    type."""
    if pa.types.is_dictionary(kind):
        return rebuilt(kind.value_type, leaf)

    def child(field: pa.Field) -> pa.Field:
        return pa.field(field.name, rebuilt(field.type, leaf))

    if pa.types.is_struct(kind):
        return pa.struct(map(child, child_fields(kind)))
    if pa.types.is_map(kind):
        return pa.map_(child(kind.key_field).with_nullable(False), child(kind.item_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(child(kind.value_field), kind.list_size)
    if pa.types.is_list(kind):
        return pa.list_(child(kind.value_field))
    if pa.types.is_large_list(kind):
        return pa.large_list(child(kind.value_field))
    return leaf(kind)


def batch_bytes(batch: pa.RecordBatch) -> int:
    """Returns the size of its rows, which `nbytes` takes far longer to find for many columns."""
    return pa.ipc.get_record_batch_size(batch)


class Columns:
    """A plan's columns, in the forms that their record batches take."""

    def __init__(self, message: bytes) -> None:
        self.message = message
        self.storage = read_storage_schema(message)
        self.wire = wire_schema(self.storage)
        self.names: list[str] = self.storage.names
        fields = [list(nested_fields(column)) for column in self.storage]
        self._has_dictionary = [
            any(pa.types.is_dictionary(f.type) for f in each) for each in fields
        ]
        self._encoded = [
            index
            for index, each in enumerate(fields)
            if self._has_dictionary[index] or any(extension_of(field)[0] for field in each)
        ]

    @classmethod
    def of(cls, schema: pa.Schema) -> "Columns":
        return cls(schema.serialize().to_pybytes())

    @cached_property
    def typed(self) -> pa.Schema:
        """Returns the schema with this process's extension types, but no dictionaries."""
        planned = pa.ipc.read_schema(pa.py_buffer(self.message))
        forms = zip(planned, self.wire, self._has_dictionary, strict=True)
        return pa.schema(wire if has_dictionary else field for field, wire, has_dictionary in forms)

    def to_wire(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self._encoded:
            return batch
        columns = _relabelled(batch, self.storage).columns
        for index in self._encoded:
            columns[index] = columns[index].cast(self.wire.types[index])
        return pa.RecordBatch.from_arrays(columns, names=self.names)

    def to_typed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return _relabelled(batch, self.typed)
