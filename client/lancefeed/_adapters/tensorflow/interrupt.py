"""Noticing Ctrl-C from a background thread.

While the main thread waits inside TensorFlow, Python cannot run its signal handler, so a stalled
fetch has to end the wait itself. `faulthandler` is the one way to see a signal off the main thread:
it writes to a file, then passes the signal on as before. It is registered only during a stall, but
for the whole of it: a press between two polls would go unseen.
"""

import faulthandler
import functools
import os
import re
import signal
import sys
import tempfile
import threading
import time
from types import FrameType
from typing import Any


class CtrlC(InterruptedError):
    """Ends a fetch that the main thread waits for."""


def is_interrupt(error: Any) -> bool:
    """Tells whether the error came of Ctrl-C.

    TensorFlow passes on only text, in which the exception's class comes before its message.
    """
    first = re.search(r"\b(\w+Error|CtrlC): ", error.message)
    return first is not None and first[1] == "CtrlC"


class Watch:
    """One serves the process, since the fetch that sees a press may not be the one waited for."""

    def __init__(self) -> None:
        self.stalled: set[int] = set()
        self._lock = threading.RLock()  # a finalizer may end a stall
        self._is_registered, self._seen_bytes = False, 0
        self._pressed_at = 0.0
        self._pressed_in: FrameType | None = None

    def begin(self, lease: int) -> None:
        """Starts to watch for Ctrl-C.

        Call it for each poll, since any call of `signal.signal` displaces `faulthandler`.
        """
        can_watch = hasattr(faulthandler, "register")  # Windows lacks it
        with self._lock:
            self.stalled.add(lease)
            self._unregister()
            if can_watch and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                faulthandler.register(signal.SIGINT, _record(), all_threads=False, chain=True)
                self._is_registered = True

    def end(self, lease: int) -> None:
        with self._lock:
            self.unanswered_seconds()  # so that a press is not blamed on a later wait
            self.stalled.discard(lease)
            if not self.stalled:
                self._unregister()

    def unanswered_seconds(self) -> float:
        """Returns for how long one call of TensorFlow's has kept the main thread from handling
        Ctrl-C."""
        with self._lock:
            if self._is_registered and (size := os.fstat(_record()).st_size) > self._seen_bytes:
                self._seen_bytes = size
                if (call := _main_threads_call()) is not self._pressed_in:
                    self._pressed_at, self._pressed_in = time.monotonic(), call
            if self._pressed_in and self._pressed_in is not _main_threads_call():
                self._pressed_in = None
            return time.monotonic() - self._pressed_at if self._pressed_in else 0.0

    def _unregister(self) -> None:
        if self._is_registered:
            faulthandler.unregister(signal.SIGINT)
            self._is_registered = False


@functools.cache
def _record() -> int:
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _main_threads_call() -> FrameType | None:
    """Returns its innermost frame, if that is TensorFlow's."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    return frame if frame and frame.f_globals.get("__name__", "").startswith("tensorflow") else None
