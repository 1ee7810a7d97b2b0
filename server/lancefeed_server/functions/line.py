"""The way between a worker and one thread of a process that runs functions."""

import io
import mmap
import os
import pickle
import struct
import time
import weakref
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed_server.shared_memory import shared_file

_NOTICE = struct.Struct("<d256p")  # since when a function has been running, and its label
_SLOTS_AT, _SLOTS, _SLOT_BYTES = mmap.PAGESIZE, 6, 16 << 20
_MIN_SLOT_BYTES = 256 << 10  # less is cheaper to copy than to keep a slot for
_SPILL_AT, _KEPT_SPILL_BYTES = _SLOTS_AT + _SLOTS * _SLOT_BYTES, 32 << 20


def shared_memory() -> int:
    descriptor = shared_file("lancefeed-rows")
    os.ftruncate(descriptor, _SPILL_AT)
    return descriptor


class _Memory:
    """A batch in a slot is used where it lies, and the slot is free again once neither side holds
    any of it. Other batches are spilled behind the slots, and copied out."""

    def __init__(self, descriptor: int) -> None:
        self.mapped = mmap.mmap(descriptor, _SPILL_AT)
        self.ours: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
        self.theirs: set[int] = set()
        self.spill = io.FileIO(descriptor, "r+")

    def put(self, batch: pa.RecordBatch) -> tuple[int, int]:
        size = _write(pa.MockOutputStream(), batch)
        slots = range(_SLOTS_AT, _SPILL_AT, _SLOT_BYTES)
        free = [start for start in slots if start not in self.ours and start not in self.theirs]
        if not (free and _MIN_SLOT_BYTES <= size <= _SLOT_BYTES):
            return self.spill.tell(), _write(self.spill, batch)
        self.theirs.add(free[0])
        slot = pa.py_buffer(np.frombuffer(self.mapped, np.uint8, size, free[0]))
        return free[0], _write(pa.FixedSizeBufferWriter(slot), batch)

    def get(self, start: int, size: int) -> pa.RecordBatch:
        if start < _SPILL_AT:
            self.ours[start] = array = np.frombuffer(self.mapped, np.uint8, size, start)
            rows = pa.py_buffer(array)
        else:
            self.spill.seek(start)
            self.spill.readinto(rows := pa.allocate_buffer(size))
        return pa.ipc.open_stream(rows).read_next_batch()


def _write(sink: Any, batch: pa.RecordBatch) -> int:
    start = sink.tell()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.tell() - start


class Line:
    """Values go over a socket, and the record batches in them through shared memory. The two sides
    take turns."""

    def __init__(self, socket_descriptor: int, memory_descriptor: int) -> None:
        self.connection = Connection(socket_descriptor)
        self._memory = _Memory(memory_descriptor)
        self._notice = self._memory.mapped

    def send(self, value: Any) -> None:
        self._memory.spill.seek(_SPILL_AT)
        self.connection.send_bytes(pickled((set(self._memory.ours), value), self._memory))

    def receive(self) -> Any:
        memory = self._memory
        memory.theirs, value = _Unpickler(self.connection.recv_bytes(), memory).load()
        if memory.spill.tell() > _SPILL_AT + _KEPT_SPILL_BYTES:
            memory.spill.truncate(_SPILL_AT)
        return value

    def show(self, label: str, is_running: bool) -> None:
        started = time.monotonic() if is_running else 0.0
        _NOTICE.pack_into(self._notice, 0, started, label.encode())

    @property
    def shown(self) -> tuple[str, float]:
        """Returns the function that ran last, and for how long it has if it still runs."""
        since, label = _NOTICE.unpack_from(self._notice)
        return label.decode(errors="ignore"), since and time.monotonic() - since


def pickled(value: Any, memory: _Memory | None = None) -> bytes:
    message = io.BytesIO()
    _Pickler(message, memory).dump(value)
    return message.getvalue()


class _Pickler(pickle.Pickler):
    def __init__(self, message: io.BytesIO, memory: _Memory | None) -> None:
        super().__init__(message)
        self._memory = memory

    def persistent_id(self, value: Any) -> tuple[int, int] | None:
        if self._memory and isinstance(value, pa.RecordBatch):
            return self._memory.put(value)
        return None

    def reducer_override(self, value: Any) -> Any:
        if type(value) is pa.BaseExtensionType:  # which has no class in Python to pickle it by
            return _only_type, (pa.schema([("", value)]).serialize(),)
        return NotImplemented


def _only_type(schema: pa.Buffer) -> pa.DataType:
    return pa.ipc.read_schema(schema).types[0]


class _Unpickler(pickle.Unpickler):
    def __init__(self, message: bytes, memory: _Memory) -> None:
        super().__init__(io.BytesIO(message))
        self._memory = memory

    def persistent_load(self, place: tuple[int, int]) -> pa.RecordBatch:
        return self._memory.get(*place)
