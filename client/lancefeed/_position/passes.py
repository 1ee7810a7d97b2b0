"""What the datasets of one run have read. It is the only part of a position that changes."""

import threading
from collections import defaultdict
from typing import NamedTuple

from lancefeed._position.count import Count, Progress
from lancefeed._position.cursor import Cursor

_REMEMBERED_PASSES = 64  # that are closed


class Pass(NamedTuple):
    start: Cursor
    progress: Progress
    counted_by: Count | None = None  # None if its epoch was stated


class Passes:
    """Datasets that are alike share a count, so a `split` or a `take` that is made inside the
    loop goes on with the next epoch."""

    def __init__(self, resumed_from: "Passes | None" = None) -> None:
        self.lock = threading.RLock()
        self.counts: dict[tuple, Count] = defaultdict(Count)
        self.recent: list[Pass] = []
        self.resumed: list[Pass] = []  # over what `resume` has made of these datasets
        self._logs = [self.recent, *([resumed_from.resumed] if resumed_from else [])]

    def record(self, began: Pass) -> Pass:
        with self.lock:
            for log in self._logs:
                closed = [each for each in log if not each.progress.is_open]
                if len(closed) >= _REMEMBERED_PASSES:
                    oldest = min(closed, key=lambda each: each.progress.read_at)
                    log[:] = [each for each in log if each is not oldest]
                log.append(began)
        return began
