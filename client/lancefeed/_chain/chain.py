"""Everything that a dataset's calls have pushed down, as one immutable value."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from lancefeed._chain.cut import Cut
from lancefeed._chain.mixture import Handover, Mixture
from lancefeed._chain.source import Source
from lancefeed._chain.table import Table
from lancefeed._reader.connection import Connection
from lancefeed_core.columns.form import Form
from lancefeed_core.columns.schemas import read_storage_schema
from lancefeed_core.order.cycles import with_repeat
from lancefeed_core.order.order import Order
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.split import Split
from lancefeed_core.order.stage import Stage, counted
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.clauses import Clauses
from lancefeed_core.query.select import Select

_AS_MEASURED = "_lancefeed_measured"


class Part(NamedTuple):
    """What workers are asked for."""

    table: Table
    clauses: Clauses
    order: Order


class Change(NamedTuple):
    """A run that has gone on with other settings, from which its stages start."""

    written: tuple[Stage, ...]
    steps: int  # of the run that come before the chain's own first
    stages: tuple[Stage, ...]  # that stand for the written ones, without a last skip and take


@dataclass(frozen=True, eq=False)
class Chain:
    input: Table | Mixture  # a mixture's stage is the first
    stages: tuple[Stage, ...] = ()
    split: Split | None = None
    form: Form = field(default_factory=Form)
    epoch: int | None = None  # None leaves each dataset object to count its passes
    earlier_passes: int = 0  # over a chain that repeats, as a state has counted them
    stages_before_resume: tuple[Stage, ...] | None = None
    steps_resumed: int = 0
    whole_stages: tuple[Stage, ...] | None = None  # after a resume, those of the later passes
    counts_on: bool = False  # the epoch is a state's, so it holds only for the first pass
    cuts: tuple[Cut, ...] = ()
    change: Change | None = None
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
        """A table is a mix of one source."""
        if isinstance(self.input, Mixture):
            return self.input.sources
        return (Source(0, self.input, self.stages, self.epoch, self.earlier_passes),)

    @property
    def source_chains(self) -> list["Chain"]:
        """Each source as it would be read alone."""
        if not self.mixture:
            return [self]
        return [
            Chain(each.table, each.stages, epoch=each.epoch, earlier_passes=each.earlier_passes)
            for each in self.sources
        ]

    @cached_property
    def order(self) -> Order:
        first_epoch = self.epoch if self.epoch and self.repeats else 0
        rows = self.input.plan.rows if isinstance(self.input, Table) else None
        stages = counted(self.stages, lambda: [table.counts for table in self.tables])
        return Order(rows, stages, self.split or Split(), first_epoch)

    @cached_property
    def parts(self) -> list[Part]:
        """One for each table, with the order that gives its rows."""
        if isinstance(self.input, Table):
            return [self._only_part(self.input)]
        parts, mix = [], self.input.stage
        for index, source in enumerate(self.input.sources):
            table, given = source.table, self.input.handover.given.get(source.name)
            alone, sequel = source.order, self.input.handover.sequels.get(source.name)
            endless = alone.stages if alone.steps is None else (*alone.stages, Repeat())
            own = (*with_repeat(endless, sequel), *([Slice(given)] if given else []))
            stages = (*own, replace(mix, source=index), *self.order.stages[1:])
            first_epoch = (source.epoch or 0) + (self.epoch or 0)
            order = Order(table.plan.rows, stages, self.order.split, first_epoch)
            parts.append(Part(table, table.clauses, order))
        return parts

    @property
    def redefines_measured(self) -> int | None:
        """The first select after the batch that gives its measured column another meaning."""
        column = self.order.measured_column
        for index, clause in enumerate(self.tables[0].clauses if column else ()):
            if clause.ends_sql:
                break
            is_later = index >= self.clauses_before_batch
            if is_later and isinstance(clause, Select) and clause.redefines(column or ""):
                return index
        return None

    def _only_part(self, table: Table) -> Part:
        """A worker measures a column after all the selects, so its old meaning gets a name."""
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
    def steps_before(self) -> int:
        """Those of its run that come before its first, where only a trainer counts the steps."""
        return self.change.steps if self.change and self.whole_stages is None else 0

    @property
    def is_sliced(self) -> bool:
        """Whether its rows have been counted in the order as it is."""
        return bool(self.change) or any(isinstance(stage, Slice) for stage in self.stages)

    @property
    def stated_pass(self) -> int | None:
        """The number that workers are sent as the epoch, unless passes are counted."""
        if self.epoch is None:
            return None
        return self.earlier_passes if self.repeats else self.epoch

    @property
    def counts_epochs(self) -> bool:
        """Whether the batches depend on how often the dataset has been iterated."""
        return self.counts_on or (self.epoch is None and self.varies_by_epoch)

    @property
    def varies_by_epoch(self) -> bool:
        return any(part.order.varies_by_epoch or part.table.has_transforms for part in self.parts)

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(self.input.schema_message))

    @cached_property
    def storage_schema(self) -> pa.Schema:
        return read_storage_schema(self.input.schema_message)

    def at_epoch(self, epoch: int) -> "Chain":
        """The steps that a state skips belong to the state's own epoch."""
        if epoch == self.epoch:
            return replace(self, counts_on=False) if self.counts_on else self
        chain = self if self.whole_stages is None else self.whole
        return replace(chain, epoch=epoch, earlier_passes=0, counts_on=False)

    @property
    def whole(self) -> "Chain":
        """As it would be if it had not been resumed."""
        if self.whole_stages is None:
            return self.as_written
        stages = self.whole_stages
        return replace(self.as_written, stages=stages, whole_stages=None, stages_before_resume=None)

    @property
    def as_written(self) -> "Chain":
        """Without what a change of settings has made of its stages."""
        if not self.change:
            return self
        source = self.input
        source = replace(source, handover=Handover()) if isinstance(source, Mixture) else source
        stages = self.change.written
        return replace(self, input=source, stages=stages, change=None, stages_before_resume=None)

    @property
    def unresumed(self) -> tuple["Chain", int]:
        """Without the skip that `resume` added, and the steps of that."""
        if self.stages_before_resume is None:
            return self, 0
        stages = self.stages_before_resume
        whole = replace(self, stages=stages, stages_before_resume=None, whole_stages=None)
        return replace(whole, counts_on=False), self.steps_resumed

    def at_pass(self, index: int) -> "Chain":
        """With the epoch stated that it has after that many counted passes."""
        if self.epoch is not None and not self.counts_on:
            return self
        chain, number = self.whole if index else self, (self.stated_pass or 0) + index
        if self.repeats:
            return replace(chain, epoch=self.epoch or 0, earlier_passes=number, counts_on=False)
        return replace(chain, epoch=number, counts_on=False)

    def check_cuts(self, pass_number: int) -> None:
        """Before a pass."""
        for cut in self.cuts:
            cut.is_of_stored_run |= self.tables[0].means_as_format_3
            cut.check(self.order.first_epoch + pass_number, self.repeats)

    def then(self, stage: Stage) -> "Chain":
        whole = None if self.whole_stages is None else followed_by(self.whole_stages, stage)
        stages = followed_by(self.stages, stage)
        return replace(self, stages=stages, whole_stages=whole, stages_before_resume=None)

    def with_sources(self, chains: list["Chain"]) -> "Chain":
        """With the tables and the stages of these, in place of those of `source_chains`."""
        if not self.mixture:
            return chains[0]
        sources = (
            replace(source, table=own.tables[0], stages=own.stages)
            for source, own in zip(self.sources, chains, strict=True)
        )
        return replace(self, input=replace(self.mixture, sources=tuple(sources)))

    def with_split(self, split: Split) -> "Chain":
        if not self.order.batch:
            raise ValueError("hosts share each global batch: call batch(global_batch_size) first")
        if self.split:
            raise ValueError("the dataset is already split: use one split() or one distribute()")
        return replace(self, split=split)

    def with_clause(self, clause: Clause, in_format_3: Clause | None = None) -> "Chain":
        if clause.is_filter and self.is_sliced and not self.mixture:
            raise ValueError(
                f"{clause.call} would change which elements take, skip, shard or resume keep: "
                f"put {clause.call} before them. To hold rows out, use random_split()"
            )
        return replace(self, input=self.input.with_clause(clause, in_format_3))


def followed_by(stages: tuple[Stage, ...], stage: Stage) -> tuple[Stage, ...]:
    if isinstance(stage, Slice) and stages and isinstance(last := stages[-1], Slice):
        stages, stage = stages[:-1], last.then(stage)
    return stages if stage in (Slice(), Repeat(1)) else (*stages, stage)
