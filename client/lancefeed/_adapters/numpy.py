"""A chain as NumPy arrays."""

import time
import weakref
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import pyarrow as pa

from lancefeed._adapters.closing import Closable
from lancefeed._adapters.reading import Chunks, Reading
from lancefeed._chain.chain import Chain
from lancefeed._position.count import Progress
from lancefeed._position.cursor import Cursor
from lancefeed._position.cuts import check_cuts
from lancefeed._position.formats import state_dict
from lancefeed._position.passes import Pass
from lancefeed._position.run import Run
from lancefeed_core.arrays import Indices, running_total
from lancefeed_core.columns.assemble import Arrays, assemble, finish
from lancefeed_core.columns.form import tuples

# By this step a job's hosts have met, and a peek on one of them does not wait for the others.
_HOSTS_CHECKED_AT_STEP = 4


class NumpyFeed:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._reading: Reading | None = None

    @property
    def reading(self) -> Reading:
        return self._reading_from(self.run.current)

    def __iter__(self) -> "FeedIterator":
        return self.iterator(self.begin())

    def __len__(self) -> int:
        if (steps := self.run.current.rest.order.steps) is None:
            raise TypeError("an endless Feed has no length")
        return steps

    def begin(self) -> Pass:
        self.reading  # noqa: B018 (a mistake raises before a pass is counted)
        return self.run.begin()

    def iterator(self, own: Pass) -> "FeedIterator":
        return FeedIterator(self._reading_from(own.start), own, self.run.check_hosts)

    def _reading_from(self, start: Cursor) -> Reading:
        if not (self._reading and self._reading.start.reads_like(start)):
            self._reading = Reading.of(start, self.run.stats)
        return self._reading


def one_pass(run: Run, start: Cursor, as_objects: tuple[str, ...] = ()) -> "FeedIterator":
    """Reads from there, for an adapter that counts the passes itself."""
    check_cuts(start)
    own = Pass(start, Progress(start.rest.order.steps))
    return FeedIterator(Reading.of(start, run.stats, as_objects=as_objects), own, run.check_hosts)


class FeedIterator(Closable, Iterator[Any]):
    """One pass. A step that fails raises, and the next call goes on after it, as in tf.data."""

    def __init__(self, reading: Reading, own: Pass, check_hosts: Callable[[Chain], None]) -> None:
        if reading.chain.form.sparse & {leaf.name for leaf in reading.layout.leaves}:
            raise ValueError("to_sparse() makes TensorFlow's sparse tensors: read it with to_tf()")
        self._reading, self._start, self._progress = reading, own.start, own.progress
        self._check_hosts = check_hosts
        self._checked_step = min(_HOSTS_CHECKED_AT_STEP, reading.chain.order.end)
        self._reader = Chunks(reading.reader(own.start.pass_number))
        self._ready: dict[int, Arrays | ValueError] = {}  # by step
        self._chunk: tuple[int, list[pa.RecordBatch], Indices] | None = None  # that they come of
        self.step = 0
        self._has_failed = False
        self._converting_seconds = 0.0  # told once for each chunk, since a step may be one row
        weakref.finalize(self, own.progress.close)
        weakref.finalize(self, self._reader.close)

    def state(self) -> dict[str, Any]:
        """Returns the position after the elements given so far, for `resume`.

        A step that has just failed is not among them.
        """
        return state_dict(self._start.after(self.step))

    def __next__(self) -> Any:
        element = self.peek()
        self._progress.reach(self.step + 1)
        self.step += 1  # last, so that Ctrl-C at any earlier line loses nothing
        return element

    def _release(self) -> None:
        self._progress.close()
        self._reader.close()
        self._ready, self._chunk = {}, None

    def peek(self) -> Any:
        """Returns the element at `step`, which the caller then moves on."""
        self._check_open()
        if self._has_failed:
            self.step, self._has_failed = self.step + 1, False
        if self.step == self._checked_step:
            self._check_hosts(self._start.whole_chain)
        if self.step == self._progress.steps:
            self._progress.end()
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
        return reading.blamed(error, own.to_batches(), self._start.pass_number, self.step)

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
