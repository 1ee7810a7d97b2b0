"""Reads each source of a mix by itself, and interleaves their rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from lancefeed._reader.fetch import Source
from lancefeed._reader.read_ahead import Reader, wait_for_step
from lancefeed_core.arrays import Indices
from lancefeed_core.order.order import Order


class MixReader:
    """It has the methods of `Reader`. `order` gives each row's source."""

    def __init__(
        self, order: Order, sources: Sequence[Source], epoch: int, end: int | None
    ) -> None:
        self._order, self._schema = order, sources[0].schema
        self._readers = [Reader(source, epoch, end) for source in sources]
        self._position = 0

    @property
    def is_midway(self) -> bool:
        return self._readers[0].is_midway

    def wait(self, first: int, stop: int, seconds: float) -> int:
        self._position = first
        reached = [reader.wait(first, stop, 0) for reader in self._readers]  # so that all start
        for index, reader in enumerate(self._readers):
            if reached[index] < stop:
                reached[index] = reader.wait(first, stop, seconds)
                if reached[index] < stop:
                    break
        return min(reached)

    def is_stuck(self, stop: int, seconds: float) -> bool:
        return any(reader.is_stuck(stop, seconds) for reader in self._readers)

    def check(self, step: int, needed_since: float) -> None:
        for reader in self._readers:
            reader.check(step, needed_since)

    def take(self, stop: int) -> tuple[list[pa.RecordBatch], Indices]:
        first, self._position = self._position, stop
        batches = [batch for reader in self._readers for batch in reader.take(stop)[0]]
        element_rows = self._order.split_sizes(first, stop).ravel()
        if not batches:
            return [], element_rows
        by_source = np.argsort(self._order.row_numbers(first, stop, 0), kind="stable")
        places = np.empty_like(by_source)
        places[by_source] = np.arange(len(places))
        alike = [
            batch if batch.schema == self._schema else batch.cast(self._schema) for batch in batches
        ]
        return [pa.concat_batches(alike).take(places)], element_rows

    def read(self, first: int) -> tuple[list[pa.RecordBatch], Indices]:
        wait_for_step(self, first)
        return self.take(min(reader.chunk_stop(first) for reader in self._readers))

    def close(self) -> None:
        for reader in self._readers:
            reader.close()
