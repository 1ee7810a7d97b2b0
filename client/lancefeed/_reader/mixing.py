"""Reads each source of a mix, or each stripe of a table, by itself, and interleaves their rows."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from lancefeed._reader.read_ahead import Reader, wait_for_step
from lancefeed_core.arrays import Indices, inverse
from lancefeed_core.order.order import Order

_MANY_READERS = 16


class MixReader:
    """Interleaves the rows of several readers.

    It has the methods of `Reader`. `owners` says whose each row of some steps is.
    """

    def __init__(
        self,
        order: Order,
        schema: pa.Schema,
        readers: Sequence["Reader | MixReader"],
        owners: Callable[[int, int], Indices],
    ) -> None:
        self._order, self._schema, self._readers, self._owners = order, schema, readers, owners
        self._position, self._stop = 0, order.end
        self._asked = readers  # for the steps that were last waited for
        self._is_starting = len(readers) > _MANY_READERS

    def wait(self, first: int, stop: int, seconds: float) -> int:
        self._position = first
        self._asked, self._stop = self._readers, self._order.end
        if self._is_starting:  # the first batch waits only for the sources that it draws on
            drawn = np.unique(self._owners(first, stop))
            self._asked, self._stop = [self._readers[index] for index in drawn], stop
        reached = [reader.wait(first, stop, 0) for reader in self._asked]  # so that all start
        for index, reader in enumerate(self._asked):
            if reached[index] < stop:
                reached[index] = reader.wait(first, stop, seconds)
                if reached[index] < stop:
                    break
        return min(reached, default=stop)

    def is_stuck(self, stop: int, seconds: float) -> bool:
        return any(reader.is_stuck(stop, seconds) for reader in self._asked)

    def check(self, step: int, needed_since: float) -> None:
        for reader in self._asked:
            reader.check(step, needed_since)

    def take(self, stop: int, reads_on: bool = True) -> tuple[list[pa.RecordBatch], Indices]:
        first, self._position = self._position, stop
        # Starting more calls for each of many sources would hold the first batch up.
        reads_on, self._is_starting = reads_on and not self._is_starting, False
        parts = [part for reader in self._asked if (part := reader.take(stop, reads_on)[0])]
        batches = [
            batch if batch.schema == self._schema else batch.cast(self._schema)
            for part in parts
            for batch in part
        ]
        element_rows = self._order.split_sizes(first, stop).ravel()
        if len(parts) <= 1:
            return batches, element_rows
        places = inverse(np.argsort(self._owners(first, stop), kind="stable"))
        return [pa.concat_batches(batches).take(places)], element_rows

    def read(self, first: int) -> tuple[list[pa.RecordBatch], Indices]:
        wait_for_step(self, first)
        return self.take(self.chunk_stop(first))

    def chunk_stop(self, first: int) -> int:
        return min([self._stop, *(reader.chunk_stop(first) for reader in self._asked)])

    def close(self) -> None:
        for reader in self._readers:
            reader.close()
