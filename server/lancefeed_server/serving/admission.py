"""Admission: reads start only while the memory that they need is free."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lancefeed_wire.errors import BusyError

_WAIT_SECONDS = 1.0


class Budget:
    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self.used_bytes = 0
        self._freed = threading.Condition()

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """A read that is larger than the whole budget runs alone."""
        size = min(size, self.capacity_bytes)
        with self._freed:
            if not self._freed.wait_for(
                lambda: self.used_bytes + size <= self.capacity_bytes, _WAIT_SECONDS
            ):
                raise BusyError("the worker is at capacity: retry after a pause")
            self.used_bytes += size
        try:
            yield
        finally:
            with self._freed:
                self.used_bytes -= size
                self._freed.notify_all()
