"""Finds a frozen worker behind a proxy, which would answer gRPC's own pings itself.

Calls have no deadline, since storage may be slow. So while one is silent, its worker is asked for
its health, and the call is given up only if that goes unanswered too.
"""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import grpc

_SILENT_SECONDS = 4.0
_PROBE_SECONDS = 5.0
_ROUND_SECONDS = 1.0

Probe = Callable[[float], grpc.Future]  # starts a health check with this deadline


@dataclass(eq=False)
class Watched:
    probe: Probe
    cancel: Callable[[], Any]
    heard_at: float = field(default_factory=time.monotonic)
    is_given_up: bool = False


_calls: set[Watched] = set()


@contextmanager
def watching(probe: Probe, cancel: Callable[[], Any]) -> Iterator[Watched]:
    """The caller keeps `heard_at` up to date."""
    _start()
    call = Watched(probe, cancel)
    _calls.add(call)
    try:
        yield call
    except (grpc.RpcError, grpc.FutureCancelledError):
        if call.is_given_up:
            raise ConnectionError("the worker has stopped answering") from None
        raise
    finally:
        _calls.discard(call)


@functools.cache
def _start() -> None:
    threading.Thread(target=_watch, name="lancefeed-watchdog", daemon=True).start()


def _watch() -> None:
    probes: dict[Probe, tuple[float, grpc.Future]] = {}
    while True:
        time.sleep(_ROUND_SECONDS)
        now, calls = time.monotonic(), list(_calls)
        for probe, (asked_at, answer) in list(probes.items()):
            if answer.done():
                del probes[probe]
                if answer.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                    for call in calls:
                        if call.probe == probe and call.heard_at < asked_at:
                            call.is_given_up = True
                            call.cancel()
        for call in calls:
            if now - call.heard_at > _SILENT_SECONDS and call.probe not in probes:
                probes[call.probe] = now, call.probe(_PROBE_SECONDS)
