"""A query on its snapshot: its rows, and what an order needs to know of them."""

from dataclasses import dataclass, replace
from functools import cached_property

from lancefeed_core.arrays import Indices
from lancefeed_core.order.classed import Classed
from lancefeed_core.order.known import Known
from lancefeed_core.order.located import Located
from lancefeed_core.order.order import Order
from lancefeed_core.order.resample import Resample
from lancefeed_core.order.stage import Stage
from lancefeed_core.query.clauses import Clauses, cutting_split
from lancefeed_core.query.context import Context
from lancefeed_core.query.pack import Pack
from lancefeed_server.cache.keys import key_of
from lancefeed_server.rows.arranged import Arranged
from lancefeed_server.rows.build import folded
from lancefeed_server.rows.functions import FunctionsRelation
from lancefeed_server.rows.lengths import Lengths, lengths_of
from lancefeed_server.rows.measures import Measures
from lancefeed_server.rows.relation import Relation
from lancefeed_server.rows.rest import Rest
from lancefeed_server.rows.rows import Rows
from lancefeed_server.rows.stored import StoredRelation, TableRelation


@dataclass(frozen=True)
class View:
    table: StoredRelation
    clauses: Clauses

    @cached_property
    def relation(self) -> Relation:
        return folded(self.table, self.clauses)

    @cached_property
    def rows(self) -> Rows:
        """Returns the rows, which can be read in any order."""
        rows = self.relation.rows()
        return rows if rows.summary.transformation else Arranged(rows)

    @property
    def refusal(self) -> str:
        return self.rows.summary.refusal or cutting_split(self.clauses, Context)

    @cached_property
    def measures(self) -> Measures:
        if not any(clause.is_measure for clause in self.clauses):
            return Measures()
        if isinstance(relation := self.relation.numbered, StoredRelation):
            return Measures.of_stored(relation)
        return Measures.of_packed(self.clauses, self.rows.count)

    def lengths(self, column: str) -> Lengths:
        """Returns the lengths of the stored rows that the query keeps."""
        relation = (
            self.relation.before if isinstance(self.relation, FunctionsRelation) else self.relation
        )
        if not isinstance(relation, TableRelation):
            raise ValueError("packed sequences have one length, so they need no bucket_by")
        relation.stored_name(column, "bucket_by")  # It refuses a column that was looked up.
        return lengths_of(relation.numbered, column)

    @property
    def pack(self) -> Pack | None:
        return next((each for each in self.clauses if isinstance(each, Pack)), None)

    @property
    def rows_key(self) -> str:
        """Returns a key that is equal for the same rows, whatever their columns."""
        if isinstance(relation := self.relation.numbered, StoredRelation):
            return key_of(relation.snapshot.identity, relation.plan().query.filters)
        return relation.rows().key

    def going_on(self, rest: Rest) -> "View":
        return View(replace(self.table, rest=rest), self.clauses)

    def order_of(self, order: Order) -> Order:
        """Returns the order with what only a worker knows."""
        if order.packs_anew != bool(self.pack and self.pack.seed is not None):
            raise ValueError("a pack with a seed and the anew stage go together")
        if not order.needs_a_worker and not order.sequel:
            return order
        if not all(self._fits(stage, order) for stage in order.stages):
            raise ValueError("the order has other counts than the plan gave")
        column, measures, rest = order.measured_column, self.measures, self.table.rest
        lengths = None if column is None else self.lengths(column)
        rows = order.sequel.rows if order.sequel else 0

        def locate_rest(positions: Indices) -> Located:
            if not rest or rest.get().count != rows:
                raise ValueError("the sequel stage has other counts than the plan gave")
            return rest.get().locate(positions)

        known = Known(
            key_of(lengths and lengths.key, measures.key, rest and rest.key),
            lengths,
            measures.weights.draws if measures.weights else None,
            measures.class_of,
            measures.counts,
            locate_rest,
        )
        return replace(order, known=known)

    def _fits(self, stage: Stage, order: Order) -> bool:
        drawn, classes = self.measures.counts
        if isinstance(stage, Resample):
            return self.measures.weights is not None and stage.rows == drawn
        if not isinstance(stage, Classed):
            return True
        first = len(stage.buckets) * (order.mix.source or 0) if order.mix else 0
        theirs, ours = stage.counts[first:][: len(stage.buckets)], [each.rows for each in classes]
        return [*filter(None, theirs)] == [*filter(None, ours)] if order.mix else [*theirs] == ours
