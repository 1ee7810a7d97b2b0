"""`with_history`: rows that hold the values of their group's earlier rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices, distinct_and_places, ranges, running_total
from lancefeed_core.columns.schemas import Columns
from lancefeed_core.messages import quoted
from lancefeed_core.query.history import History
from lancefeed_server.cache.keys import key_of
from lancefeed_server.rows.arranged import Arranged
from lancefeed_server.rows.gathered import TooLarge, side_by_side
from lancefeed_server.rows.lookup import looked_up
from lancefeed_server.rows.rows import Rows, Wanted
from lancefeed_server.rows.selected import Stored
from lancefeed_server.rows.stored import StoredRelation, TableRelation
from lancefeed_server.rows.timeline import Ordering
from lancefeed_server.rows.widened import Wrapping, check_not_made, only

_INDEX_BYTES_PER_ITEM = 8


@dataclass(frozen=True)
class HistoryRelation(Wrapping):
    clause: History
    ordering: Ordering  # of the rows that count, which later filters leave as they are
    sources: dict[str, str]  # the stored column behind each that it adds

    @classmethod
    def of(cls, before: TableRelation, clause: History) -> "HistoryRelation":
        by, order_by, *columns = (
            before.stored_name(name, clause.call)
            for name in (clause.by, clause.order_by, *clause.columns)
        )
        added = [f"{name}_history" for name in clause.columns]
        for name in {*added} & {*before.outputs.names}:
            raise ValueError(
                f"with_history() adds {quoted(name)}: rename that column with select()"
            )
        ordering = Ordering(before.numbered, by, order_by, is_for_history=True)
        return cls(before, clause, ordering, dict(zip(added, columns, strict=True)))

    @cached_property
    def outputs(self) -> Columns:
        stored = self._earlier(list(self.sources)).outputs.typed
        lists = [
            pa.field(name, pa.list_(stored.field(source).with_name("item").with_nullable(True)))
            for name, source in self.sources.items()
        ]
        return self._with_fields(lists)

    def _name_before(self, name: str, call: str) -> str:
        check_not_made(name, self.sources, call, "use a stored column")
        return name

    def holding_values_of(self, name: str) -> Rows:
        if name in self.sources:
            return self._earlier([name]).rows()
        return self.before.holding_values_of(name)

    def rows(self) -> Rows:
        names = self._wanted(self.outputs.names)
        added = [name for name in names if name in self.sources]
        own = [name for name in names if name not in added]
        if not added:
            return self.before.narrowed(own).rows()
        inner = self.before.narrowed(own).rows() if own else self.numbered.stored()
        return WithHistory(self, inner, self._earlier(added).rows(), only(self.outputs, names))

    def _earlier(self, added: list[str]) -> StoredRelation:
        sources = dict.fromkeys(self.sources[name] for name in added)
        return replace(self.ordering.relation.narrowed(list(sources)), is_looked_up=True)


class WithHistory(Rows):
    def __init__(
        self, relation: HistoryRelation, inner: Rows, earlier: Rows, columns: Columns
    ) -> None:
        self.inner, self._earlier, self._columns = inner, earlier, columns
        self._sources = {n: s for n, s in relation.sources.items() if n in columns.names}
        self._most, self._timeline = relation.clause.rows, relation.ordering.timeline()
        self._counted: Stored = relation.ordering.relation.stored()
        self._key = key_of(
            self._most, relation.ordering.key, self._sources, columns.names, inner.key, earlier.key
        )

    @property
    def key(self) -> str:
        return self._key

    @property
    def columns(self) -> Columns:
        return self._columns

    def takes_any_order(self, count: int) -> bool:
        return True

    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        if not len(wanted.numbers):
            return
        sources = [self._histories(wanted)]
        if len(self._sources) < len(self.columns.names):
            sources.insert(0, Arranged(self.inner).read(wanted))
        yield from side_by_side(sources, self.columns.wire)

    def _histories(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        timeline, own = self._timeline, self._among_counted(wanted.numbers)
        stops = timeline.positions[own].astype(np.int64)
        lengths = np.minimum(stops - timeline.group_starts[timeline.groups[own]], self._most)
        splits = running_total(lengths)
        if splits[-1] * _INDEX_BYTES_PER_ITEM > 2 * wanted.limit_bytes:
            raise TooLarge
        numbers = timeline.numbers[ranges(stops - lengths, lengths)].astype(np.int64)
        edges = [splits[rows.start : rows.stop + 1] for rows in wanted.batches]
        cuts = [slice(each[0], each[-1]) for each in edges]
        items = looked_up(self._earlier, numbers, cuts, wanted.limit_bytes)
        for own_edges, batch in zip(edges, items, strict=True):
            offsets = pa.array((own_edges - own_edges[0]).astype(np.int32))
            yield pa.record_batch(
                {
                    name: pa.ListArray.from_arrays(offsets, batch[source])
                    for name, source in self._sources.items()
                }
            )

    def _among_counted(self, numbers: Indices) -> Indices:
        if self.count == self._counted.count:
            return numbers
        distinct, places = distinct_and_places(numbers)
        return self._counted.numbers_at(self.places(distinct))[places]
