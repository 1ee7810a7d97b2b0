"""What a source file holds, whatever it is called and however it is compressed."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import lance
import pyarrow as pa
import xxhash

from lancefeed_server.storage import files
from lancefeed_server.writing.importing import streams
from lancefeed_server.writing.importing.streams import File

_READ_BYTES = 4 << 20


class Content(NamedTuple):
    digest: str
    size: int

    @classmethod
    def of_bytes(cls, data: bytes) -> "Content":
        return cls(xxhash.xxh3_128_hexdigest(data), len(data))

    @classmethod
    def of(cls, file: File) -> "Content":
        if file.is_table:  # Its files have names that no other table's have.
            fragments = lance.dataset(file.location, version=file.changed).get_fragments()
            return cls.of_bytes(json.dumps([f.metadata.to_json() for f in fragments]).encode())
        with suppress(OSError, pa.ArrowInvalid):  # Reading its rows will say what is wrong.
            return cls._read(streams.open_plain, file)
        return cls.as_stored(file)

    @classmethod
    def as_stored(cls, file: File) -> "Content":
        return cls._read(files.open_raw, file)

    @classmethod
    def _read(cls, open: Callable[[str], pa.NativeFile], file: File) -> "Content":
        found, size = xxhash.xxh3_128(), 0
        with open(file.location) as stream:
            while data := stream.read(_READ_BYTES):
                found.update(data)
                size += len(data)
        return cls(found.hexdigest(), size)
