"""Rows that functions make of other rows."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices
from lancefeed_core.columns.schemas import Columns, batch_bytes
from lancefeed_core.order.permutation import scramble
from lancefeed_server.cache.keys import key_of
from lancefeed_server.functions.errors import CallError, with_trace
from lancefeed_server.functions.running import Part, run
from lancefeed_server.functions.transformation import Transformation
from lancefeed_server.functions.turns import Turns
from lancefeed_server.request.timing import current_clock, note_masked
from lancefeed_server.rows.rows import Rows, Summary, Wanted, ids_of, named
from lancefeed_server.storage.sizes import spread_over

_SAMPLE_PARTS = 2
_SAMPLE_BYTES = 4 << 20


@dataclass(frozen=True)
class Transformed(Rows):
    inner: Rows
    transformation: Transformation
    turns: Turns
    own_summary: Summary = Summary()  # noqa: RUF009 (frozen)

    @property
    def key(self) -> str:
        return key_of([step.work for step in self.transformation.steps], self.inner.key)

    @property
    def summary(self) -> Summary:
        return self.own_summary

    @property
    def columns(self) -> Columns:
        return self.transformation.outputs

    @property
    def steady(self) -> Rows:
        return self.inner.steady

    def takes_any_order(self, count: int) -> bool:
        return self.inner.takes_any_order(count)

    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        batches = self.inner.read(wanted)
        places = self.places(wanted.numbers)
        keys = 0 if wanted.epoch_keys is None else wanted.epoch_keys
        seeds = scramble(places.astype(np.uint64), keys)

        def parts() -> Iterator[Part]:
            done = 0
            for batch in batches:
                rows = slice(done, done + len(batch))
                yield Part(batch, seeds[rows], places[rows], wanted.step_starts - done)
                done = rows.stop

        def numbers_at(own: Sequence[int]) -> Indices:
            order = np.argsort(places)
            return wanted.numbers[order[places.searchsorted(own, sorter=order)]]

        try:
            with closing(run(self.turns, self.transformation, parts())) as results:
                for batch, masked, seconds in results:
                    current_clock().add_functions(seconds)
                    if masked:
                        owners, ids = ids_of(self, numbers_at([place for place, _ in masked]))
                        note_masked(ids, [masked[owner][1] for owner in owners])
                    yield batch
        except CallError as error:
            where = (
                named(self, numbers_at(error.places)) if error.places else self.plan.snapshot.label
            )
            raise type(error)(with_trace(error, f" (in {where})")) from error.__cause__


def samples(rows: Rows) -> Iterator[pa.RecordBatch]:
    """Yields the batches for a trial: some rows together, then each alone, and then none."""
    batches: list[pa.RecordBatch] = []
    for _, numbers in zip(range(_SAMPLE_PARTS), spread_over(rows.count), strict=False):
        if sum(map(batch_bytes, batches)) < _SAMPLE_BYTES:
            with suppress(ValueError):
                batches += rows.read(Wanted(numbers, len(numbers)))
    if batches:
        sample = pa.concat_batches(batches)
        yield sample
        yield from (sample.slice(row, 1) for row in range(len(sample)))
    yield pa.RecordBatch.from_pylist([], rows.columns.wire)
