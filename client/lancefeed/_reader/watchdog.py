"""Finds a worker that is frozen, or a link that drops everything.

Calls have no deadline, since storage may be slow, and a proxy answers gRPC's own pings itself. So
while a call is silent its worker is probed, and the call is given up if that goes unanswered too.
"""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from lancefeed_core.contexts import contextmanager

_ROUND_SECONDS = 0.5


@dataclass(eq=False)
class Watched:
    is_answering: Callable[[], bool]  # calls with an equal one share its answer
    cancel: Callable[[], Any]
    probe_after_seconds: float
    give_up_after_seconds: float = float("inf")
    heard_at: float = field(default_factory=time.monotonic)
    is_given_up: bool = False

    def give_up(self) -> None:
        self.is_given_up = True
        self.cancel()


_calls: set[Watched] = set()
_probes: set[Callable[[], bool]] = set()


@contextmanager
def watching(call: Watched) -> Iterator[Watched]:
    """Cancels the call if its worker falls silent. The caller keeps `heard_at` up to date."""
    _start()
    _calls.add(call)
    try:
        yield call
    except Exception:
        if call.is_given_up:
            raise ConnectionError("the worker has stopped answering") from None
        raise
    finally:
        _calls.discard(call)


@functools.cache
def _start() -> None:
    threading.Thread(target=_watch, name="lancefeed-watchdog", daemon=True).start()


def _watch() -> None:
    while True:
        time.sleep(_ROUND_SECONDS)
        for call in list(_calls):
            silence = time.monotonic() - call.heard_at
            if silence > call.give_up_after_seconds:
                call.give_up()
            elif silence > call.probe_after_seconds and call.is_answering not in _probes:
                _probes.add(call.is_answering)
                threading.Thread(target=_probe, args=[call.is_answering], daemon=True).start()


def _probe(is_answering: Callable[[], bool]) -> None:
    asked_at = time.monotonic()
    try:
        if not is_answering():
            calls = [call for call in list(_calls) if call.is_answering == is_answering]
            if all(call.heard_at < asked_at for call in calls):  # else the link is only full
                for call in calls:
                    call.give_up()
    finally:
        _probes.discard(is_answering)
