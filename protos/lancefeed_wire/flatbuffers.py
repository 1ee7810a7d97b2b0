"""The little that Arrow's IPC messages hold and pyarrow does not tell. They are flatbuffers."""

import struct
from collections.abc import Iterator

_PREFIX_BYTES = 8
_HEADER, _BODY_LENGTH = 2, 3  # fields of a Message
_CUSTOM_METADATA = 2  # of a Schema

Bytes = bytes | memoryview


def body_length(message: Bytes) -> int:
    """Reads the length of an IPC message's body. The message need not be whole."""
    at = _field(message, _follow(message, _PREFIX_BYTES), _BODY_LENGTH)
    return _number(message, "q", at) if at else 0


def schema_metadata(message: bytes) -> Iterator[tuple[str, str]]:
    """Yields a schema's metadata in order, with its repeated keys."""

    def text(table: int, field: int) -> str:
        at = _follow(message, _field(message, table, field))
        return message[at + 4 : at + 4 + _number(message, "I", at)].decode()

    schema = _follow(message, _field(message, _follow(message, _PREFIX_BYTES), _HEADER))
    vector = _follow(message, _field(message, schema, _CUSTOM_METADATA))
    for index in range(_number(message, "I", vector)):
        entry = _follow(message, vector + 4 + 4 * index)
        yield text(entry, 0), text(entry, 1)


def _number(data: Bytes, kind: str, at: int) -> int:
    return struct.unpack_from(f"<{kind}", data, at)[0]


def _follow(data: Bytes, at: int) -> int:
    return at + _number(data, "I", at)


def _field(data: Bytes, table: int, index: int) -> int:
    """Finds a field of a table, or returns 0 if it is absent."""
    fields, slot = table - _number(data, "i", table), 4 + 2 * index
    place = _number(data, "H", fields + slot) if slot < _number(data, "H", fields) else 0
    return place and table + place
