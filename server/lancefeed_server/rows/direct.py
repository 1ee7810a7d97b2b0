"""Stored rows whose long values are read straight into the order of delivery."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa

from lancefeed_core.arrays import ascends
from lancefeed_server.rows.arranged import Arranged
from lancefeed_server.rows.gathered import TooLarge, side_by_side
from lancefeed_server.rows.rows import Rows, Wanted
from lancefeed_server.rows.selected import Stored
from lancefeed_server.storage.long_values import LongColumn, Places

Batches = Iterator[pa.RecordBatch]


@dataclass(frozen=True)
class Direct(Rows):
    inner: Stored

    @property
    def key(self) -> str:
        return self.inner.key

    def takes_any_order(self, count: int) -> bool:
        return True

    def read(self, wanted: Wanted) -> Batches:
        if not len(wanted.numbers):
            return
        done = 0
        with suppress(OSError):  # Lance meets the same fault, and says what it is
            for batch in self._directly(wanted):
                done += len(batch)
                yield batch
        if done < len(wanted.numbers):
            yield from Arranged(self.inner).read(wanted.part(done))

    def _directly(self, wanted: Wanted) -> Batches:
        """Yields the rows by reading the files directly.

        It yields nothing if no column has a known layout.
        """
        offsets, streams, room = self.places(wanted.numbers), {}, wanted.limit_bytes
        is_ordered = ascends(offsets)
        for name, column in self.plan.long_columns.items():
            if places := column.locate(offsets):
                streams[name] = _values(name, column, places, wanted, is_ordered)
                room -= 0 if is_ordered else column.width * len(offsets)
        if room < 0:
            raise TooLarge
        if not streams:
            return
        sources = list(streams.values())
        if plan := self.plan.without(tuple(streams)):
            others = Arranged(Stored(plan, self.inner.selection))
            sources.append(others.read(replace(wanted, limit_bytes=room)))
        yield from side_by_side(sources, self.columns.wire)


def _values(
    name: str, column: LongColumn, places: Places, wanted: Wanted, is_ordered: bool
) -> Batches:
    """Yields one column's values, read straight from the files.

    Neighbouring vectors may be wanted far apart, so shuffled ones are all read at once.
    """
    arrays: Iterator[pa.Array]
    if not column.width:
        arrays = (each for rows in wanted.batches for each in column.strings(places[rows]))
    elif is_ordered:
        parts = map(places.__getitem__, wanted.batches)
        arrays = (column.vectors(part, [len(part.rows)])[0] for part in parts)
    else:
        cuts = [min(rows.stop, len(wanted.numbers)) for rows in wanted.batches]
        held = column.vectors(places, cuts)
        arrays = (held.pop(0) for _ in cuts)
    for array in arrays:
        yield pa.record_batch({name: array})
