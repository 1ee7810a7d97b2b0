"""A chain's input that is several sources, and the one schema that holds all their values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

import pyarrow as pa

from lancefeed._chain.source import Name, Source
from lancefeed_core.columns.unify import common_field
from lancefeed_core.order.mix import TOTAL_WEIGHT, Mix
from lancefeed_core.order.schedule import Schedule, seed_from
from lancefeed_core.order.sequel import Sequel
from lancefeed_core.query.clause import Clause

Weights = tuple[float, ...]


@dataclass(frozen=True)
class Blend:
    """The sources' shares. Stored states depend on this arithmetic."""

    weights: Weights  # as the user gave them
    seed: int
    schedule: tuple[tuple[int, Weights], ...] = ()
    is_whole: bool = False  # the weights are the whole numbers that the user's became

    @property
    def whole_weights(self) -> tuple[int, ...]:
        return tuple(map(int, self.weights)) if self.is_whole else _whole(self.weights)

    @property
    def whole_schedule(self) -> list[tuple[int, tuple[int, ...]]]:
        return [(rows, _whole(weights)) for rows, weights in self.schedule]

    def stage(self, rows_before: int) -> Mix:
        """Returns the stage that deals the rows after `rows_before`."""
        seed = seed_from(self.seed, rows_before)
        if not self.schedule:
            return Mix(self.whole_weights, seed)
        starts = (0, self.whole_weights), *self.whole_schedule
        phases = {max(0, start - rows_before): weights for start, weights in starts}
        joined = tuple(weight for weights in phases.values() for weight in weights)
        return Schedule(joined, seed, None, tuple(phases))


@dataclass(frozen=True)
class Handover:
    """What a mix has taken over from the one before it, with other weights or sources."""

    rows: int = 0
    given: Mapping[Name, int] = field(default_factory=dict)  # by each source
    sequels: Mapping[Name, Sequel] = field(default_factory=dict)  # `given` counts from their start


@dataclass(frozen=True, eq=False)
class Mixture:
    sources: tuple[Source, ...]  # those that ever have a weight above 0
    blend: Blend
    unused: tuple[Name, ...] = ()  # the names of the other sources
    handover: Handover = field(default_factory=Handover)

    def __post_init__(self) -> None:
        self.schema_message  # noqa: B018 (it refuses sources that do not go together)

    @property
    def names(self) -> list[Name]:
        return [source.name for source in self.sources]

    @cached_property
    def stage(self) -> Mix:
        return self.blend.stage(self.handover.rows)

    @cached_property
    def schema_message(self) -> bytes:
        first = self.sources[0]
        schema = pa.ipc.read_schema(pa.py_buffer(first.table.schema_message))
        # Many sources are of a few kinds.
        for message, name in {s.table.schema_message: s.name for s in self.sources}.items():
            other = pa.ipc.read_schema(pa.py_buffer(message))
            labels = f"source {name!r}", f"source {first.name!r}"
            if other.names != schema.names:
                raise ValueError(
                    f"{labels[0]} has the columns {other.names}, and {labels[1]} has "
                    f"{schema.names}: make them the same with select()"
                )
            fields = (common_field(*pair, labels) for pair in zip(other, schema, strict=True))
            schema = pa.schema(fields, schema.metadata)
        return schema.serialize().to_pybytes()

    def with_clause(self, clause: Clause, written: Clause | None = None) -> "Mixture":
        if clause.is_filter:
            raise ValueError(f"put {clause.call} on the sources, before mix()")
        sources = (
            replace(each, table=each.table.with_clause(clause, written)) for each in self.sources
        )
        return replace(self, sources=tuple(sources))


def _whole(weights: Sequence[float]) -> tuple[int, ...]:
    parts = list(map(Fraction, weights))
    total = sum(parts)
    return tuple(max(1, round(part / total * TOTAL_WEIGHT)) if part else 0 for part in parts)
