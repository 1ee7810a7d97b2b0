"""Prepares the coming steps in threads, while the model works on this one."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from lancefeed._adapters.numpy import FeedIterator


class Ahead:
    """Stands in for a `FeedIterator`, and gives what `prepare` makes of each step and its batch."""

    def __init__(
        self, batches: FeedIterator, prepare: Callable[[int, Any], Any], threads: int
    ) -> None:
        self._batches, self._prepare, self._depth = batches, prepare, threads
        self._reading, self._preparing = ThreadPoolExecutor(1), ThreadPoolExecutor(threads)
        self._coming: dict[int, Future] = {}
        self.step = 0

    def peek(self) -> Any:
        self._coming.pop(self.step - 1, None)
        for step in range(self.step + len(self._coming), self.step + self._depth + 1):
            batch = self._reading.submit(next, self._batches, None)
            self._coming[step] = self._preparing.submit(_prepared, self._prepare, step, batch)
        if (found := self._coming[self.step].result()) is None:
            raise StopIteration
        return found

    def close(self) -> None:
        self._preparing.shutdown(wait=False, cancel_futures=True)
        self._reading.submit(self._batches.close)
        self._reading.shutdown(wait=False)


def _prepared(prepare: Callable[[int, Any], Any], step: int, batch: Future) -> Any:
    return None if (found := batch.result()) is None else prepare(step, found)
