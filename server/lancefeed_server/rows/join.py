"""`join`: rows that hold the columns of another table's row with the same key."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import Indices, running_total
from lancefeed_core.columns.schemas import Columns, batch_bytes, is_list
from lancefeed_core.columns.taking import safe_to_take
from lancefeed_core.messages import quoted, unknown
from lancefeed_core.query.join import Join
from lancefeed_server.cache.keys import key_of
from lancefeed_server.rows.arranged import Arranged
from lancefeed_server.rows.codes import WORK_BYTES
from lancefeed_server.rows.gathered import TooLarge
from lancefeed_server.rows.keys import MISSING, KeyIndex, kind_of_key
from lancefeed_server.rows.lookup import looked_up
from lancefeed_server.rows.rows import Rows, Wanted, named, whole_column, whole_table
from lancefeed_server.rows.stored import TableRelation
from lancefeed_server.rows.widened import Wrapping, check_not_made, only
from lancefeed_server.storage.selection import Selection
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_INDEX_BYTES_PER_KEY = 20  # at least


@dataclass(frozen=True)
class JoinRelation(Wrapping):
    clause: Join
    other: TableRelation
    unfiltered: TableRelation  # `before`, without the filters that have followed the join

    @classmethod
    def of(cls, before: TableRelation, clause: Join, other: TableRelation) -> "JoinRelation":
        relation = cls(before, clause, other, before)
        relation._check_columns()
        if not clause.is_filter:
            return relation
        keys, lookup = before.narrowed([clause.on]).rows(), relation.lookup()

        def matching() -> Iterator[Indices]:
            for numbers, batch in whole_table(keys):
                yield keys.places(numbers[lookup.index.find(batch[clause.on]) != MISSING])

        key, results = key_of("matching", keys.key, lookup.key), before.numbered.resources.results
        selection = results.get(key, keys.count // 4, lambda: Selection(matching()))
        return replace(relation, before=before.among(key, selection))

    @cached_property
    def sources(self) -> dict[str, str]:
        """Returns the other table's column behind each that it adds."""
        names = (name for name in self.other.outputs.names if name != self.clause.right_on)
        return {self.clause.prefix + name: name for name in names}

    @cached_property
    def outputs(self) -> Columns:
        key, theirs = self.before.outputs.typed.field(self.clause.on), self.other.outputs.typed
        added = [theirs.field(s).with_name(n).with_nullable(True) for n, s in self.sources.items()]
        if not is_list(key.type):
            return self._with_fields(added)
        if self._drops_items:
            added.append(key.type.value_field.with_name(key.name))
        size = -1 if self._drops_items else getattr(key.type, "list_size", -1)
        return self._with_fields(
            [pa.field(each.name, pa.list_(each.with_name("item"), size)) for each in added]
        )

    def _name_before(self, name: str, call: str) -> str:
        remedy = 'to choose rows by it, filter the other table and join with missing="drop"'
        check_not_made(name, self._made, call, remedy)
        return name

    def holding_values_of(self, name: str) -> Rows:
        if name not in self._made:
            return self.before.holding_values_of(name)
        if self.clause.missing == pb.Join.NULLS or name not in self.sources:
            return super().holding_values_of(name)
        return self.other.holding_values_of(self.sources[name])

    def check_keys(self) -> None:
        super().check_keys()
        self.other.check_keys()
        if self.clause.missing != pb.Join.RAISE:
            return
        on, lookup, results = self.clause.on, self.lookup(), self.numbered.resources.results
        # A history has each value many times, so the values that it draws on are tried first.
        values, keys = self.unfiltered.holding_values_of(on), self.unfiltered.narrowed([on]).rows()

        def checked() -> list[np.ndarray]:
            columns = (column for _, column in whole_column(values))
            if any((lookup.index.find(_items(each)[0]) == MISSING).any() for each in columns):
                for numbers, batch in whole_table(keys):
                    lookup.numbers(*_items(batch[on]), keys, numbers)
            return [np.zeros(0)]

        results.arrays(key_of("has its keys", keys.key, lookup.key), WORK_BYTES, checked)

    def rows(self) -> Rows:
        names = self._wanted(self.outputs.names)
        own = [name for name in names if name not in self._made]
        if own == names:  # such as for the counts of one of its own columns
            return self.before.narrowed(own).rows()
        inner = self.before.narrowed(list(dict.fromkeys([*own, self.clause.on]))).rows()
        sources = {name: self.sources[name] for name in names if name in self.sources}
        other = self.other.narrowed(list(sources.values())).rows() if sources else None
        return Joined(inner, self.lookup(), other, sources, only(self.outputs, names))

    def lookup(self) -> "Lookup":
        keys, clause = self.other.narrowed([self.clause.right_on]).rows(), self.clause
        results, key = self.numbered.resources.results, key_of("keys", keys.key, clause.right_on)
        if keys.count * _INDEX_BYTES_PER_KEY > results.kept.capacity_bytes or keys.count >> 31:
            raise ValueError(
                f"join() cannot keep the keys of {keys.count:,} rows: filter the other table, or "
                "have the operator raise --cache-mib"
            )

        def make() -> KeyIndex:
            kind = keys.columns.wire.field(clause.right_on).type
            parts = [batch[clause.right_on] for _, batch in whole_table(keys)]
            index = KeyIndex(values := pa.chunked_array(parts, kind).combine_chunks())
            if index.repeated:
                raise ValueError(
                    f"join(): the other table has {_shown(values[index.repeated[0]])} twice in "
                    f"column {quoted(clause.right_on)}, at {named(keys, sorted(index.repeated))}. "
                    "Delete one of those rows, or filter() it so that each key comes once"
                )
            return index

        index = results.get(key, 4 * _INDEX_BYTES_PER_KEY * keys.count, make)
        return Lookup(clause, index, key)

    @property
    def _drops_items(self) -> bool:
        return self.clause.missing == pb.Join.DROP_ITEM

    @property
    def _made(self) -> list[str]:
        return [*self.sources, self.clause.on] if self._drops_items else list(self.sources)

    def _check_columns(self) -> None:
        clause, ours, theirs = self.clause, self.before.outputs.wire, self.other.outputs.wire
        if clause.on not in ours.names:
            raise ValueError(f"join(): {unknown('column', clause.on, ours.names)}")
        if clause.right_on not in theirs.names:
            raise ValueError(
                f"join(): in the other table, {unknown('column', clause.right_on, theirs.names)}. "
                "Select its key too, or name that with right_on="
            )
        own, other = ours.field(clause.on).type, theirs.field(clause.right_on).type
        kinds = {kind_of_key(own.value_type if is_list(own) else own), kind_of_key(other)}
        if None in kinds or len(kinds) > 1:
            raise ValueError(
                f"join() needs integers on both sides, or text on both, and {quoted(clause.on)} is "
                f"{own} where the other table's {quoted(clause.right_on)} is {other}: convert one "
                "with CAST in with_columns()"
            )
        if clause.missing == (pb.Join.DROP_ROW if is_list(own) else pb.Join.DROP_ITEM):
            raise ValueError("a join drops the items of a list of keys, and otherwise rows")
        if clash := next((name for name in self.sources if name in ours.names), None):
            raise ValueError(
                f"join(): both tables have a column {quoted(clash)}. Pass prefix=, or leave one "
                "out with select()"
            )


