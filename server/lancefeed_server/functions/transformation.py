"""A run of a query's transforms and selects. A trial tells its types, and never what is read."""

import math
import pickle
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import ceil_div
from lancefeed_core.columns.schemas import Columns, batch_bytes
from lancefeed_core.contexts import holding
from lancefeed_server.functions.calls import Add, Call, Pick, Work
from lancefeed_server.functions.errors import CallError, Overdue, with_trace
from lancefeed_server.functions.line import pickled
from lancefeed_server.functions.masking import Fault, faults, masked
from lancefeed_server.functions.turns import Slot, Task, Turns

_MAX_OVERDUE_TRIALS = 3
_REMEMBERED = 64
_TIMED_RUNS = 3
_TRIVIAL_SECONDS, _SURE_SECONDS = 0.0001, 0.2


@dataclass(frozen=True)
class Step:
    work: Work
    returned: pa.Schema
    names: list[str]  # of the whole row after it
    made: frozenset[str]  # those that are known not to hold what went in under that name
    touched: frozenset[str]  # those that may not

    def apply(
        self,
        batch: pa.RecordBatch,
        seeds: np.ndarray,
        places: np.ndarray,
        fatal: Sequence[CallError],
    ) -> pa.RecordBatch:
        if not isinstance(work := self.work, Call):
            return work(batch)
        if work.valid_column:
            own = next((error for error in fatal if error.label == work.label), None)
            result = masked(work, self.returned, batch, seeds, places, own)
        else:
            result = work.conformed(work(batch, seeds, places), self.returned)
        result = work.merged(batch, result)
        there = set(result.schema.names)
        return result.select([name for name in self.names if name in there])


class Applied(NamedTuple):
    batch: pa.RecordBatch
    masked: list[tuple[int, str]]  # the place and the fault of each row that is blank
    seconds: dict[str, float]  # that each function took


@dataclass(frozen=True)
class Cost:
    """An estimate. It sets the sizes of tasks and pieces, and no value rests on it."""

    call_seconds: float = 0.0
    row_seconds: float = 0.0


@dataclass(frozen=True, eq=False)
class Transformation:
    steps: tuple[Step, ...]
    inputs: Columns
    outputs: Columns
    row_bytes: int  # of the output
    cost: Cost

    @classmethod
    def of(
        cls,
        works: Sequence[Work],
        columns: Columns,
        samples: Iterable[pa.RecordBatch],
        turns: Turns,
    ) -> "Transformation":
        """Finds the types by the first sample that works, since a bad row is its own step's to
        report."""
        columns.typed  # noqa: B018 (so that another process gets this one's extension types)
        errors: list[CallError] = []
        for sample in samples:
            task = Task(methodcaller("run", _tried_on, works, columns, sample), _label(works), None)
            try:
                return turns.run(task) if task.label else task.work(Slot())
            except CallError as error:
                errors.append(error)
            if sum(isinstance(error, Overdue) for error in errors) == _MAX_OVERDUE_TRIALS:
                break
        raise type(errors[0])(with_trace(errors[0])) from errors[0].__cause__

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._pickled,)

    @cached_property
    def _pickled(self) -> bytes:
        return pickled([getattr(self, field.name) for field in fields(self)])

    @property
    def calls(self) -> list[Call]:
        return [step.work for step in self.steps if isinstance(step.work, Call)]

    @cached_property
    def label(self) -> str:
        return _label(self.calls)

    @cached_property
    def threads(self) -> int:
        return max((call.registered.threads for call in self.calls), default=1)

    def apply(
        self,
        batch: pa.RecordBatch,
        seeds: np.ndarray,
        places: np.ndarray,
        fatal: Sequence[CallError] = (),
    ) -> Applied:
        """Runs all the steps on a batch.

        A function that has caused one of the `fatal` errors is not called again.
        """
        batch = self.inputs.to_typed(batch.select(self.inputs.names))
        found: list[Fault] = []
        seconds: dict[str, float] = defaultdict(float)
        with holding(faults, found):
            for step in self.steps:
                started = time.perf_counter()
                batch = step.apply(batch, seeds, places, fatal)
                if isinstance(step.work, Call):
                    seconds[step.work.registered.name] += time.perf_counter() - started
        masked_rows = [(int(places[at]), why) for at, why in found]
        return Applied(self.outputs.to_wire(batch), masked_rows, dict(seconds))

    def masks(self, error: CallError) -> bool:
        return any(call.valid_column and call.label == error.label for call in self.calls)


