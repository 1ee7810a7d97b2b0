"""Plans a `pack`: indexes the documents by their lengths, and checks what it would lose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import Indices
from lancefeed_core.messages import quoted
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.pack import Pack
from lancefeed_core.repacking import Repacked
from lancefeed_server.cache.keys import key_of
from lancefeed_server.request import progress
from lancefeed_server.rows.lengths import Lengths, lengths_of
from lancefeed_server.rows.packed import Packed, check_empty_ones, packed_columns, special_items
from lancefeed_server.rows.relation import Relation, Renamed
from lancefeed_server.rows.rows import Rows, Summary, Wanted, named
from lancefeed_server.rows.stored import StoredRelation
from lancefeed_server.storage.sizes import spread_over
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_PACKING_BYTES = 128 << 20


class Totals(NamedTuple):
    items: int  # in all the documents, with their marks
    overlong: int  # the documents that do not fit a sequence
    lost: int  # the items that are left out for that


def indexed(documents: Rows, lengths: Lengths, clause: Pack) -> list[Indices]:
    """Returns the packing's index, and the `Totals`."""
    totals = np.zeros(3, np.int64)
    first_overlong: list[tuple[int, int]] = []
    kept_items: dict[int, int] = {pb.Pack.DROP: 0, pb.Pack.TRUNCATE: clause.length}

    def parts() -> Iterator[Indices]:
        for numbers, part in _in_packing_order(lengths, clause):
            if not (clause.marks or clause.masks_errors):
                check_empty_ones(documents, np.sort(numbers[part == 0]), clause)
            sizes = part + clause.marks
            overlong = np.flatnonzero(sizes > clause.length) if clause.whole else sizes[:0]
            first_overlong.extend((numbers[at], sizes[at]) for at in overlong[: not first_overlong])
            kept = kept_items.get(clause.overlong)
            lost = 0 if kept is None else (sizes[overlong] - kept).sum()
            totals[:] += sizes.sum(), len(overlong), lost
            yield part

    index = clause.packing.index(parts())
    if first_overlong and clause.overlong == pb.Pack.REFUSE:
        number, size = first_overlong[0]
        raise ValueError(
            f"{named(documents, [number])} has {size:,} items, which do not fit a "
            f"sequence of {clause.length:,} whole, as do {totals[1] - 1:,} more rows: "
            'pass overlong="split", "truncate" or "drop"'
        )
    return [index, totals]


def _in_packing_order(lengths: Lengths, clause: Pack) -> Iterator[tuple[Indices, Indices]]:
    """Yields the documents' numbers and lengths, a part at a time."""
    done, count = 0, lengths.rows.count
    if isinstance(repacked := clause.packing, Repacked):
        for numbers in repacked.in_windows(count):
            yield numbers, lengths(numbers)
            progress.report((done := done + len(numbers)) / count)
        return
    for part in lengths.parts():
        yield np.arange(done, done := done + len(part)), part


def doubts(documents: Rows, clause: Pack, totals: Totals) -> list[str]:
    found = []
    if totals.lost:
        how = pb.Pack.Overlong.Name(clause.overlong).lower()
        found.append(
            f'pack(overlong="{how}") loses {totals.lost:,} of {totals.items:,} tokens '
            f"({totals.lost / totals.items:.1%}), from {totals.overlong:,} of {documents.count:,} "
            'documents. overlong="split" keeps them all'
        )
    for name, padding in zip(clause.columns, clause.padding or repeat("null"), strict=False):
        is_labels = name != clause.columns[0] or "label" in name
        if is_labels and padding == "null" and _has_negatives(documents, name):
            raise ValueError(
                f"column {quoted(name)} has negative labels, so a model would learn to predict a "
                f"padding of 0: pass padding={{{quoted(name)}: -100}}, or 0 if that is meant"
            )
    return found


def _has_negatives(documents: Rows, name: str) -> bool:
    """Looks for negative items in a sample, which can only refuse a query, and never changes a
    value."""
    if not pa.types.is_signed_integer(documents.columns.wire.field(name).type.value_type):
        return False
    batches = (b for some in spread_over(documents.count) for b in documents.read(Wanted(some, 16)))
    return any((pc.min(batch[name].flatten()).as_py() or 0) < 0 for batch in batches)


@dataclass(frozen=True)
class PackRelation(Relation):
    before: StoredRelation
    clause: Pack

    def filtered(self, clause: Clause, renamed: Renamed) -> Relation:
        assert not clause.is_filter  # only a class that all the rows have can follow it
        return self

    def narrowed(self, names: Sequence[str]) -> Relation:
        carry = tuple(name for name in self.clause.carry if name in names)
        return replace(self, clause=replace(self.clause, carry=carry))

    def rows(self) -> "Packed":
        clause, resources = self.clause, self.before.resources
        documents = self.before.narrowed(clause.columns).rows()
        carried = self.before.narrowed(clause.carry).rows() if clause.carry else None
        # These two refuse a mistake before the long scan.
        packed_columns(documents.columns, clause, carried and carried.columns)
        special_items(documents.columns, clause)
        lengths = lengths_of(self.before, clause.measured_column, clause.masks_errors)
        if pa.types.is_floating(lengths.rows.columns.wire.types[0]):
            name = quoted(clause.measured_column)
            raise ValueError(f"lengths must be integers, and {name} is not")
        index_key = key_of(clause.packing, lengths.key, documents.key)
        index, counts = resources.results.arrays(
            index_key, _PACKING_BYTES, lambda: indexed(documents, lengths, clause)
        )
        totals = Totals(*counts.tolist())
        warnings = resources.sampled(
            self.before.snapshot, (clause, index_key), lambda: doubts(documents, clause, totals)
        )
        summary = Summary(tuple(warnings), totals.items - totals.lost)
        groups = partial(resources.results.groups_of, index_key)
        return Packed(
            documents,
            clause,
            lengths=lengths,
            index=index,
            groups=groups,
            summary=summary,
            rest=self.before.rest,
            carried=carried,
        )