@dataclass(frozen=True)
class Lookup:
    """Maps keys to the numbers of the other table's rows."""

    clause: Join
    index: KeyIndex
    key: str

    def numbers(self, keys: pa.Array, splits: Indices, rows: Rows, own: Indices) -> Indices:
        """Finds each key's row in the other table.

        `splits` cut the keys among those of `rows` that have the numbers `own`.
        """
        found, clause = self.index.find(keys), self.clause
        if clause.missing == pb.Join.RAISE and len(found) and found.min() == MISSING:
            at = int(found.argmin())
            row = named(rows, [own[splits.searchsorted(at, "right") - 1]])
            raise ValueError(
                f"join(): {quoted(clause.on)} is {_shown(keys[at])} at {row}, and dataset "
                f"{quoted(clause.pin.dataset)} version {clause.pin.version} has no such row. Pass "
                'missing="drop" to leave it out, or missing="null" and then fill_null()'
            )
        return found


@dataclass(frozen=True)
class Joined(Rows):
    inner: Rows
    lookup: Lookup
    other: Rows | None  # None if only the list of keys is wanted, without its missing items
    sources: dict[str, str]
    own_columns: Columns

    @property
    def key(self) -> str:
        clause, others = self.lookup.clause, (self.lookup.key, self.other and self.other.key)
        names = clause.on, self.sources, self.columns.names
        return key_of("join", clause.missing, names, self.inner.key, others)

    @property
    def columns(self) -> Columns:
        return self.own_columns

    def takes_any_order(self, count: int) -> bool:
        return True

    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        """Yields the wanted rows with the joined columns.

        It holds all its own rows first, so that the other table is asked only once.
        """
        if not len(wanted.numbers):
            return
        batches, found, room, done = [], [], wanted.limit_bytes, 0
        for batch in Arranged(self.inner).read(wanted):
            if (room := room - batch_bytes(batch)) < 0:
                raise TooLarge
            own, done = wanted.numbers[done : done + len(batch)], done + len(batch)
            found.append(self.lookup.numbers(*_items(batch[self.lookup.clause.on]), self, own))
            batches.append(batch)
        there = [numbers[numbers != MISSING] for numbers in found]
        cuts = [slice(*each) for each in pairwise(running_total(np.array(list(map(len, there)))))]
        others = self.other and looked_up(self.other, np.concatenate(there), cuts, room)
        for numbers in found:
            yield self._batch(batches.pop(0), numbers != MISSING, others and next(others))

    def _batch(
        self, own: pa.RecordBatch, is_found: np.ndarray, other: pa.RecordBatch | None
    ) -> pa.RecordBatch:
        on, wire = self.lookup.clause.on, self.columns.wire
        made = (
            {name: other[source] for name, source in self.sources.items()}
            if other is not None
            else {}
        )
        items, splits = _items(keys := own[on])
        if self.lookup.clause.missing == pb.Join.DROP_ITEM:
            made[on], splits = items.filter(is_found), running_total(is_found)[splits]
        elif not is_found.all():
            places = pa.array(np.cumsum(is_found) - 1, mask=~is_found)
            made = {name: safe_to_take(column).take(places) for name, column in made.items()}
        if is_list(keys.type):
            made = {name: _as_lists(column, splits, keys) for name, column in made.items()}
        columns = [made[name] if name in made else own[name] for name in wire.names]
        columns = [each.cast(kind) for each, kind in zip(columns, wire.types, strict=True)]
        return pa.RecordBatch.from_arrays(columns, schema=wire)


def _items(keys: pa.Array) -> tuple[pa.Array, Indices]:
    """Gives all the keys of some rows, and where each row's begin. A null list has none."""
    if not is_list(keys.type):
        return keys, np.arange(len(keys) + 1)
    lengths = pc.list_value_length(keys).fill_null(0).to_numpy()
    return keys.flatten(), running_total(lengths)


def _as_lists(items: pa.Array, splits: Indices, keys: pa.Array) -> pa.Array:
    nulls = keys.is_null() if keys.null_count else None
    return pa.ListArray.from_arrays(pa.array(splits.astype(np.int32)), items, mask=nulls)


def _shown(key: pa.Scalar) -> str:
    return "null" if not key.is_valid else f"{key.as_py()!r:.200}"
