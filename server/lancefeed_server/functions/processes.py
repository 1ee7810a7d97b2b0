"""Slots that are processes, so that a function which crashes, hangs or leaks harms only itself.

Pool libraries fail every task when one process dies, or cannot end a single call.
"""

import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import psutil

from lancefeed_core.contexts import contextmanager
from lancefeed_server.functions import child
from lancefeed_server.functions.errors import Crash, Overdue
from lancefeed_server.functions.line import Line, shared_memory
from lancefeed_server.functions.modules import Modules
from lancefeed_server.functions.turns import Slot
from lancefeed_server.request.cancellation import Cancelled, check_cancelled

_POLL_SECONDS = 0.1
_UNWANTED_SECONDS = 2.0  # a call that nobody wants may still end by itself, which is cheaper

log = logging.getLogger("lancefeed.worker")


@dataclass(frozen=True)
class Limits:
    call_seconds: float
    growth_bytes: int


def preload(modules: Iterable[str]) -> None:
    """Has the parent of the functions' processes import these modules.

    Each process then starts with those of them that can be imported.
    """
    multiprocessing.set_forkserver_preload(["lancefeed", child.__name__, *modules])


class ProcessSlot(Slot):
    def __init__(self, modules: Modules, limits: Limits) -> None:
        self._modules, self._limits = modules, limits
        self._process: _Process | None = None
        self._lock = threading.Lock()

    def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            if not (self._process and self._process.is_usable):
                self.close()
                self._process = _Process(self._modules, self._limits)
            process, line = self._process, self._process.open()
        return process.run(line, work, arguments)

    @contextmanager
    def alone(self) -> Iterator[Slot]:
        with closing(ProcessSlot(self._modules, self._limits)) as own:
            yield own

    def close(self) -> None:
        if self._process:
            self._process.retire()


class _Process:
    def __init__(self, modules: Modules, limits: Limits) -> None:
        # Forks of a process that has done nothing but import start in milliseconds.
        context = multiprocessing.get_context("forkserver")
        self._control, theirs = socket.socketpair()
        with theirs:
            arguments = theirs, modules, limits.call_seconds
            self._child = context.Process(target=child.serve, args=arguments)
            self._child.start()
        self._usage = psutil.Process(self._child.pid)
        self._limits, self._lock = limits, threading.RLock()
        self._idle: list[Line] = []
        self._calls = self._allowed_bytes = 0
        self._has_run: set[str] = set()
        self._is_retired = self._is_killed = False

    @property
    def is_usable(self) -> bool:
        with self._lock:
            return not self._is_retired and self._child.is_alive()

    def open(self) -> Line:
        """Opens a line to the process, for one call of `run`."""
        with self._lock:
            self._calls += 1
            if self._idle:
                return self._idle.pop()
            (ours, theirs), memory = socket.socketpair(), shared_memory()
            with theirs, suppress(OSError):  # if it has died, `run` finds out
                socket.send_fds(self._control, [b"."], [theirs.fileno(), memory])
            return Line(ours.detach(), memory)

    def run(self, line: Line, work: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        try:
            line.send((work, *arguments))
            self._wait(line)
            result, error, trace = line.receive()
            self._check_growth(line.shown[0])
            self._idle.append(line)
        except Cancelled:
            raise
        except (EOFError, OSError):
            crash = Crash(f"{line.shown[0] or 'a function'} {self._fate()}")
            crash.label = line.shown[0]
            raise crash from None
        finally:
            with self._lock:
                self._calls -= 1
                if self._is_retired:
                    self.retire()
        if error:
            raise error from (RuntimeError(trace) if trace else None)
        return result

    def retire(self) -> None:
        """Lets the process finish the calls that it has, and then end."""
        with self._lock:
            self._is_retired = True
            if not self._calls:
                self._kill()
                self._control.close()
                self._idle.clear()

    def _wait(self, line: Line) -> None:
        limit, wanted_at = self._limits.call_seconds, time.monotonic()
        while not line.connection.poll(_POLL_SECONDS):
            label, seconds = line.shown
            if not self._usage.is_running():  # a child of its own may keep the socket open
                raise EOFError
            if seconds > limit:
                self._kill()
                overdue = Overdue(f"{label} was ended after {limit:g} s (see --transform-seconds)")
                overdue.label = label
                raise overdue
            try:
                check_cancelled()
                wanted_at = time.monotonic()
            except Cancelled:
                if time.monotonic() - wanted_at > _UNWANTED_SECONDS:
                    self._is_retired = True
                    raise

    def _check_growth(self, label: str) -> None:
        """Retires a process that has grown too much.

        What a function loads in its first call is no leak.
        """
        with suppress(psutil.Error):
            size, growth = self._usage.memory_info().rss, self._limits.growth_bytes
            if label not in self._has_run:
                self._has_run.add(label)
                self._allowed_bytes = max(self._allowed_bytes, size + growth)
            elif size > self._allowed_bytes and not self._is_retired:
                self._is_retired = True
                log.warning("replacing a process of %s: it has grown to %d MiB", label, size >> 20)

    def _fate(self) -> str:
        with self._lock:
            self._child.join(1)
            self._kill()
            code = self._child.exitcode or 0
        if code >= 0:
            return f"ended its process with exit code {code}"
        hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
        return f"crashed its process ({signal.strsignal(-code)}{hint})"

    def _kill(self) -> None:
        with self._lock:
            self._is_retired = True
            if self._child.is_alive():
                self._child.kill()
            if self._child.pid and not self._is_killed:  # only once, since ids are used again
                self._is_killed = True
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._child.pid, signal.SIGKILL)
