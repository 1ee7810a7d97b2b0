"""Admission: work starts once the memory that it needs is free.

The job that holds the least goes first, and each job's work goes in order of arrival.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from lancefeed_server.request import callers
from lancefeed_server.request.callers import Caller
from lancefeed_server.request.cancellation import POLL_SECONDS, check_cancelled
from lancefeed_server.request.timing import spent_on


@dataclass(frozen=True)
class _Offer:
    free: Callable[[], None]
    if_wanted_at: float
    at_latest: float


class Lease:
    """A part of the budget. Its holder may offer it back while it is not using it."""

    def __init__(self, budget: "Budget", size: int) -> None:
        self.size = size
        self.was_taken_back = False
        self.job = callers.current()
        self._budget = budget
        self._freeing = threading.Lock()

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *_: object) -> None:
        self.resize(0)

    def resize(self, size: int) -> None:
        """Changes the reserved size. It never waits, since the memory is in use already."""
        with self._budget.lock:
            self._budget.add(self.job, size - self.size)
            self.size = size

    def offer(self, free: Callable[[], None], if_wanted_in: float, at_latest_in: float) -> None:
        """Lets another thread call `free` and end the lease, that many seconds from now."""
        now = time.monotonic()
        with self._budget.lock:
            self._budget.offers[self] = _Offer(free, now + if_wanted_in, now + at_latest_in)
            if not if_wanted_in:
                self._budget.wake()

    def withdraw(self) -> None:
        with self._freeing, self._budget.lock:
            self._budget.offers.pop(self, None)

    def take_back(self) -> None:
        with self._freeing:
            with self._budget.lock:
                offer = self._budget.offers.pop(self, None)
            if offer:
                offer.free()
                self.was_taken_back = True
                self.resize(0)


@dataclass(eq=False)
class _Need:
    job: Caller
    size: int
    is_slow: bool
    may_fit: threading.Event = field(default_factory=threading.Event)


class Budget:
    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self.used_bytes = 0
        self.lock = threading.RLock()
        self.offers: dict[Lease, _Offer] = {}
        self._queue: list[_Need] = []
        self._held: Counter[Caller] = Counter()

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def reserve(self, size: int, is_slow: bool = False) -> Lease:
        """Waits until that much memory is free, and reserves it.

        Work that is larger than the whole budget runs alone. Work that `is_slow` may hold its lease
        for minutes, so a job gets no more of that once it holds more than is free.
        """
        need = _Need(callers.current(), min(size, self.capacity_bytes), is_slow)
        with self.lock:
            self._queue.append(need)
        try:
            while True:
                with self.lock:
                    need.may_fit.clear()
                    is_next, is_capped = need is self._next(), self._is_capped(need)
                    if is_next and not is_capped and (lease := self._if_free(need.size)):
                        return lease
                    spare = self._due(lambda offer: offer.if_wanted_at) if is_next else []
                if spare:
                    spare[0].take_back()
                with spent_on("transforms" if is_capped else "admission"):
                    while not (spare or need.may_fit.wait(POLL_SECONDS) or is_next):
                        check_cancelled()
                check_cancelled()
        finally:
            with self.lock:
                self._queue.remove(need)
                self.wake()

    def add(self, job: Caller, size: int) -> None:
        """Counts more bytes for a job. Call it, and `wake`, under the lock."""
        self.used_bytes += size
        self._held[job] += size
        if not self._held[job]:
            del self._held[job]
        self.wake()

    def wake(self) -> None:
        if self._queue:
            self._next().may_fit.set()

    def _next(self) -> _Need:
        return min(self._queue, key=lambda need: (self._is_capped(need), self._held[need.job]))

    def _is_capped(self, need: _Need) -> bool:
        held, free = self._held[need.job], self.capacity_bytes - self.used_bytes
        return need.is_slow and held > max(0, free - need.size)

    def reserve_if_idle(self, size: int) -> Lease | None:
        """Reserves memory only if it is free now, for work that can be left undone."""
        with self.lock:
            return None if self._queue else self._if_free(size)

    def take_back_overdue(self) -> None:
        with self.lock:
            overdue = self._due(lambda offer: offer.at_latest)
        for lease in overdue:
            lease.take_back()

    def _if_free(self, size: int) -> Lease | None:
        if self.used_bytes + size > self.capacity_bytes:
            return None
        self.add(callers.current(), size)
        return Lease(self, size)

    def _due(self, when: Callable[[_Offer], float]) -> list[Lease]:
        now = time.monotonic()
        due = [lease for lease, offer in self.offers.items() if when(offer) <= now]
        return sorted(due, key=lambda lease: when(self.offers[lease]))
