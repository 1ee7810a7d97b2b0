"""Runs a transformation on all the worker's cores, and gives its results in order."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices, ceil_div
from lancefeed_core.halving import first_bad_row
from lancefeed_server.functions.errors import CallError, Crash, Overdue
from lancefeed_server.functions.transformation import Applied, Transformation
from lancefeed_server.functions.turns import Slot, Task, Turns

_MIN_TASK_BYTES, _MAX_TASK_BYTES = 4 << 20, 12 << 20
_MAX_TASK_ROWS = 8192
_TASK_SECONDS = 0.08  # short enough for fair turns, and long enough to hide what a turn costs

Results = list[Applied | CallError]  # only the last may be an error


@dataclass(frozen=True)
class Part:
    """Some rows to be transformed, and what is known of each."""

    batch: pa.RecordBatch
    seeds: np.ndarray
    places: Indices
    step_starts: Indices  # among these rows

    def __len__(self) -> int:
        return len(self.batch)

    def __getitem__(self, rows: slice) -> "Part":
        starts = self.step_starts - rows.start
        return Part(self.batch[rows], self.seeds[rows], self.places[rows], starts)

    @property
    def steps(self) -> list["Part"]:
        first, stop = np.searchsorted(self.step_starts, [1, len(self)])
        edges = [0, *np.unique(self.step_starts[first:stop]).tolist(), len(self)]
        return [self[start:end] for start, end in pairwise(edges)]


def needed_bytes(turns: Turns) -> int:
    return 2 * turns.cores * _task_bytes(turns)


def _task_bytes(turns: Turns) -> int:
    """Returns the most bytes that one task may hold.

    A whole step in one task is cheapest, but a piece must have tasks for all the cores.
    """
    return max(_MIN_TASK_BYTES, _MAX_TASK_BYTES // ceil_div(turns.cores, 2))


def run(
    turns: Turns, transformation: Transformation, parts: Iterable[Part]
) -> Generator[Applied, None, None]:
    """Applies the transformation to each part, and yields the results in order.

    A `CallError` comes after all the steps before the one at fault.
    """
    if not transformation.calls:
        yield from (_applied(transformation, part, Slot()) for part in parts)
        return
    pending: deque[Task] = deque()
    threads, rows = transformation.threads, _task_rows(transformation, _task_bytes(turns))

    def finished(most_pending: int) -> Iterator[Applied]:
        while pending and (len(pending) > most_pending or pending[0].future.done()):
            for result in pending[0].result():
                if isinstance(result, CallError):
                    raise result
                yield result
            pending.popleft()

    try:
        for part in parts:
            count = ceil_div(len(part), rows)
            for start, stop in pairwise(len(part) * at // count for at in range(count + 1)):
                work = partial(_by_steps, transformation, part[start:stop])
                pending.append(
                    turns.submit(Task(work, transformation.label, transformation, threads))
                )
                yield from finished(2 * turns.cores * threads - 1)
        yield from finished(0)
    finally:
        for task in pending:
            task.is_wanted = False


def _task_rows(transformation: Transformation, most_bytes: int) -> int:
    cost = transformation.cost
    by_time = max(_TASK_SECONDS, 4 * cost.call_seconds) / max(1e-9, cost.row_seconds)
    by_size = most_bytes // transformation.threads // max(1, transformation.row_bytes)
    return max(1, min(_MAX_TASK_ROWS, by_size, int(by_time)))


def _by_steps(transformation: Transformation, part: Part, slot: Slot) -> Results:
    try:
        return [_applied(transformation, part, slot)]
    except Crash:
        with slot.alone() as own:
            return _by_rows(transformation, part, own)
    except CallError as error:
        smaller, results = part.steps if len(part.steps) > 1 else [], []
        for step in smaller:
            results += _by_steps(transformation, step, slot)
            if isinstance(results[-1], CallError):
                return results
        if isinstance(error, Overdue) and results:  # steps that are each in time are fine
            return results
        if transformation.masks(error):
            return _by_rows(transformation, part, slot)
        if isinstance(error, Overdue):
            return [error.at(part.places)]
        return [error if error.places else _blamed(transformation, part, slot, error)]


def _blamed(transformation: Transformation, part: Part, slot: Slot, error: CallError) -> CallError:
    """Returns the error with its row, if one fails by itself."""
    found = first_bad_row(
        lambda rows: _applied(transformation, part[rows], slot), len(part), CallError, error
    )
    if not found:
        return error
    row, own = found
    assert isinstance(own, CallError)
    return own.at(part.places[row : row + 1])


def _by_rows(transformation: Transformation, part: Part, slot: Slot) -> Results:
    """Runs each row alone.

    If no row crashes by itself, the crash was another call's, or came of too many rows.
    """
    results: Results = []
    for row in range(len(part)):
        results.append(_alone(transformation, part[row : row + 1], slot))
        if isinstance(results[-1], CallError):
            break
    return results


def _alone(transformation: Transformation, row: Part, slot: Slot) -> Applied | CallError:
    fatal: list[CallError] = []
    while True:
        try:
            return _applied(transformation, row, slot, fatal)
        except CallError as error:
            if not transformation.masks(error) or any(each.label == error.label for each in fatal):
                return error.at(row.places)
            fatal.append(error)


def _applied(
    transformation: Transformation, part: Part, slot: Slot, fatal: Sequence[CallError] = ()
) -> Applied:
    return slot.run(transformation.apply, part.batch, part.seeds, part.places, fatal)
