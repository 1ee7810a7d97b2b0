"""The stream transport: Arrow over grpcio, flattened here and handed over by `numpy_function`."""

import atexit
import itertools
import threading
import time
import weakref
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import tensorflow as tf

from lancefeed._chain import Chain
from lancefeed._reader.read_ahead import THREAD_NAME, Reader, Source
from lancefeed._tensorflow import interrupt
from lancefeed._tensorflow.assemble import cut_strings
from lancefeed_core.columns.flatten import Layout, string_parts
from lancefeed_core.pieces import Pieces

_QUIET_SECONDS = 0.05
_POLL_SECONDS = 0.25  # freeing an iterator waits for the call in progress, so calls are short
_LONG_STRING_BYTES = 4096  # from here on, a Python object for each costs less than another copy
_EXIT_SECONDS = 2.0
_NO_OFFSETS = np.zeros(0, np.int64)


@dataclass
class _Pass:
    reader: Reader
    interrupted_polls: int = 0


_passes: dict[int, _Pass] = {}
_pass_numbers = itertools.count()
_exiting = threading.Event()
_last_call = 0.0


class StreamTransport:
    parallel_calls = 1

    def __init__(self, chain: Chain, layout: Layout, pieces: Pieces) -> None:
        self._source = Source(chain.connection, chain.query, pieces, layout.schema)
        self._layout = layout
        self._dtypes = [
            part for dtype in layout.dtypes for part in ["int64"] * (dtype == "string") + [dtype]
        ]
        self._not_ready = [np.zeros(0, dtype.replace("string", "O")) for dtype in self._dtypes]

    def open(self, epoch: tf.Tensor) -> tf.Tensor:
        """Called once for each iterator. The result is passed to each `fetch`."""
        return tf.numpy_function(self._lease, [epoch], tf.int64, stateful=False)

    def fetch(self, lease: tf.Tensor, first: tf.Tensor, stop: tf.Tensor) -> list[tf.Tensor]:
        def poll(*_: tf.Tensor) -> list[tf.Tensor]:
            dtypes = list(map(tf.as_dtype, ["bool", *self._dtypes]))
            ready, *parts = tf.numpy_function(self._poll, [lease, first, stop], dtypes, False)
            ready.set_shape([])
            for part in parts:
                part.set_shape([None])
            return [ready, *parts]

        parts = iter(tf.while_loop(lambda ready, *_: tf.logical_not(ready), poll, poll())[1:])
        return [
            _strings(next(parts), next(parts)) if dtype == "string" else next(parts)
            for dtype in self._layout.dtypes
        ]

    def _lease(self, epoch: np.ndarray) -> np.ndarray:
        """The number of a new pass. TensorFlow shares an aligned array instead of copying it, and
        drops it with the iterator, which is the only notice of that that we get."""
        number = next(_pass_numbers)
        _passes[number] = _Pass(Reader(self._source, int(epoch)))
        lease = np.frombuffer(pa.allocate_buffer(8), np.int64)
        lease[0] = number
        weakref.finalize(lease, _close, number).atexit = False
        return lease

    def _poll(self, lease: np.ndarray, first: np.ndarray, stop: np.ndarray) -> list:
        global _last_call
        _last_call = time.monotonic()
        if _exiting.is_set():
            raise RuntimeError("the interpreter is exiting")
        current = _passes[int(lease[0])]
        if not _wait(current, int(first), int(stop)):
            return [False, *self._not_ready]
        parts: list = [True]
        for buffer in self._layout.flatten(*current.reader.take(int(stop))):
            parts += [buffer] if isinstance(buffer, np.ndarray) else _string_arrays(buffer)
        return parts


def _wait(current: _Pass, first: int, stop: int) -> bool:
    ready = current.reader.wait(first, stop, _QUIET_SECONDS)
    if not ready:
        with interrupt.watching() as was_pressed:
            ready = current.reader.wait(first, stop, _POLL_SECONDS)
            current.interrupted_polls += bool(current.interrupted_polls or was_pressed())
    # Data that comes soon ends the main thread's wait too, and leaves the iterator usable.
    if ready or current.interrupted_polls > 3:
        current.interrupted_polls = 0
        if not ready:
            raise InterruptedError("Ctrl-C was pressed while lancefeed waited for its workers")
    return ready


def _string_arrays(strings: pa.ChunkedArray) -> list[np.ndarray]:
    """Offsets into one long string; or no offsets, and the strings themselves."""
    if strings.nbytes >= _LONG_STRING_BYTES * len(strings):
        return [_NO_OFFSETS, strings.to_numpy()]
    offsets, data = string_parts(strings)
    return [offsets, np.array([b"".join(data)], object)]


def _strings(offsets: tf.Tensor, strings: tf.Tensor) -> tf.Tensor:
    return tf.cond(tf.size(offsets) > 0, lambda: cut_strings(strings[0], offsets), lambda: strings)


def _close(number: int) -> None:
    _passes.pop(number).reader.close()


@atexit.register
def _settle() -> None:
    """A native thread that asks for the GIL once Python is finalizing aborts the process."""
    _exiting.set()
    deadline = time.monotonic() + _EXIT_SECONDS
    while time.monotonic() < min(deadline, _last_call + 2 * _POLL_SECONDS) and _passes:
        time.sleep(_QUIET_SECONDS)
    for current in list(_passes.values()):
        current.reader.close()
    for thread in threading.enumerate():
        if thread.name == THREAD_NAME:
            thread.join(max(0, deadline - time.monotonic()))
