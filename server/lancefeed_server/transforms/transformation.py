"""A query's transforms, tried on a few rows to learn what they give and what they need."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import ceil_div
from lancefeed_core.columns.schemas import Columns, batch_bytes
from lancefeed_core.images import DECODE_IMAGE
from lancefeed_server.cancellation import check_cancelled
from lancefeed_server.query.rows import Rows
from lancefeed_server.storage.sizes import spread_over
from lancefeed_server.transforms.calls import Call, CallError, Pick
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_SAMPLE_PARTS = 2
_SAMPLE_BYTES = 4 << 20


@dataclass(frozen=True, eq=False)
class Transformation:
    steps: tuple[Call | Pick, ...]
    schemas: tuple[pa.Schema, ...]  # of what each step gives
    inputs: Columns
    outputs: Columns
    row_bytes: int  # of the output
    made: frozenset[str]  # the names that do not stand for what the input has under them

    @classmethod
    def of(cls, rows: Rows, clauses: Sequence[pb.Clause]) -> "Transformation":
        steps = tuple(
            Call.of(c.transform) if c.HasField("transform") else Pick.of(c.select) for c in clauses
        )
        errors = []
        for sample in _samples(rows):
            try:
                results = _trial(steps, sample)
            except CallError as error:  # a bad row is its own step's to report
                errors.append(error)
                continue
            made = frozenset(
                name
                for result in results
                for name in result.schema.names
                if name not in sample.schema.names or not _same(result[name], sample[name])
            )
            sample = sample.select(_needed(steps, sample, results[-1]))
            results = _trial(steps, sample)
            row_bytes = ceil_div(batch_bytes(results[-1]), max(1, len(sample)))
            schemas = tuple(result.schema for result in results)
            return cls(
                steps, schemas, Columns.of(sample.schema), Columns.of(schemas[-1]), row_bytes, made
            )
        raise errors[0]

    @property
    def calls(self) -> list[Call]:
        return [step for step in self.steps if isinstance(step, Call)]

    def apply(self, batch: pa.RecordBatch, seeds: np.ndarray, places: np.ndarray) -> pa.RecordBatch:
        batch = self.inputs.to_typed(batch.select(self.inputs.names))
        for step, schema in zip(self.steps, self.schemas, strict=True):
            batch = step(batch, seeds, places)
            if isinstance(step, Call):
                batch = step.conformed(batch, schema)
        return self.outputs.to_wire(batch)


def _samples(rows: Rows) -> Iterator[pa.RecordBatch]:
    """Some rows together, then each alone, and then none."""
    batches: list[pa.RecordBatch] = []
    for _, numbers in zip(range(_SAMPLE_PARTS), spread_over(rows.count), strict=False):
        if sum(map(batch_bytes, batches)) < _SAMPLE_BYTES:
            with suppress(ValueError):
                batches += map(rows.columns.to_typed, rows.read(numbers, len(numbers)))
    if batches:
        sample = pa.concat_batches(batches)
        yield sample
        yield from (sample.slice(row, 1) for row in range(len(sample)))
    yield pa.RecordBatch.from_pylist([], rows.columns.typed)


def _trial(steps: Sequence[Call | Pick], batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    check_cancelled()
    results, numbers = [], np.arange(len(batch))
    for step in steps:
        if isinstance(step, Call) and step.registered.name == DECODE_IMAGE and len(batch):
            batch = _decoded_leniently(step, batch, numbers)
        else:
            batch = step(batch, numbers.astype(np.uint64), numbers)
        results.append(batch)
    return results


def _decoded_leniently(step: Call, batch: pa.RecordBatch, numbers: np.ndarray) -> pa.RecordBatch:
    """Its schema is the same even if every image is bad."""
    names = step(batch.slice(0, 0), numbers[:0].astype(np.uint64), numbers).schema.names
    if step.arguments.get("on_error") == "mask":
        return step(batch, numbers.astype(np.uint64), numbers)
    column = step.arguments["column"]
    lenient = replace(step, arguments=step.arguments | {"on_error": "mask"})
    decoded = lenient(batch.select([column]), numbers.astype(np.uint64), numbers)
    return batch.set_column(names.index(column), decoded.field(0), decoded[0])


def _needed(
    steps: Sequence[Call | Pick], sample: pa.RecordBatch, result: pa.RecordBatch
) -> list[str]:
    """Leaves out the columns without which the sample gives the same result."""
    needed = list(sample.schema.names)
    declared = {name for step in steps if isinstance(step, Call) for name in step.registered.reads}

    def leave_out(names: list[str]) -> None:
        rest = [name for name in needed if name not in names]
        with suppress(ValueError):
            found = _trial(steps, sample.select(rest))[-1] if rest else None
            if (
                found is not None
                and found.schema == result.schema
                and all(map(_same, found, result))
            ):
                needed[:] = rest
                return
        if len(names) > 1:
            leave_out(names[: len(names) // 2])
            leave_out(names[len(names) // 2 :])

    # The sample says nothing of a column in which it has only nulls.
    leave_out([n for n in needed if n not in declared and sample[n].null_count < len(sample)])
    return needed


def _same(first: pa.Array, second: pa.Array) -> bool:
    """Bytes, so that NaN equals NaN."""
    if first.equals(second):
        return True
    one, other = (
        pa.record_batch([pa.concat_arrays([a])], ["a"]).serialize() for a in (first, second)
    )
    return first.type == second.type and one.equals(other)
