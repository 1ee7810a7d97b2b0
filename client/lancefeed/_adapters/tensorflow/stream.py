"""The stream transport: Arrow over grpcio, flattened here and handed over by `numpy_function`."""

import atexit
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import tensorflow as tf

from lancefeed._adapters.reading import Reading
from lancefeed._adapters.tensorflow.assemble import cut_strings
from lancefeed._adapters.tensorflow.interrupt import CtrlC, Watch
from lancefeed._adapters.tensorflow.private import traced_once
from lancefeed._reader.fetch import THREAD_NAME
from lancefeed._reader.mixing import MixReader
from lancefeed._reader.read_ahead import Reader
from lancefeed_core.columns.describe import numpy_dtype
from lancefeed_core.columns.flatten import string_parts

_QUIET_SECONDS = 0.05
_POLL_SECONDS = 0.25  # freeing an iterator waits for the call in progress, so calls are short
_DEFER_SECONDS = 1.0
_CTRL_C_SECONDS = 0.75  # data that comes sooner ends the main thread's wait too
_LONG_STRING_BYTES = 4096  # from here on, a Python object for each costs less than another copy
_HEAP_BYTES = 31 << 20
_EXIT_SECONDS = 2.0
_NO_OFFSETS = np.zeros(0, np.int64)


@dataclass
class _Pass:
    transport: "StreamTransport"
    reader: Reader | MixReader
    number: int
    lease: int
    needed_since: float | None = None


_passes: dict[int, _Pass] = {}
_lease_numbers = itertools.count()
_exiting = threading.Event()
_ctrl_c = Watch()
_last_call = 0.0


