"""Everything that a dataset's calls have pushed down, as one immutable value."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from lancefeed._arguments import plain_value
from lancefeed._chain.expressions import to_filter
from lancefeed._chain.mixture import Handover, Mixture
from lancefeed._chain.table import Table
from lancefeed._reader.connection import Connection
from lancefeed_core.columns.form import Form
from lancefeed_core.columns.schemas import read_storage_schema, wire_schema
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.order import Order
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.shuffle import Shuffle
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.split import Split
from lancefeed_core.order.spread import Spread
from lancefeed_core.order.stage import Stage
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.clauses import parted
from lancefeed_core.query.filter import Filter
from lancefeed_core.query.select import Select
from lancefeed_core.query.transform import Transform
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_AS_MEASURED = "_lancefeed_measured"


class Part(NamedTuple):
    """What workers are asked for."""

    table: Table
    query: pb.Query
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
    change: Change | None = None
    clauses_before_batch: int = 0  # these define the column that it measures

    def __post_init__(self) -> None:
        if self.order.first_epoch:  # making the order also checks it
            self.require("first_epoch", "epoch() together with repeat()")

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
        return self.input.tables

    @cached_property
    def order(self) -> Order:
        first_epoch = self.epoch if self.epoch and self.repeats else 0
        rows = self.input.plan.rows if isinstance(self.input, Table) else None
        return Order(rows, self.stages, self.split or Split(), first_epoch)

    @cached_property
    def parts(self) -> list[Part]:
        """One for each table, with the order that gives its rows."""
        if isinstance(self.input, Table):
            return [self._only_part(self.input)]
        parts, mix = [], self.input.stage
        for index, source in enumerate(self.input.sources):
            (table,) = source.tables
            endless = () if source.order.steps is None else (Repeat(),)
            given = self.input.handover.given.get(self.input.names[index])
            own = (*source.stages, *endless, *([Slice(given)] if given else []))
            stages = (*own, replace(mix, source=index), *self.stages[1:])
            first_epoch = (source.epoch or 0) + (self.epoch or 0)
            order = Order(table.plan.rows, stages, self.order.split, first_epoch)
            parts.append(Part(table, table.query(), order))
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
            return Part(table, table.query(), order)
        alias = Select(((_AS_MEASURED, order.measured_column),))
        batch: Any = order.batch
        stages = list(self.stages)
        stages[stages.index(batch)] = replace(batch, column=_AS_MEASURED)
        query = table.query([*table.clauses[:at], alias, *table.clauses[at:]])
        return Part(table, query, replace(order, stages=tuple(stages)))

    @property
    def repeats(self) -> bool:
        return bool(self.mixture) or any(isinstance(stage, Repeat) for stage in self.stages)

    @property
    def stated_pass(self) -> int | None:
        """The number that workers are sent as the epoch, unless passes are counted."""
        if self.epoch is None:
            return None
        return self.earlier_passes if self.repeats else self.epoch

    @property
    def counts_epochs(self) -> bool:
        """Whether the batches depend on how often the dataset has been iterated."""
        return self.epoch is None and self.varies_by_epoch

    @property
    def varies_by_epoch(self) -> bool:
        return any(part.order.varies_by_epoch or part.table.has_transforms for part in self.parts)

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(self.input.schema_message))

    @cached_property
    def storage_schema(self) -> pa.Schema:
        return read_storage_schema(self.input.schema_message)

    def require(self, feature: str, call: str) -> None:
        self.input.require(feature, call)

    def at_epoch(self, epoch: int) -> "Chain":
        """The steps that a state skips belong to the state's own epoch."""
        if epoch == self.epoch:
            return self
        chain = replace(self, epoch=epoch, earlier_passes=0)
        if self.epoch is None or self.stages_before_resume is None:
            return chain
        return chain.unresumed[0].as_written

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
        whole = replace(self, stages=self.stages_before_resume, stages_before_resume=None)
        return whole, self.steps_resumed

    def at_pass(self, number: int) -> "Chain":
        """States the epoch that counting has come to."""
        if self.repeats:
            return replace(self, epoch=self.epoch or 0, earlier_passes=number)
        return replace(self, epoch=number)

    def filter(self, predicate: str | pc.Expression) -> "Chain":
        if isinstance(predicate, pc.Expression):
            return self.with_clause(to_filter(predicate, self.storage_schema, self._types_of))
        if not isinstance(predicate, str):
            raise ValueError(
                f"a filter is a string of Lance SQL or a pyarrow expression, not {predicate!r:.80}"
            )
        return self.with_clause(Filter(predicate))

    def _types_of(self, names: list[str]) -> list[pa.DataType]:
        """Of columns as a filter sees them, whether they are selected or not."""
        table = self.tables[0]
        select = Select(tuple((str(index), name) for index, name in enumerate(names)))
        clauses = [each for each in parted(table.clauses)[0] if not each.is_sieve]
        plan = table.connection.plan(table.query([*clauses, select]))
        return wire_schema(read_storage_schema(plan.schema)).types

    def with_columns(self, columns: Mapping[str, str]) -> "Chain":
        if not isinstance(columns, Mapping):
            raise ValueError('with_columns() takes {name: SQL expression}, such as {"n": "a + b"}')
        return self.select(columns, self.storage_schema.names)

    def select(
        self, columns: str | Iterable[str] | Mapping[str, str], kept: Sequence[str] = ()
    ) -> "Chain":
        if self.form.supervised:
            raise ValueError("as_supervised() has chosen the columns: put select() before it")
        names = column_names(columns)
        texts = column_names(columns.values()) if isinstance(columns, Mapping) else None
        select = Select(tuple(zip(names, texts, strict=True))) if texts else Select.of(names)
        for name in filter(self.form.mentions, select.definitions):
            raise ValueError(
                f"select() redefines {name!r}: put it before fill_null(), pad() and to_sparse()"
            )
        if kept:
            select = Select(tuple((dict.fromkeys(kept) | dict(select.columns)).items()))
        return self.with_clause(select)

    def transform(self, name: str, arguments: Mapping[str, Any], call: str) -> "Chain":
        self.require("transform", call)
        if self.form != Form():
            raise ValueError(
                f"{call} works on stored rows: put it before fill_null(), pad(), to_sparse() and "
                "as_supervised()"
            )
        if not isinstance(name, str):
            raise ValueError(f"a transform is given by the name that workers know, not as {name!r}")
        try:
            text = json.dumps(arguments, sort_keys=True, allow_nan=False, default=plain_value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the arguments of {call} must be JSON values: {error}") from None
        return self.with_clause(Transform(name, text))

    def then(self, stage: Stage) -> "Chain":
        stages = self.stages
        if isinstance(stage, Slice) and stages and isinstance(last := stages[-1], Slice):
            stages, stage = stages[:-1], last.then(stage)
        stages = stages if stage in (Slice(), Repeat(1)) else (*stages, stage)
        return replace(self, stages=stages, stages_before_resume=None)

    def shuffle(self, seed: int, reshuffle: bool, exact: bool, spread: int | None) -> "Chain":
        """Shuffles rows: before the batch, and inside any repeats, so each epoch stays whole."""
        at = len(self.stages)
        while at and isinstance(self.stages[at - 1], Batch | Repeat):
            at -= 1
        if self.change or any(isinstance(stage, Batch) for stage in self.stages[:at]):
            raise ValueError(
                "rows cannot be shuffled after take, skip, shard or resume have counted batches: "
                "put shuffle() before them"
            )
        window_rows = self.tables[0].plan.window_rows
        stage: Stage = Shuffle(seed, reshuffle, exact, window_rows)
        if spread is not None:
            if exact:
                raise ValueError("exact=True draws each row from anywhere: leave spread out")
            self.require("spread", "shuffle(spread=...)")
            stage = Spread(seed, reshuffle, window_rows, spread)
        stages = (*self.stages[:at], stage, *self.stages[at:])
        return replace(self, stages=stages, stages_before_resume=None)

    def with_split(self, split: Split) -> "Chain":
        if not self.order.batch:
            raise ValueError("hosts share each global batch: call batch(global_batch_size) first")
        if self.split:
            raise ValueError("the dataset is already split: use one split() or one distribute()")
        return replace(self, split=split)

    def with_clause(self, clause: Clause) -> "Chain":
        is_sliced = self.change or any(isinstance(stage, Slice) for stage in self.stages)
        if clause.is_sieve and is_sliced and not self.mixture:
            raise ValueError(
                f"{clause.call} would change which elements take, skip, shard or resume keep: "
                f"put {clause.call} before them. To hold rows out, use random_split()"
            )
        return replace(self, input=self.input.with_clause(clause))


def column_names(columns: str | Iterable[str]) -> list[str]:
    if isinstance(columns, set | frozenset):
        columns = sorted(columns)  # a set's order differs between processes
    names = list(columns) if isinstance(columns, Iterable) else [columns]
    if isinstance(columns, str):
        return [columns]
    for name in names:
        if not isinstance(name, str):
            raise ValueError(f"a column is given as a string, not as {name!r}")
    return names
