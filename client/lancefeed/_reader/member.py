"""One worker, as a trainer knows it: its connections, its processes and how it has been doing."""

import itertools
import random
import threading
import time
from collections import Counter
from collections.abc import Callable

from lancefeed._reader.endpoints import RemoteEndpoint
from lancefeed._reader.pace import Pace

# The processes of a worker share a port, and each connection reaches any one of them.
_CONNECTIONS_PER_PROCESS = 4


class Member:
    def __init__(self, connect: Callable[[], RemoteEndpoint], pace: Pace) -> None:
        self.pace, self._connect = pace, connect
        self.endpoints = [connect() for _ in range(_CONNECTIONS_PER_PROCESS)]
        self.is_suspect = self.has_answered = False
        self.probe: threading.Thread | None = None
        self.probed_at = time.monotonic()
        self.calls = Counter[int]()  # in progress, in each process
        self.processes = 1
        self._turns = itertools.count(random.SystemRandom().randrange(1 << 16))

    @property
    def load(self) -> float:
        return self.calls.total() / self.processes

    def answered(self, endpoint: RemoteEndpoint) -> None:
        self.is_suspect, self.has_answered = False, True
        self.processes = endpoint.process[1] if endpoint.process else self.processes

    def process_for(self, key: int | None, is_read: bool) -> int:
        """Chooses one of the worker's processes.

        All hosts ask one process for a key, so that it reads those rows once for them. Plans go to
        the first, which then has what the earlier ones have found.
        """
        if key is not None or not is_read:
            return (key or 0) % self.processes
        first = next(self._turns)
        in_turn = ((first + at) % self.processes for at in range(self.processes))
        return min(in_turn, key=self.calls.__getitem__)

    def endpoint_to(self, process: int) -> RemoteEndpoint:
        """Gives a connection that has reached that process, if any does."""
        while len(self.endpoints) < _CONNECTIONS_PER_PROCESS * self.processes:
            self.endpoints.append(self._connect())
        shuffled = random.SystemRandom().sample(self.endpoints, len(self.endpoints))
        if self.processes > 1:
            for each in sorted(shuffled, key=lambda each: each.process is None):
                if not (each.process or each.find_process()):
                    break
                if each.process and each.process[0] == process:
                    return each
        return shuffled[0]
