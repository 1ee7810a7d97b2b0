"""A chain's input that is several other chains, and the one schema that holds all their values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lancefeed._chain.table import Table
from lancefeed_core.columns.unify import common_field
from lancefeed_core.order.mix import TOTAL_WEIGHT, Mix
from lancefeed_core.order.schedule import Schedule, seed_from
from lancefeed_core.query.clause import Clause

if TYPE_CHECKING:
    from lancefeed._chain.chain import Chain


Name = int | str
Weights = tuple[float, ...]


@dataclass(frozen=True)
class Handover:
    """What a mix has taken over from the one before it, with other weights or sources."""

    rows: int = 0
    given: Mapping[Name, int] = field(default_factory=dict)  # by each source
    resting: tuple[Mapping[str, Any], ...] = ()  # the states of the sources that are left out


@dataclass(frozen=True, eq=False)
class Mixture:
    sources: tuple["Chain", ...]  # those that ever have a weight above 0
    names: tuple[Name, ...]  # by which the user knows them
    weights: Weights  # as the user gave them
    seed: int
    schedule: tuple[tuple[int, Weights], ...] = ()
    unused: tuple[Name, ...] = ()  # the names of the other sources
    handover: Handover = field(default_factory=Handover)

    def __post_init__(self) -> None:
        self.schema_message  # noqa: B018 (it refuses sources that do not go together)

    @cached_property
    def stage(self) -> Mix:
        return stage_of(self.weights, self.seed, self.schedule, self.handover.rows)

    def given_after(self, rows: int) -> dict[Name, int]:
        """The rows of each source, once its stage has given that many."""
        own = zip(self.names, self.stage.counts(rows), strict=True)
        return {name: self.handover.given.get(name, 0) + count for name, count in own}

    @property
    def tables(self) -> list[Table]:
        return [table for source in self.sources for table in source.tables]

    @cached_property
    def schema_message(self) -> bytes:
        first, schema = self.sources[0], self.sources[0].schema
        # Many sources are of a few kinds.
        kinds = {each.input.schema_message: at for at, each in enumerate(self.sources)}
        for at in kinds.values():
            other, name = self.sources[at], self.names[at]
            if other.schema.names != schema.names:
                raise ValueError(
                    f"source {name!r} has the columns {other.schema.names}, and source "
                    f"{self.names[0]!r} has {first.schema.names}: make them the same with select()"
                )
            labels = f"source {name!r}", f"source {self.names[0]!r}"
            fields = (
                common_field(*pair, labels) for pair in zip(other.schema, schema, strict=True)
            )
            schema = pa.schema(fields, schema.metadata)
        return schema.serialize().to_pybytes()

    def require(self, feature: str | None, call: str) -> None:
        for table in self.tables:
            table.require(feature, call)

    def with_clause(self, clause: Clause) -> "Mixture":
        if clause.is_sieve:
            raise ValueError(f"put {clause.call} on the sources, before mix()")
        return replace(self, sources=tuple(each.with_clause(clause) for each in self.sources))


def stage_of(
    weights: Any, seed: int, schedule: Any = (), rows_before: int = 0, is_whole: bool = False
) -> Mix:
    """For the rows after `rows_before`."""
    seed = seed_from(seed, rows_before)
    if not schedule:
        return Mix(tuple(weights) if is_whole else whole_weights(weights), seed)
    phases = {max(0, start - rows_before): each for start, each in ((0, weights), *schedule)}
    joined = tuple(weight for each in phases.values() for weight in whole_weights(each))
    return Schedule(joined, seed, None, tuple(phases))


def whole_weights(weights: Sequence[float]) -> tuple[int, ...]:
    """Stored states depend on this arithmetic."""
    parts = list(map(Fraction, weights))
    total = sum(parts)
    return tuple(max(1, round(part / total * TOTAL_WEIGHT)) if part else 0 for part in parts)
