"""A chain as NumPy arrays."""

import time
import weakref
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import pyarrow as pa

from lancefeed._adapters.reading import Chunks, Reading
from lancefeed._chain.chain import Chain
from lancefeed._passes import Pass, Passes
from lancefeed._reader.stats import Stats
from lancefeed._state.position import Position
from lancefeed_core.arrays import Indices, running_total
from lancefeed_core.columns.assemble import Arrays, assemble, finish
from lancefeed_core.columns.form import tuples


class NumpyFeed:
    def __init__(self, passes: Passes) -> None:
        self.passes = passes
        self._reading: Reading | None = None

    @property
    def chain(self) -> Chain:
        return self.passes.chain

    @property
    def reading(self) -> Reading:
        return self.reading_of(self.passes.current)

    def reading_of(self, chain: Chain) -> Reading:
        """It is the same for all whole epochs."""
        known = self._reading
        if not known or (known.chain.input, known.chain.order) != (chain.input, chain.order):
            known = self._reading = Reading.of(chain, self.passes.stats)
        return known

    def __iter__(self) -> "FeedIterator":
        self.reading  # noqa: B018 (a mistake raises before a pass is counted)
        own = self.passes.begin()
        return FeedIterator(self.reading_of(own.chain), own)

    def __len__(self) -> int:
        if (steps := self.passes.current.order.steps) is None:
            raise TypeError("an endless Feed has no length")
        return steps


def one_pass(chain: Chain, stats: Stats, as_objects: tuple[str, ...] = ()) -> "FeedIterator":
    """For an adapter that counts the epochs itself."""
    return FeedIterator(
        Reading.of(chain, stats, False, as_objects), Passes(chain.at_pass(0)).begin()
    )


class FeedIterator(Iterator[Any]):
    """One pass. A step that fails raises, and the next call goes on after it, as in tf.data."""

    def __init__(self, reading: Reading, own: Pass) -> None:
        if reading.chain.form.sparse & {leaf.name for leaf in reading.layout.leaves}:
            raise ValueError("to_sparse() makes TensorFlow's sparse tensors: read it with to_tf()")
        self._reading, self._pass = reading, own
        self._reader = Chunks(reading.reader(own.number))
        self._ready: dict[int, Arrays | ValueError] = {}  # by step
        self._chunk: tuple[int, list[pa.RecordBatch], Indices] | None = None  # that they come of
        self.step = 0
        self._has_failed = False
        self._converting_seconds = 0.0  # told once for each chunk, since a step may be one row
        weakref.finalize(self, own.close)
        weakref.finalize(self, self._reader.close)

    def state(self) -> dict[str, Any]:
        """The position after the elements given so far, for `resume`. A step that has just failed
        is not among them."""
        return self.state_at(self.step)

    def state_at(self, step: int) -> dict[str, Any]:
        return Position(self._pass.chain, step).state()

    def __next__(self) -> Any:
        element = self.peek()
        self._pass.given = self.step + 1
        self.step += 1  # last, so that Ctrl-C at any earlier line loses nothing
        return element

    def peek(self) -> Any:
        """The element at `step`, which the caller then moves on."""
        order = self._reading.chain.order
        if self._has_failed:
            self.step, self._has_failed = self.step + 1, False
        if self.step == order.steps:
            self._pass.has_ended = True
            raise StopIteration
        try:
            chunk = None if self.step in self._ready else self._reader.read(self.step)
            started = time.perf_counter()
            if chunk:
                self._chunk = self.step, *chunk
                self._ready = dict(enumerate(self._steps(*chunk), self.step))
            element = self._element(self._ready[self.step])
            self._converting_seconds += time.perf_counter() - started
        except Exception as error:
            self._has_failed = not isinstance(error, ConnectionError)  # an outage skips nothing
            raise
        if self.step + 1 not in self._ready:
            self._reading.stats.converted(self._converting_seconds)
            self._converting_seconds, self._ready, self._chunk = 0.0, {}, None
        return element

    def _steps(
        self, batches: list[pa.RecordBatch], step_rows: Indices
    ) -> list[Arrays | ValueError]:
        layout, edges = self._reading.layout, list(pairwise(running_total(step_rows).tolist()))
        names = self._reading.as_objects
        try:
            laid_out = [each.drop_columns(names) for each in batches] if names else batches
            arrays = assemble(layout, layout.flatten(laid_out, step_rows))
            arrays |= {(n,): [v for b in batches for v in b[n].to_pylist()] for n in names}
        except ValueError as error:
            if len(edges) == 1:
                return [error]
            table = pa.Table.from_batches(batches)
            return [
                self._steps(table[start:stop].to_batches(), step_rows[step : step + 1])[0]
                for step, (start, stop) in enumerate(edges)
            ]
        return [
            {path: array[start:stop] for path, array in arrays.items()} for start, stop in edges
        ]

    def _blamed(self, error: ValueError) -> ValueError:
        assert self._chunk
        (first, batches, step_rows), reading = self._chunk, self._reading
        start, stop = running_total(step_rows)[self.step - first :][:2]
        own = pa.Table.from_batches(batches).drop_columns(reading.as_objects)[start:stop]
        return reading.blamed(error, own.to_batches(), self._pass.number, self.step)

    def _element(self, arrays: Arrays | ValueError) -> Any:
        if isinstance(arrays, ValueError):
            raise self._blamed(arrays)
        reading, form = self._reading, self._reading.form
        objects = {(name,): arrays[name,] for name in reading.as_objects}
        try:
            arrays = finish(reading.layout, form, arrays, reading.padded_rows) | objects
        except ValueError as error:
            raise self._blamed(error) from None
        if not reading.chain.order.batch:
            arrays = {path: array[0] for path, array in arrays.items()}
        element = form.element(arrays)
        if not form.yield_fn:
            return element
        return tuples(form.yield_fn(*element) if form.supervised[1:] else form.yield_fn(element))
