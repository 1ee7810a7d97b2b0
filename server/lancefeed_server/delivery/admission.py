"""Admission: work starts in order of arrival, once the memory that it needs is free."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from lancefeed_server.cancellation import check_cancelled
from lancefeed_server.timing import spent_on

_POLL_SECONDS = 0.2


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
        self._budget = budget
        self._freeing = threading.Lock()

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *_: object) -> None:
        self.resize(0)

    def resize(self, size: int) -> None:
        """It never waits, since the memory is in use already."""
        with self._budget.changed:
            self._budget.used_bytes += size - self.size
            self.size = size
            self._budget.changed.notify_all()

    def offer(self, free: Callable[[], None], if_wanted_in: float, at_latest_in: float) -> None:
        """Lets another thread call `free` and end the lease, that many seconds from now."""
        now = time.monotonic()
        with self._budget.changed:
            self._budget.offers[self] = _Offer(free, now + if_wanted_in, now + at_latest_in)
            if not if_wanted_in:
                self._budget.changed.notify_all()

    def withdraw(self) -> None:
        with self._freeing, self._budget.changed:
            self._budget.offers.pop(self, None)

    def take_back(self) -> None:
        with self._freeing:
            with self._budget.changed:
                offer = self._budget.offers.pop(self, None)
            if offer:
                offer.free()
                self.was_taken_back = True
                self.resize(0)


class Budget:
    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self.used_bytes = 0
        self.changed = threading.Condition()
        self.offers: dict[Lease, _Offer] = {}
        self._queue: deque[threading.Event] = deque()  # each is set when it comes to the front

    @property
    def waiting(self) -> int:
        return len(self._queue)

    @spent_on("admission")
    def reserve(self, size: int) -> Lease:
        """Work that is larger than the whole budget runs alone."""
        size, turn = min(size, self.capacity_bytes), threading.Event()
        with self.changed:
            self._queue.append(turn)
            self._queue[0].set()
        try:
            while not turn.wait(_POLL_SECONDS):
                check_cancelled()
            while True:
                with self.changed:
                    if lease := self._if_free(size):
                        return lease
                    spare = self._due(lambda offer: offer.if_wanted_at)
                    if not spare:
                        self.changed.wait(_POLL_SECONDS)
                for lease in spare[:1]:
                    lease.take_back()
                check_cancelled()
        finally:
            with self.changed:
                self._queue.remove(turn)
                if self._queue:
                    self._queue[0].set()

    def reserve_if_idle(self, size: int) -> Lease | None:
        """For work that can be left undone."""
        with self.changed:
            return None if self._queue else self._if_free(size)

    def take_back_overdue(self) -> None:
        with self.changed:
            overdue = self._due(lambda offer: offer.at_latest)
        for lease in overdue:
            lease.take_back()

    def _if_free(self, size: int) -> Lease | None:
        if self.used_bytes + size > self.capacity_bytes:
            return None
        self.used_bytes += size
        return Lease(self, size)

    def _due(self, when: Callable[[_Offer], float]) -> list[Lease]:
        now = time.monotonic()
        due = [lease for lease, offer in self.offers.items() if when(offer) <= now]
        return sorted(due, key=lambda lease: when(self.offers[lease]))
