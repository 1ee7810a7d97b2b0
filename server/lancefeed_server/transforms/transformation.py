"""A run of a query's transforms and selects. A trial tells its types, and never what is read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import ceil_div
from lancefeed_core.columns.schemas import Columns, batch_bytes
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.select import Select
from lancefeed_core.query.transform import Transform
from lancefeed_server.cancellation import check_cancelled
from lancefeed_server.transforms.calls import Call, Pick
from lancefeed_server.transforms.errors import CallError


@dataclass(frozen=True)
class Step:
    work: Call | Pick
    returned: pa.Schema
    names: list[str]  # of the whole row after it
    made: frozenset[str]  # those that are known not to hold what went in under that name
    touched: frozenset[str]  # those that may not


@dataclass(frozen=True, eq=False)
class Transformation:
    steps: tuple[Step, ...]
    inputs: Columns
    outputs: Columns
    row_bytes: int  # of the output

    @classmethod
    def of(cls, clauses: Sequence[Clause], samples: Iterable[pa.RecordBatch]) -> "Transformation":
        """By the first sample that works, since a bad row is its own step's to report."""
        works = list(map(_work_of, clauses))
        errors = []
        for sample in samples:
            try:
                steps, result = _trial(works, sample)
            except CallError as error:
                errors.append(error)
                continue
            inputs = sample.select(_needed(steps, sample.schema.names)).schema
            row_bytes = ceil_div(batch_bytes(result), max(1, len(sample)))
            return cls(steps, Columns.of(inputs), Columns.of(result.schema), row_bytes)
        raise errors[0]

    @property
    def calls(self) -> list[Call]:
        return [step.work for step in self.steps if isinstance(step.work, Call)]

    def apply(self, batch: pa.RecordBatch, seeds: np.ndarray, places: np.ndarray) -> pa.RecordBatch:
        batch = self.inputs.to_typed(batch.select(self.inputs.names))
        for step in self.steps:
            work, result = step.work, step.work(batch, seeds, places)
            if isinstance(work, Call):
                result = work.merged(batch, work.conformed(result, step.returned))
                there = set(result.schema.names)
                result = result.select([name for name in step.names if name in there])
            batch = result
        return self.outputs.to_wire(batch)


def _work_of(clause: Clause) -> Call | Pick:
    if isinstance(clause, Transform):
        return Call.of(clause)
    assert isinstance(clause, Select)
    return Pick.of(clause)


def _trial(
    works: Sequence[Call | Pick], batch: pa.RecordBatch
) -> tuple[tuple[Step, ...], pa.RecordBatch]:
    check_cancelled()
    steps, numbers = [], np.arange(len(batch))
    for work in works:
        if isinstance(work, Pick):
            after = returned = work(batch)
            made = touched = {name for name, source in work.sources.items() if name != source}
        else:
            returned = _tried(work, batch, numbers)
            after, touched = work.merged(batch, returned), set(returned.schema.names)
            before = set(batch.schema.names)
            made = {n for n in touched if n not in before or not _same(batch[n], after[n])}
        names = after.schema.names
        steps.append(Step(work, returned.schema, names, frozenset(made), frozenset(touched)))
        batch = after
    return tuple(steps), batch


def _tried(call: Call, batch: pa.RecordBatch, numbers: np.ndarray) -> pa.RecordBatch:
    seeds = numbers.astype(np.uint64)
    if not call.registered.is_built_in:
        return call(batch, seeds, numbers)
    # A decoder's schema is the same even if every file is bad.
    names = call(batch[:0], seeds[:0], numbers[:0]).schema.names
    lenient = replace(call, arguments=call.arguments | {"on_error": "mask"})
    return lenient(batch, seeds, numbers).select(names)


def _needed(steps: Sequence[Step], names: list[str]) -> list[str]:
    """The columns on which the result depends, by what the functions have declared."""
    needed = set(steps[-1].names)
    rows_before = [names, *(step.names for step in steps)]
    for step, before in reversed(list(zip(steps, rows_before, strict=False))):
        if isinstance(step.work, Pick):
            needed = set(step.work.sources.values())
        elif step.work.inputs is None:
            needed = set(before)
        else:
            needed = needed - step.touched | set(step.work.inputs)
    return [name for name in names if name in needed] or names[:1]


def _same(first: pa.Array, second: pa.Array) -> bool:
    """Bytes, so that NaN equals NaN."""
    if first.equals(second):
        return True
    one, other = (
        pa.record_batch([pa.concat_arrays([a])], ["a"]).serialize() for a in (first, second)
    )
    return first.type == second.type and one.equals(other)
