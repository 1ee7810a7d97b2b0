"""`resume(follow=True)`: what a source has given becomes a leg of its epoch."""

from dataclasses import replace
from functools import cache
from typing import Any

from lancefeed._chain.chain import Chain
from lancefeed._chain.table import counts_of
from lancefeed._position.saved import SavedSource
from lancefeed_core.order.classed import Classed
from lancefeed_core.order.cycles import Cycles, with_repeat
from lancefeed_core.order.kinds import stage_to_proto
from lancefeed_core.order.known import Counts
from lancefeed_core.order.order import Order
from lancefeed_core.order.reorder import Reorder
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.sequel import Sequel
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.stage import Stage, counted
from lancefeed_core.query.clauses import Clauses, row_deciding
from lancefeed_core.query.filter import Filter
from lancefeed_core.query.sample import Sample
from lancefeed_wire.protocol import OURS
from lancefeed_wire.v1 import lancefeed_pb2 as pb

BY_POSITION = (
    "take(), skip() and shard() choose rows by their position, which changes with the table, so "
    "follow=True could mix the parts up. Use random_split() or filter(), and split() for hosts"
)


class Leg:
    """One source as it was read until a state was taken, beside the chain that goes on from it."""

    def __init__(self, chain: Chain, saved: SavedSource, first_epoch: int, number: int) -> None:
        """Describes what a source has given of its epoch.

        `number` is what workers were sent as the epoch.
        """
        _check(chain)
        self._chain, self._saved = chain, saved
        self._first_epoch, self._number = first_epoch, number
        self._clauses = _clauses(saved)
        self._counts = cache(self._ask_counts)

    def order(self, stages: tuple[Stage, ...]) -> Order:
        """Builds the order of stages that the state has."""
        return Order(self._saved.rows, counted(stages, self._counts), first_epoch=self._first_epoch)

    def sequel(self, stages: tuple[Stage, ...], step: int) -> Sequel | None:
        """Returns the stage that takes the place of the chain's repeat, after that step of those
        stages.

        None is the start.
        """
        order, repeat = self.order(stages), Cycles(self._chain.order).repeat
        cycles, earlier = Cycles(order), order.sequel
        cycle, elements = cycles.at(step)
        legs = earlier.legs if earlier and cycle == earlier.cycle else ()
        if elements:
            if earlier:
                stages = with_repeat(
                    stages, replace(earlier, legs=()) if legs else Repeat(earlier.count)
                )
            epoch = cycles.repeat.epoch_of(cycle, self._number)
            legs += (self._leg(stages, epoch=str(epoch), elements=elements),)
        given = (earlier.given if earlier else 0) + order.rows_before(step)
        batch = self._chain.order.batch
        none = (0,) * len(batch.buckets) if isinstance(batch, Classed) else ()
        if not legs:
            return Sequel(repeat.count, cycle - 1, 0, none, (), given) if cycle else None
        sequel = Sequel(repeat.count, cycle, 0, none, legs, given)
        rest = self._ask_rest(sequel)
        return replace(sequel, rows=rest.rows, classes=tuple(rest.classes) if none else ())

    def sequel_by_class(self, stages: tuple[Stage, ...], earlier: Sequel) -> Sequel:
        """Does what `sequel` does, for a source of a mix whose classes each stand where `earlier`
        starts."""
        classes = [each for each in sorted(self._counts()[0].classes) if each.rows]
        given, next_cycles = [], {}
        for at, each in enumerate(classes):
            cycle, rows = earlier.cycle, earlier.class_starts[at]
            next_cycles[each.name] = earlier.class_cycles[at]
            if is_whole := rows >= earlier.classes[at]:
                cycles, rows = divmod(rows - earlier.classes[at], each.rows)
                cycle = earlier.class_cycles[at] + cycles
                next_cycles[each.name] = cycle + 1
            epoch = str(earlier.epoch_of(cycle, self._number))
            given.append(pb.Leg.Class(epoch=epoch, rows=rows, is_whole=is_whole))
        legs = () if all(each.is_whole for each in given) else earlier.legs
        leg = self._leg(with_repeat(stages, replace(earlier, legs=())), classes=given)
        cycle, total = min(next_cycles.values()) - 1, earlier.given + sum(earlier.class_starts)
        sequel = Sequel(cycle=cycle, legs=(*legs, leg), given=total)
        rest, now = self._ask_rest(sequel), self._chain.tables[0].counts.classes
        left = {each.name: rows for each, rows in zip(now, rest.classes, strict=True) if each.rows}
        return replace(
            sequel,
            rows=rest.rows,
            classes=tuple(left.values()),
            class_starts=(0,) * len(left),
            class_cycles=tuple(next_cycles.get(name, cycle + 1) for name in left),
        )

    def _leg(self, stages: tuple[Stage, ...], **given: Any) -> bytes:
        order = pb.Order(stages=map(stage_to_proto, stages), first_epoch=self._first_epoch)
        leg = pb.Leg(query=self._query, rows=self._saved.rows, order=order, **given)
        return leg.SerializeToString(deterministic=True)

    @property
    def _query(self) -> pb.Query:
        saved, clauses = self._saved, [each.to_proto() for each in self._clauses]
        return pb.Query(
            version=saved.version, snapshot=saved.snapshot, identity=saved.identity, clauses=clauses
        )

    def _ask_counts(self) -> list[Counts]:
        connection = self._chain.tables[0].connection
        query = pb.Query(dataset=connection.uri.name, clauses=[OURS])
        query.MergeFrom(self._query)
        try:
            return [counts_of(connection.plan(query, is_slow=True))]
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"the state's version {query.version} must be kept to follow from it: {error}"
            ) from None

    def _ask_rest(self, sequel: Sequel) -> pb.Sequel:
        (table,), stages = self._chain.tables, with_repeat(self._chain.stages, sequel)
        order = pb.Order(stages=map(stage_to_proto, stages), first_epoch=self._first_epoch)
        query = table.query(row_deciding(table.clauses))
        return table.connection.plan(query, True, rest_of=order, rest_epoch=self._number).rest


def _check(chain: Chain) -> None:
    if any(isinstance(stage, Slice | Reorder) for stage in chain.stages):
        raise ValueError(BY_POSITION)
    if sum(isinstance(stage, Repeat) for stage in chain.stages) > 1:
        raise ValueError("follow=True needs one repeat(), and this has one inside another")
    if any(isinstance(each, Sample) and each.by_position for each in chain.tables[0].clauses):
        raise ValueError(
            "this run's random_split() is from a release in which it went by position, so held-out "
            "rows would change sides with the table: resume without follow=True, or start a new run"
        )


def _clauses(saved: SavedSource) -> Clauses:
    if saved.query is not None:
        return saved.query
    if all(isinstance(each, str) for each in saved.filters):
        return tuple(map(Filter, saved.filters))
    raise ValueError(
        "the state is from a release that did not record its filters in full: resume it with the "
        "filters that it had, and change them from the next state on"
    )
