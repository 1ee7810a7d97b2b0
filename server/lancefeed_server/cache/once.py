"""Values that are loaded once, however many callers ask at the same time."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from lancefeed_server.request.admission import Lease
from lancefeed_server.request.cancellation import result_of

Value = TypeVar("Value")
Load = Callable[[], tuple[Value, int]]  # gives the value, and the bytes that keeping it takes


@dataclass(eq=False)
class Entry(Generic[Value]):
    key: Any
    loaded: "Future[Value | None]" = field(default_factory=Future)  # None if its loader gave up
    nbytes: int = 0
    lease: Lease | None = None
    asked_at: float = field(default_factory=time.monotonic)

    def value(self, seconds: float = 0) -> Value | None:
        """Returns the value, or None if it has not come in that time."""
        self.asked_at = time.monotonic()
        is_done = self.loaded.done() or (seconds and wait([self.loaded], seconds).done)
        return self.loaded.result() if is_done else None

    def wait(self) -> Value | None:
        return result_of(self.loaded)


class Once(Generic[Value]):
    """Past its capacity, it drops what was used longest ago."""

    def __init__(self, capacity_bytes: float = math.inf) -> None:
        self.capacity_bytes, self.nbytes = capacity_bytes, 0
        self.lock = threading.RLock()  # hold it to choose a key by the entries that there are
        self._entries: OrderedDict[Hashable, Entry[Value]] = OrderedDict()

    @property
    def entries(self) -> list[Entry[Value]]:
        with self.lock:
            return list(self._entries.values())

    def get(self, key: Hashable, load: Load[Value]) -> Value:
        """Returns the value for a key, and loads it only once.

        If another caller's load fails, this one tries for itself.
        """
        while True:
            entry, is_new = self.claim(key)
            if is_new:
                self.fill(entry, load)
            if (value := entry.wait()) is not None:
                return value

    def find(self, key: Hashable) -> Entry[Value] | None:
        with self.lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def claim(self, key: Hashable) -> tuple[Entry[Value], bool]:
        """Returns the entry, and whether it is new. Whoever gets a new one must fill it."""
        with self.lock:
            found = self.find(key)
            return found or self._entries.setdefault(key, Entry(key)), found is None

    def fill(self, entry: Entry[Value], load: Load[Value]) -> None:
        try:
            value, size = load()
        except BaseException:
            self.drop(entry)
            entry.loaded.set_result(None)
            raise
        with self.lock:
            if self._entries.get(entry.key) is entry:
                entry.nbytes = size
                self.nbytes += size
            while self.nbytes > self.capacity_bytes:
                self.drop(next(each for each in self._entries.values() if each.nbytes))
        entry.loaded.set_result(value)

    def drop(self, entry: Entry[Value]) -> None:
        with self.lock:
            if self._entries.get(entry.key) is entry:
                del self._entries[entry.key]
                self.nbytes -= entry.nbytes


class Held(Once[Value]):
    """Loads each value once.

    Its values are rows, so each is kept under a lease until that is taken back.
    """

    def fill_under(
        self,
        entry: Entry[Value],
        reserve: Callable[[], Lease],
        load: Callable[[int], tuple[Value, int]],
    ) -> None:
        """Loads an entry under a reservation of memory.

        `load` is told the bytes that it may use.
        """

        def leased() -> tuple[Value, int]:
            lease, size = reserve(), 0
            try:
                value, size = load(lease.size)
            finally:
                lease.resize(size)
            entry.lease = lease
            return value, size

        self.fill(entry, leased)

    def keep(self, entry: Entry[Value], if_wanted_seconds: float, at_most_seconds: float) -> None:
        """Keeps an entry for `if_wanted_seconds` if others want the memory, and otherwise for
        `at_most_seconds`."""
        if entry.lease and self.find(entry.key) is entry:
            entry.lease.offer(lambda: self.drop(entry), if_wanted_seconds, at_most_seconds)

    def release(self, entry: Entry[Value]) -> None:
        self.drop(entry)
        if entry.lease:
            entry.lease.withdraw()
            entry.lease.resize(0)
