"""Noticing Ctrl-C from a background thread.

While the main thread waits inside TensorFlow, Python cannot run its signal handler, so a stalled
fetch has to end the wait itself. `faulthandler` is the one way to see a signal off the main thread:
it writes to a file, then passes the signal on as before. It is registered only during a stall.
"""

import faulthandler
import functools
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_watchers = 0


@functools.cache
def _record() -> int:
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _recorded_bytes() -> int:
    return os.fstat(_record()).st_size


@contextmanager
def watching() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether Ctrl-C has been pressed since."""
    global _watchers
    has_own_plans = signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    if has_own_plans or not hasattr(faulthandler, "register"):  # Windows lacks it
        yield lambda: False
        return
    with _lock:
        before = _recorded_bytes()
        if not _watchers:
            faulthandler.register(signal.SIGINT, _record(), all_threads=False, chain=True)
        _watchers += 1
    try:
        yield lambda: _recorded_bytes() > before
    finally:
        with _lock:
            _watchers -= 1
            if not _watchers:
                faulthandler.unregister(signal.SIGINT)
