"""Tells a worker that is much slower than the others. Steps come in order, so it holds all up."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from cachetools import LRUCache, TTLCache

from lancefeed._reader.endpoints import Routing

_SLOW_SECONDS, _SLOW_FACTOR = 0.25, 4
# It may have met one slow row, so its first ejection is short. Each later one is longer.
_EJECTION_FACTOR, _MAX_EJECTED_SECONDS = 4, 600.0
_EJECTIONS_TO_BE_SURE = 3
_PAUSE_SECONDS = 1.0
_REMEMBERED_KINDS = 1024
_REMEMBER_LOAD_SECONDS = 30.0

log = logging.getLogger("lancefeed")


class Pace:
    def __init__(self, name: str, lock: threading.Lock) -> None:
        self._name, self._lock = name, lock  # a fleet has one lock
        self._latest: LRUCache[int, tuple[float, int]] = LRUCache(_REMEMBERED_KINDS)
        self._slowest: TTLCache[int, tuple[float, int]] = TTLCache(
            _REMEMBERED_KINDS, _REMEMBER_LOAD_SECONDS, time.monotonic
        )
        self._warm_at: LRUCache[int, float] = LRUCache(_REMEMBERED_KINDS)
        self._ejections = 0  # in a row
        self._found_slow_at = self._ejected_until = self._paused_until = 0.0

    @property
    def is_ejected(self) -> bool:
        return time.monotonic() < max(self._ejected_until, self._paused_until)

    @property
    def gives_up_its_turns(self) -> bool:
        """Tells whether even the rows that this worker holds should be read elsewhere.

        A slow read or two may have been loading them for all.
        """
        is_slow = self.is_ejected and self._ejections >= _EJECTIONS_TO_BE_SURE
        return is_slow or time.monotonic() < self._paused_until

    def pause(self) -> None:
        """Passes over a busy worker for a moment."""
        self._paused_until = time.monotonic() + _PAUSE_SECONDS

    def record(self, routing: Routing, started: float, others: Sequence["Pace"]) -> None:
        """Takes note of a whole read."""
        now = time.monotonic()
        read = now - started, max(1, routing.rows)
        if _row_seconds(read) > _row_seconds(self._slowest.get(routing.kind, (0, 1))):
            self._slowest[routing.kind] = read
        if started < self._warm_at.setdefault(routing.kind, now):
            return  # a worker plans a query, and starts its processes, in its first reads
        self._latest[routing.kind], theirs = read, _usual(routing, others)
        if theirs and read[0] > _slow_from(theirs[0] * max(1, routing.rows / theirs[1])):
            self._eject(started)
        elif theirs and started > self._found_slow_at:
            self._ejections = 0

    def watcher(self, routing: Routing, others: Sequence["Pace"]) -> Callable[[int], bool]:
        """Returns a function that is told of each batch of a read, and says whether to take the
        rest elsewhere.

        One slow stretch may be a slow row, which would be as slow there.
        """
        started = since = time.monotonic()
        rows = slow_stretches = 0

        def lags(more_rows: int) -> bool:
            nonlocal since, rows, slow_stretches
            rows, now = rows + more_rows, time.monotonic()
            if now - since > _SLOW_SECONDS:
                with self._lock:
                    theirs = _usual(routing, [each for each in others if not each.is_ejected])
                is_slow = theirs and now - since > _slow_from(theirs[0] * rows / theirs[1])
                since, rows, slow_stretches = now, 0, slow_stretches + 1 if is_slow else 0
            if slow_stretches > 1:
                self._eject(started)
            return slow_stretches > 1

        return lags

    def would_take(self, routing: Routing) -> tuple[float, int] | None:
        """Returns the seconds and the rows of a like read on this worker.

        Rows that have a worker of their own would have to be loaded here, so reads that this one
        answered from memory say nothing of them.
        """
        latest, slowest = self._latest.get(routing.kind), self._slowest.get(routing.kind)
        return latest or slowest if routing.key is None else slowest or latest

    def _eject(self, started: float) -> None:
        if started > self._found_slow_at:
            self._ejections, self._found_slow_at = self._ejections + 1, time.monotonic()
            seconds = (self._found_slow_at - started) * _EJECTION_FACTOR ** min(self._ejections, 8)
            self._ejected_until = self._found_slow_at + min(_MAX_EJECTED_SECONDS, seconds)
            if self._ejections == _EJECTIONS_TO_BE_SURE:
                log.warning("worker %s is slow, so its reads go elsewhere", self._name)


def _usual(routing: Routing, paces: Sequence[Pace]) -> tuple[float, int] | None:
    """Returns the seconds and the rows of such a read, on the median one of these workers."""
    found = sorted(filter(None, (each.would_take(routing) for each in paces)), key=_row_seconds)
    return found[(len(found) - 1) // 2] if found else None


def _row_seconds(read: tuple[float, int]) -> float:
    return read[0] / read[1]


def _slow_from(usual_seconds: float) -> float:
    return max(_SLOW_SECONDS, _SLOW_FACTOR * usual_seconds)
