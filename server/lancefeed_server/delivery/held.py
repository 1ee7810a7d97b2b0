"""Values that are loaded once, whoever asks, and kept under a lease until that is taken back."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from lancefeed_server.cancellation import check_cancelled
from lancefeed_server.delivery.admission import Lease

Value = TypeVar("Value")
_POLL_SECONDS = 0.2


@dataclass(eq=False)
class Entry(Generic[Value]):
    key: Any
    loaded: "Future[Value | None]" = field(default_factory=Future)  # None if its loader gave up
    lease: Lease | None = None
    asked_at: float = field(default_factory=time.monotonic)

    def value(self, seconds: float = 0) -> Value | None:
        """None if it has not come in that time."""
        self.asked_at = time.monotonic()
        is_done = self.loaded.done() or (seconds and wait([self.loaded], seconds).done)
        return self.loaded.result() if is_done else None

    def wait(self) -> Value | None:
        while not wait([self.loaded], _POLL_SECONDS).done:
            check_cancelled()
        return self.loaded.result()


class Held(Generic[Value]):
    def __init__(self) -> None:
        self.lock = threading.RLock()  # hold it to choose a key by the entries that there are
        self._entries: dict[Hashable, Entry[Value]] = {}

    @property
    def entries(self) -> list[Entry[Value]]:
        return list(self._entries.values())

    @property
    def nbytes(self) -> int:
        return sum(entry.lease.size for entry in self.entries if entry.lease)

    def get(self, key: Hashable) -> Entry[Value] | None:
        return self._entries.get(key)

    def claim(self, key: Hashable) -> tuple[Entry[Value], bool]:
        """The entry, and whether it is new. Whoever gets a new one must fill it."""
        with self.lock:
            is_new = key not in self._entries
            return self._entries.setdefault(key, Entry(key)), is_new

    def fill(
        self,
        entry: Entry[Value],
        reserve: Callable[[], Lease],
        load: Callable[[int], tuple[Value, int]],
    ) -> None:
        """`load` is told the bytes that it may use, and gives the value and the bytes that it
        keeps. If it fails, whoever waits for it tries for themselves."""
        lease = None
        try:
            lease = reserve()
            value, size = load(lease.size)
        except BaseException:
            self._drop(entry)
            entry.loaded.set_result(None)
            if lease:
                lease.resize(0)
            raise
        lease.resize(size)
        entry.lease = lease
        entry.loaded.set_result(value)

    def keep(self, entry: Entry[Value], if_wanted_seconds: float, at_most_seconds: float) -> None:
        """From now on, for that long if others want the memory, and otherwise for that long."""
        if entry.lease and self.get(entry.key) is entry:
            entry.lease.offer(lambda: self._drop(entry), if_wanted_seconds, at_most_seconds)

    def release(self, entry: Entry[Value]) -> None:
        self._drop(entry)
        if entry.lease:
            entry.lease.withdraw()
            entry.lease.resize(0)

    def _drop(self, entry: Entry[Value]) -> None:
        with self.lock:
            if self._entries.get(entry.key) is entry:
                del self._entries[entry.key]
