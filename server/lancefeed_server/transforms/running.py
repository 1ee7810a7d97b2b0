"""Runs a transformation on all the worker's cores, and gives its results in order."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices
from lancefeed_server.cancellation import check_cancelled
from lancefeed_server.timing import spent_on
from lancefeed_server.transforms.errors import CallError
from lancefeed_server.transforms.transformation import Transformation

TASK_BYTES = 4 << 20
_MAX_TASK_ROWS = 512
_MIN_ROWS_OF_OWN_TASK = 8  # smaller steps share a task, and are tried apart if it fails
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Context:
    """For each of the rows to be transformed."""

    seeds: np.ndarray
    places: Indices
    step_starts: Indices  # among these rows


class Cores:
    def __init__(self, count: int) -> None:
        self.tasks_in_flight = 2 * count
        self._threads = ThreadPoolExecutor(count, "lancefeed-transform")

    def run(
        self, transformation: Transformation, batches: Iterable[pa.RecordBatch], context: Context
    ) -> Iterator[pa.RecordBatch]:
        """A `CallError` comes after all the steps before the one at fault."""
        pending: deque[Future] = deque()
        try:
            for batch, start in _tasks(transformation, batches, context.step_starts):
                pending.append(self._threads.submit(_apply, transformation, batch, start, context))
                while pending and (len(pending) >= self.tasks_in_flight or pending[0].done()):
                    yield from _results(pending.popleft())
            while pending:
                yield from _results(pending.popleft())
        finally:
            for task in pending:
                task.cancel()


def _tasks(
    transformation: Transformation, batches: Iterable[pa.RecordBatch], step_starts: Indices
) -> Iterator[tuple[pa.RecordBatch, int]]:
    most = max(1, min(_MAX_TASK_ROWS, TASK_BYTES // max(1, transformation.row_bytes)))
    is_by_step = np.diff(step_starts).max(initial=0) >= _MIN_ROWS_OF_OWN_TASK
    done = 0
    for batch in batches:
        for start, stop in _steps_in(
            step_starts if is_by_step else step_starts[:0], done, len(batch)
        ):
            edges = np.linspace(start, stop, -(-(stop - start) // most) + 1).astype(int).tolist()
            yield from ((batch[a - done : b - done], a) for a, b in pairwise(edges))
        done += len(batch)


def _steps_in(step_starts: Indices, start: int, rows: int) -> Iterator[tuple[int, int]]:
    first, stop = np.searchsorted(step_starts, [start + 1, start + rows])
    return pairwise([start, *np.unique(step_starts[first:stop]).tolist(), start + rows])


def _apply(
    transformation: Transformation, batch: pa.RecordBatch, start: int, context: Context
) -> list[pa.RecordBatch | CallError]:
    rows = slice(start, start + len(batch))
    try:
        return [transformation.apply(batch, context.seeds[rows], context.places[rows])]
    except CallError as error:
        steps, results = list(_steps_in(context.step_starts, start, len(batch))), []
        for first, stop in steps if len(steps) > 1 else []:
            results += _apply(transformation, batch[first - start : stop - start], first, context)
            if isinstance(results[-1], CallError):
                return results
        return [error]


def _results(task: Future) -> Iterator[pa.RecordBatch]:
    with spent_on("transforms"):
        while not wait([task], _POLL_SECONDS).done:
            check_cancelled()
    check_cancelled()
    for result in task.result():
        if isinstance(result, CallError):
            raise result
        yield result