class StreamTransport:
    parallel_calls = 0

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._nothing = [np.zeros(0, numpy_dtype(dtype)) for dtype in _parts(reading.layout.dtypes)]

    def open(self, pass_number: tf.Tensor, end: tf.Tensor | int) -> tf.Tensor:
        """Gives the handle for fetching this pass's steps before `end`, in order."""
        arguments = [pass_number, tf.convert_to_tensor(end, tf.int64)]
        return tf.numpy_function(self._lease, arguments, tf.int64, stateful=False)

    def fetch(
        self, lease: tf.Tensor, first: tf.Tensor, stop: tf.Tensor, may_defer: bool
    ) -> list[tf.Tensor]:
        """Returns the steps' buffers. They are all empty if the steps are deferred."""
        return _fetching(tuple(self._reading.layout.dtypes))(
            lease, first, stop, tf.constant(may_defer)
        )

    def _lease(self, pass_number: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Opens a reader and returns its number.

        TensorFlow shares an aligned array instead of copying it, and drops it with the iterator,
        which is the only notice of that that we get.
        """
        number, reader = next(_lease_numbers), self._reading.reader(int(pass_number), int(end))
        _passes[number] = _Pass(self, reader, int(pass_number), number)
        lease = np.frombuffer(pa.allocate_buffer(8), np.int64)
        lease[0] = number
        weakref.finalize(lease, _release, number).atexit = False
        return lease

    def poll(self, current: _Pass, first: int, stop: int, may_defer: bool) -> list:
        needed_since, current.needed_since = current.needed_since or time.monotonic(), None
        if first == stop:
            return [True, *self._nothing]
        if not _wait(current, first, stop):
            is_interrupted = _ctrl_c.unanswered_seconds() > _CTRL_C_SECONDS
            if may_defer:
                is_stuck = current.reader.is_stuck(stop, _DEFER_SECONDS)
                return [is_stuck or is_interrupted, *self._nothing]
            if is_interrupted:
                raise CtrlC("Ctrl-C was pressed while lancefeed waited for its workers")
            current.reader.check(first, needed_since)
            current.needed_since = needed_since
            return [False, *self._nothing]
        started = time.perf_counter()
        batches, element_rows = current.reader.take(stop)
        try:
            buffers = self._reading.layout.flatten(batches, element_rows)
        except ValueError as error:
            if may_defer:
                return [True, *self._nothing]
            raise self._reading.blamed(error, batches, current.number, first) from None
        parts: list = [True]
        for buffer in buffers:
            parts += [buffer] if isinstance(buffer, np.ndarray) else _string_arrays(buffer)
        self._reading.stats.converted(time.perf_counter() - started)
        return parts


def _parts(dtypes: Sequence[str]) -> list[str]:
    return [
        part for dtype in dtypes for part in (["int64", dtype] if dtype == "string" else [dtype])
    ]


@cache  # the trace keeps its callback alive for every graph that calls it
def _fetching(dtypes: tuple[str, ...]) -> Callable[..., list[tf.Tensor]]:
    def fetch(*arguments: tf.Tensor) -> list[tf.Tensor]:
        def poll(*_: tf.Tensor) -> list[tf.Tensor]:
            kinds = list(map(tf.as_dtype, ["bool", *_parts(dtypes)]))
            is_done, *parts = tf.numpy_function(_poll, arguments, kinds, stateful=False)
            is_done.set_shape([])
            for part in parts:
                part.set_shape([None])
            return [is_done, *parts]

        parts = iter(tf.while_loop(lambda is_done, *_: tf.logical_not(is_done), poll, poll())[1:])
        return [
            _strings(next(parts), next(parts)) if dtype == "string" else next(parts)
            for dtype in dtypes
        ]

    return traced_once(fetch)


def _poll(lease: np.ndarray, first: np.ndarray, stop: np.ndarray, may_defer: np.ndarray) -> list:
    global _last_call
    _last_call = time.monotonic()
    if _exiting.is_set():
        raise RuntimeError("the interpreter is exiting")
    current = _passes[int(lease[0])]
    return current.transport.poll(current, int(first), int(stop), bool(may_defer))


def _wait(current: _Pass, first: int, stop: int) -> bool:
    is_stalled = current.lease in _ctrl_c.stalled
    ready = not is_stalled and current.reader.wait(first, stop, _QUIET_SECONDS) == stop
    if not ready:
        _ctrl_c.begin(current.lease)
        ready = current.reader.wait(first, stop, _POLL_SECONDS) == stop
    if ready:
        _ctrl_c.end(current.lease)
    return ready


def _release(lease: int) -> None:
    _passes.pop(lease).reader.close()
    _ctrl_c.end(lease)


def _string_arrays(strings: pa.ChunkedArray) -> list[np.ndarray]:
    """Returns offsets into one long string; or no offsets, and the strings themselves."""
    if strings.nbytes >= _LONG_STRING_BYTES * len(strings):
        _keep_heap()
        return [_NO_OFFSETS, strings.to_numpy()]
    offsets, data = string_parts(strings)
    return [offsets, np.array([b"".join(data)], object)]


@cache
def _keep_heap() -> None:
    """Makes glibc keep enough freed memory for a chunk of strings.

    glibc keeps twice the largest block that it has seen freed. With less than a chunk's worth,
    every string would be copied into fresh pages.
    """
    np.empty(_HEAP_BYTES, np.uint8)


def _strings(offsets: tf.Tensor, strings: tf.Tensor) -> tf.Tensor:
    return tf.cond(tf.size(offsets) > 0, lambda: cut_strings(strings[0], offsets), lambda: strings)


@atexit.register
def _settle() -> None:
    """Closes the readers at exit, and waits for their threads.

    A native thread that asks for the GIL once Python is finalizing aborts the process.
    """
    _exiting.set()
    deadline = time.monotonic() + _EXIT_SECONDS
    while time.monotonic() < min(deadline, _last_call + 2 * _POLL_SECONDS) and _passes:
        time.sleep(_QUIET_SECONDS)
    for current in list(_passes.values()):
        current.reader.close()
    for thread in threading.enumerate():
        if thread.name == THREAD_NAME:
            thread.join(max(0, deadline - time.monotonic()))
