"""The way between a worker and one thread of a process that runs functions."""

import io
import mmap
import os
import pickle
import struct
import tempfile
import time
from multiprocessing.connection import Connection
from typing import Any

import pyarrow as pa

_NOTICE = struct.Struct("<d256p")  # since when a function has been running, and its label
_ROWS_AT = mmap.PAGESIZE
_KEPT_BYTES = 32 << 20


def shared_memory() -> int:
    """Not under /dev/shm, of which a container has only 64 MB."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("lancefeed-rows")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, _ROWS_AT)
    return descriptor


class Line:
    """Values go over a socket, and the record batches in them through shared memory. Each side
    copies those out, since it may keep them. The two sides take turns."""

    def __init__(self, socket_descriptor: int, memory_descriptor: int) -> None:
        self.connection = Connection(socket_descriptor)
        self._memory = io.FileIO(memory_descriptor, "r+")
        self._notice = mmap.mmap(memory_descriptor, _NOTICE.size)

    def send(self, value: Any) -> None:
        self._memory.seek(_ROWS_AT)
        self.connection.send_bytes(pickled(value, self._memory))

    def receive(self) -> Any:
        value = _Unpickler(self.connection.recv_bytes(), self._memory).load()
        if self._memory.tell() > _KEPT_BYTES:
            self._memory.truncate(_ROWS_AT)
        return value

    def show(self, label: str, is_running: bool) -> None:
        _NOTICE.pack_into(self._notice, 0, time.monotonic() * is_running, label.encode())

    @property
    def shown(self) -> tuple[str, float]:
        """The function that ran last, and for how long it has if it still runs."""
        since, label = _NOTICE.unpack_from(self._notice)
        return label.decode(errors="ignore"), since and time.monotonic() - since


def pickled(value: Any, memory: io.FileIO | None = None) -> bytes:
    message = io.BytesIO()
    _Pickler(message, memory).dump(value)
    return message.getvalue()


class _Pickler(pickle.Pickler):
    def __init__(self, message: io.BytesIO, memory: io.FileIO | None) -> None:
        super().__init__(message)
        self._memory = memory

    def persistent_id(self, value: Any) -> tuple[int, int] | None:
        if not (self._memory and isinstance(value, pa.RecordBatch)):
            return None
        start = self._memory.tell()
        with pa.ipc.new_stream(self._memory, value.schema) as writer:
            writer.write_batch(value)
        return start, self._memory.tell() - start

    def reducer_override(self, value: Any) -> Any:
        if type(value) is pa.BaseExtensionType:  # which has no class in Python to pickle it by
            return _only_type, (pa.schema([("", value)]).serialize(),)
        return NotImplemented


def _only_type(schema: pa.Buffer) -> pa.DataType:
    return pa.ipc.read_schema(schema).types[0]


class _Unpickler(pickle.Unpickler):
    def __init__(self, message: bytes, memory: io.FileIO) -> None:
        super().__init__(io.BytesIO(message))
        self._memory = memory

    def persistent_load(self, place: tuple[int, int]) -> pa.RecordBatch:
        rows = pa.allocate_buffer(place[1])
        self._memory.seek(place[0])
        self._memory.readinto(rows)
        return pa.ipc.open_stream(rows).read_next_batch()
