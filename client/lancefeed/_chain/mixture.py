"""A chain's input that is several other chains, and the one schema that holds all their values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from lancefeed._chain.table import Table
from lancefeed_core.columns.unify import common_field
from lancefeed_core.order.mix import TOTAL_WEIGHT, Mix
from lancefeed_core.query.clause import Clause

if TYPE_CHECKING:
    from lancefeed._chain.chain import Chain


@dataclass(frozen=True, eq=False)
class Mixture:
    sources: tuple["Chain", ...]  # those with a weight above 0
    names: tuple[int | str, ...]  # by which the user knows them
    weights: tuple[float, ...]  # as the user gave them
    seed: int

    def __post_init__(self) -> None:
        self.schema_message  # noqa: B018 (it refuses sources that do not go together)

    @property
    def stage(self) -> Mix:
        return Mix(whole_weights(self.weights), self.seed)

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


def whole_weights(weights: Sequence[float]) -> tuple[int, ...]:
    """Stored states depend on this arithmetic."""
    parts = list(map(Fraction, weights))
    total = sum(parts)
    return tuple(max(1, round(part / total * TOTAL_WEIGHT)) if part else 0 for part in parts)