@lru_cache(_REMEMBERED)
def _restored(message: bytes) -> Transformation:
    return Transformation(*pickle.loads(message))


def _label(works: Sequence[Work]) -> str:
    return "+".join(sorted({work.registered.name for work in works if isinstance(work, Call)}))


def _tried_on(works: Sequence[Work], columns: Columns, sample: pa.RecordBatch) -> Transformation:
    sample = columns.to_typed(sample)
    steps, result, seconds = _trial(works, sample)
    inputs = Columns.of(sample.select(_needed(steps, sample.schema.names)).schema)
    row_bytes = ceil_div(batch_bytes(result), max(1, len(sample)))
    is_worth_timing = seconds > _TRIVIAL_SECONDS and len(sample) > 1
    cost = _cost(works, sample) if is_worth_timing else Cost(0, seconds / max(1, len(sample)))
    return Transformation(steps, inputs, Columns.of(result.schema), row_bytes, cost)


def _cost(works: Sequence[Work], sample: pa.RecordBatch) -> Cost:
    """Times the functions, after a first run that may load a model.

    Short runs are repeated, since a busy machine can stretch one many times over.
    """
    one = whole = math.inf
    for _ in range(_TIMED_RUNS):
        one = min(one, _trial(works, sample[:1])[2])
        whole = min(whole, _trial(works, sample)[2])
        if whole > _SURE_SECONDS:
            break
    row_seconds = max(0, whole - one) / (len(sample) - 1)
    return Cost(max(0, one - row_seconds), row_seconds)


def _trial(
    works: Sequence[Work], batch: pa.RecordBatch
) -> tuple[tuple[Step, ...], pa.RecordBatch, float]:
    """Returns the steps, their result, and the seconds that the functions took."""
    steps, numbers, seconds = [], np.arange(len(batch)), 0.0
    for work in works:
        if isinstance(work, Pick):
            after = returned = work(batch)
            made = touched = {name for name, source in work.sources.items() if name != source}
        elif isinstance(work, Add):
            after = returned = work(batch)
            made = touched = {work.name}
        else:
            started = time.perf_counter()
            returned = work.tried(batch, numbers.astype(np.uint64), numbers)
            seconds += time.perf_counter() - started
            after, touched = work.merged(batch, returned), set(returned.schema.names)
            before = set(batch.schema.names)
            made = {n for n in touched if n not in before or not _same(batch[n], after[n])}
        names = after.schema.names
        steps.append(Step(work, returned.schema, names, frozenset(made), frozenset(touched)))
        batch = after
    return tuple(steps), batch, seconds


def _needed(steps: Sequence[Step], names: list[str]) -> list[str]:
    """Returns the columns on which the result depends, by what the functions have declared."""
    needed = set(steps[-1].names)
    rows_before = [names, *(step.names for step in steps)]
    for step, before in reversed(list(zip(steps, rows_before, strict=False))):
        if isinstance(step.work, Pick):
            needed = set(step.work.sources.values())
        elif isinstance(step.work, Add):
            needed -= step.touched
        elif step.work.inputs is None:
            needed = set(before)
        else:
            needed = needed - step.touched | set(step.work.inputs)
    return [name for name in names if name in needed] or names[:1]


def _same(first: pa.Array, second: pa.Array) -> bool:
    """Compares two arrays by their bytes, so that NaN equals NaN."""
    if first.equals(second):
        return True
    one, other = (
        pa.record_batch([pa.concat_arrays([a])], ["a"]).serialize() for a in (first, second)
    )
    return first.type == second.type and one.equals(other)
