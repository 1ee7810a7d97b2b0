"""A process that runs functions for a worker, on a thread for each line that it is given."""

import faulthandler
import math
import os
import select
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from lancefeed_server.allocator import keep_freed_memory
from lancefeed_server.functions.calls import Call, watcher
from lancefeed_server.functions.errors import CallError
from lancefeed_server.functions.line import Line
from lancefeed_server.functions.modules import Modules

_GRACE_SECONDS = 10
_turns: dict[str, threading.Semaphore] = {}  # for each function


def serve(control: socket.socket, modules: Modules, limit_seconds: float) -> None:
    os.setpgid(0, 0)  # so that what a function starts is ended with us
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # the worker needs us while it drains
    faulthandler.enable()
    keep_freed_memory(64 << 20)
    with suppress(OSError):  # when memory runs out, the kernel is to end us and not the worker
        Path("/proc/self/oom_score_adj").write_text("1000")
    modules.load()
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(0)  # there is a process for each core already
    while True:
        # If the worker dies while a function is stuck with the GIL, nobody else can end us.
        signal.alarm(math.ceil(limit_seconds) + _GRACE_SECONDS)
        if select.select([control], [], [], 1)[0]:
            if not (descriptors := socket.recv_fds(control, 1, 2)[1]):
                os.killpg(0, signal.SIGKILL)
            threading.Thread(target=_answer, args=[Line(*descriptors)], daemon=True).start()


def _answer(line: Line) -> None:
    watcher.set(partial(_showing, line))
    with suppress(EOFError, OSError):
        while True:
            try:
                work, *arguments = line.receive()
                line.send((work(*arguments), None, ""))
            except EOFError:
                raise
            except Exception as error:
                if not isinstance(error, CallError | ConnectionError):  # it may not be picklable
                    failure = CallError(f"{line.shown[0] or 'a function'} failed: {error}")
                    failure.__cause__, error = error, failure
                trace = traceback.format_exception(error.__cause__) if error.__cause__ else []
                line.send((None, error, "".join(trace)))
            work = arguments = None


@contextmanager
def _showing(line: Line, call: Call) -> Iterator[None]:
    registered = call.registered
    with _turns.setdefault(registered.name, threading.Semaphore(registered.threads)):
        line.show(call.label, is_running=True)
        try:
            yield
        finally:
            line.show(call.label, is_running=False)
