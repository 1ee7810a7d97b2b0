"""Reads in progress, by either port. Their reports show that a slow one is alive, and why."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from lancefeed_server.request.timing import Clock
from lancefeed_wire import seconds
from lancefeed_wire.frames import Bytes

MAX_STREAMS = 1024
_REPORT_SECONDS = 0.25


@dataclass(eq=False)
class Stream:
    peer: str
    send_message: Callable[[list[Bytes]], None]  # is given the parts of one IPC message
    send_report: Callable[[str], None]
    clock: Clock = field(default_factory=Clock)
    sending: threading.Lock = field(default_factory=threading.Lock)
    reported_at: float = field(default_factory=time.monotonic)
    _reported_functions: dict[str, float] = field(default_factory=dict)

    @property
    def is_report_due(self) -> bool:
        has_news = self.clock.masked or self.clock.functions != self._reported_functions
        return bool(has_news) or time.monotonic() - self.reported_at > _REPORT_SECONDS

    def report(self) -> None:
        """Sends a report of the read so far. Call it while `sending`."""
        clock = self.clock
        masked, self._reported_functions = clock.take_masked(), (functions := clock.functions)
        self.send_report(seconds.encode(clock.seconds, masked=masked, functions=functions))
        self.reported_at = time.monotonic()


class Reports:
    """A stream's own thread may be stuck in storage, so others send its reports meanwhile."""

    def __init__(self) -> None:
        self.streams: set[Stream] = set()
        self._senders = ThreadPoolExecutor(MAX_STREAMS, "lancefeed-report")
        threading.Thread(target=self._keep_reporting, daemon=True).start()

    def _keep_reporting(self) -> None:
        while True:
            time.sleep(_REPORT_SECONDS)
            for stream in list(self.streams):
                if stream.is_report_due and stream.sending.acquire(blocking=False):
                    self._senders.submit(self._report, stream)

    def _report(self, stream: Stream) -> None:
        with suppress(OSError):  # its own thread will find that out
            if stream in self.streams:
                stream.report()
        stream.sending.release()
