"""Everything that a dataset's calls have pushed down, as one immutable value with no position."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from lancefeed._chain.cut import Cut
from lancefeed._chain.mixture import Mixture
from lancefeed._chain.source import Source
from lancefeed._chain.table import Table
from lancefeed._reader.connection import Connection
from lancefeed_core.columns.form import Form
from lancefeed_core.columns.schemas import read_storage_schema
from lancefeed_core.order.cycles import with_repeat
from lancefeed_core.order.order import Order
from lancefeed_core.order.rebatch import Rebatch
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.sequel import Sequel
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.split import Split
from lancefeed_core.order.stage import Stage, counted
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.clauses import Clauses
from lancefeed_core.query.context import Context
from lancefeed_core.query.history import History
from lancefeed_core.query.select import Select

_AS_MEASURED = "_lancefeed_measured"


class Part(NamedTuple):
    """What workers are asked for."""

    table: Table
    clauses: Clauses
    order: Order


@dataclass(frozen=True, eq=False)
class Chain:
    input: Table | Mixture  # a mixture's stage is the first
    stages: tuple[Stage, ...] = ()
    split: Split | None = None
    form: Form = field(default_factory=Form)
    cuts: tuple[Cut, ...] = ()
    clauses_before_batch: int = 0  # these define the column that it measures

    def __post_init__(self) -> None:
        self.order  # noqa: B018 (it refuses stages that make no sense)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def open(cls, connection: Connection, version: int | str | None) -> "Chain":
        return cls(Table.open(connection, version))

    @property
    def mixture(self) -> Mixture | None:
        return self.input if isinstance(self.input, Mixture) else None

    @property
    def tables(self) -> list[Table]:
        return [source.table for source in self.sources]

    @property
    def sources(self) -> tuple[Source, ...]:
        """Returns its sources. A table is a mix of one source."""
        if isinstance(self.input, Mixture):
            return self.input.sources
        return (Source(0, self.input, self.stages),)

    @property
    def source_chains(self) -> list["Chain"]:
        """Returns each source as it would be read alone."""
        if not self.mixture:
            return [self]
        return [Chain(each.table, each.stages) for each in self.sources]

    @cached_property
    def order(self) -> Order:
        rows = self.input.plan.rows if isinstance(self.input, Table) else None
        stages = counted(self.stages, lambda: [table.counts for table in self.tables])
        return Order(rows, stages, self.split or Split())

    @cached_property
    def parts(self) -> list[Part]:
        """Returns one part for each table, with the order that gives its rows."""
        if isinstance(self.input, Table):
            return [self._only_part(self.input)]
        parts, mix = [], self.input.stage
        for index, source in enumerate(self.input.sources):
            table, given = source.table, self.input.handover.given.get(source.name)
            alone, sequel = source.order, self.input.handover.sequels.get(source.name)
            endless = alone.stages if alone.steps is None else (*alone.stages, Repeat())
            skips = given and not (sequel and sequel.class_starts)  # Classes have their own starts.
            own = (*with_repeat(endless, sequel), *([Slice(given or 0)] if skips else []))
            stages = (*own, replace(mix, source=index), *self.order.stages[1:])
            order = Order(table.plan.rows, stages, self.order.split, source.first_epoch)
            parts.append(Part(table, table.clauses, order))
        return parts

    @property
    def redefines_measured(self) -> int | None:
        """Returns the first select after the batch that gives its measured column another
        meaning."""
        column = self.order.measured_column
        for index, clause in enumerate(self.tables[0].clauses if column else ()):
            if clause.ends_sql:
                break
            is_later = index >= self.clauses_before_batch
            if is_later and isinstance(clause, Select) and clause.redefines(column or ""):
                return index
        return None

    def _only_part(self, table: Table) -> Part:
        """Returns the part of a chain over one table.

        A worker measures a column after all the selects, so its old meaning gets a name.
        """
        at, order = self.redefines_measured, self.order
        if at is None:
            return Part(table, table.clauses, order)
        alias = Select(((_AS_MEASURED, order.measured_column),))
        batch: Any = order.batch
        stages = list(order.stages)
        stages[stages.index(batch)] = replace(batch, column=_AS_MEASURED)
        clauses = *table.clauses[:at], alias, *table.clauses[at:]
        return Part(table, clauses, replace(order, stages=tuple(stages)))

    @property
    def repeats(self) -> bool:
        repeats = (isinstance(stage, Repeat) and stage.count != 1 for stage in self.stages)
        return bool(self.mixture) or any(repeats)

    @property
    def draws_on_other_rows(self) -> bool:
        """Tells whether a row holds values of other rows of its own table."""
        return any(isinstance(c, Context | History) for table in self.tables for c in table.clauses)

    @property
    def is_sliced(self) -> bool:
        """Tells whether its rows have been counted in the order as it is."""
        return any(isinstance(stage, Slice | Sequel | Rebatch) for stage in self.stages)

    @cached_property
    def varies_by_epoch(self) -> bool:
        return any(part.order.varies_by_epoch or part.table.has_transforms for part in self.parts)

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(self.input.schema_message))

    @cached_property
    def storage_schema(self) -> pa.Schema:
        return read_storage_schema(self.input.schema_message)

    def then(self, stage: Stage) -> "Chain":
        return replace(self, stages=followed_by(self.stages, stage))

    def with_sources(self, chains: list["Chain"]) -> "Chain":
        """Returns the chain with the tables and the stages of these, in place of those of
        `source_chains`."""
        if not self.mixture:
            return chains[0]
        sources = (
            replace(source, table=own.tables[0], stages=own.stages)
            for source, own in zip(self.sources, chains, strict=True)
        )
        return replace(self, input=replace(self.mixture, sources=tuple(sources)))

    def map_sources(self, change: Callable[["Chain"], "Chain"]) -> "Chain":
        """Changes each source. It gives this very chain if `change` gives each one back."""
        before = self.source_chains
        after = list(map(change, before))
        return self if after == before else self.with_sources(after)

    def with_split(self, split: Split) -> "Chain":
        if not self.order.batch:
            raise ValueError("hosts share each global batch: call batch(global_batch_size) first")
        if self.split:
            raise ValueError("the dataset is already split: use one split() or one distribute()")
        return replace(self, split=split)

    def with_clause(self, clause: Clause, written: Clause | None = None) -> "Chain":
        if clause.is_filter and self.is_sliced and not self.mixture:
            raise ValueError(
                f"{clause.call} would change which elements take, skip, shard or resume keep: "
                f"put {clause.call} before them. To hold rows out, use random_split()"
            )
        return replace(self, input=self.input.with_clause(clause, written))


def followed_by(stages: tuple[Stage, ...], stage: Stage) -> tuple[Stage, ...]:
    if isinstance(stage, Slice) and stages and isinstance(last := stages[-1], Slice):
        stages, stage = stages[:-1], last.then(stage)
    return stages if stage in (Slice(), Repeat(1)) else (*stages, stage)


def peel(stages: tuple[Stage, ...]) -> tuple[tuple[Stage, ...], Slice]:
    """Takes off a last skip and take, which only bound the position in the other stages."""
    if not stages or not isinstance(last := stages[-1], Slice):
        return stages, Slice()
    skipped, phase = divmod(last.start, last.stride)
    shard = (Slice(phase, last.stride),) if last.stride > 1 else ()
    return (*stages[:-1], *shard), Slice(skipped, 1, last.count)
