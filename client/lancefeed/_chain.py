"""Everything that a dataset's calls have pushed down, as one immutable value."""

import json
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lancefeed._arguments import plain_value, unwrapped
from lancefeed._expressions import to_sql
from lancefeed._reader.connection import Connection
from lancefeed_core.columns.form import Form
from lancefeed_core.columns.schemas import read_storage_schema
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.order import Order
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.shuffle import Shuffle
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.split import Split
from lancefeed_core.order.spread import Spread
from lancefeed_core.order.stage import Stage
from lancefeed_wire.v1 import lancefeed_pb2 as pb


@dataclass(frozen=True, eq=False)
class Chain:
    connection: Connection
    query: pb.Query  # pinned to its snapshot
    plan: pb.PlanResponse
    asked_version: int | None
    stages: tuple[Stage, ...] = ()
    split: Split | None = None
    form: Form = field(default_factory=Form)
    epoch: int | None = None  # None leaves each dataset object to count its passes
    earlier_passes: int = 0  # over a chain that repeats, as a state has counted them
    stages_before_resume: tuple[Stage, ...] | None = None
    # A mix has sources, and a Mix as its first stage. Its query and plan are the first source's.
    sources: tuple["Chain", ...] = ()

    def __post_init__(self) -> None:
        if self.order.first_epoch:  # making the order also checks it
            self.require("first_epoch", "epoch() together with repeat()")

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def open(cls, connection: Connection, version: int | str | None) -> "Chain":
        query, version = pb.Query(dataset=connection.uri.name), unwrapped(version)
        if isinstance(version, str):
            query.tag = version
        elif isinstance(version, numbers.Integral) and 0 <= int(version) < 1 << 63:
            query.version = int(version)
        elif version is not None:
            raise ValueError(f"version is a number from 1 up, or a tag, not {version!r}")
        asked = query.version if query.HasField("version") else None
        return cls(connection, *_pin(connection, query), asked)

    @cached_property
    def order(self) -> Order:
        first_epoch = self.epoch if self.epoch and self.repeats else 0
        rows = None if self.sources else self.plan.rows
        return Order(rows, self.stages, self.split or Split(), first_epoch)

    @cached_property
    def parts(self) -> list[tuple["Chain", Order]]:
        """What workers are asked for: each source, with the order that gives its rows."""
        parts = []
        for index, source in enumerate(self.sources):
            mix: Any = self.stages[0]
            endless = () if source.order.steps is None else (Repeat(),)
            stages = (*source.stages, *endless, replace(mix, source=index), *self.stages[1:])
            first_epoch = (source.epoch or 0) + (self.epoch or 0)
            parts.append((source, Order(source.plan.rows, stages, self.order.split, first_epoch)))
        return parts or [(self, self.order)]

    @property
    def repeats(self) -> bool:
        return bool(self.sources) or any(isinstance(stage, Repeat) for stage in self.stages)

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
        return any(order.varies_by_epoch or each.transforms for each, order in self.parts)

    @property
    def transforms(self) -> list[pb.Transform]:
        return [clause.transform for clause in self.query.clauses if clause.HasField("transform")]

    @property
    def schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(self.plan.schema))

    @cached_property
    def storage_schema(self) -> pa.Schema:
        return read_storage_schema(self.plan.schema)

    def require(self, feature: str, call: str) -> None:
        if any(feature not in each.plan.features for each in self.sources or [self]):
            raise ValueError(f"{call} needs a newer worker: upgrade lancefeed there")

    def at_epoch(self, epoch: int) -> "Chain":
        """The steps that a state skips belong to the state's own epoch."""
        if epoch == self.epoch:
            return self
        chain = replace(self, epoch=epoch, earlier_passes=0)
        if self.epoch is None or self.stages_before_resume is None:
            return chain
        return replace(chain, stages=self.stages_before_resume, stages_before_resume=None)

    def at_pass(self, number: int) -> "Chain":
        """States the epoch that counting has come to."""
        if self.repeats:
            return replace(self, epoch=self.epoch or 0, earlier_passes=number)
        return replace(self, epoch=number)

    def at_version(self, version: int, branch: str) -> "Chain":
        """An empty `branch` is the one that the URI names."""
        query = pb.Query(dataset=self.query.dataset, version=version, clauses=self.query.clauses)
        query.snapshot = f"@{branch}" if branch else ""
        query, plan = _pin(self.connection, query)
        return replace(self, query=query, plan=plan)

    def filter(self, sql: str | pc.Expression) -> "Chain":
        if isinstance(sql, pc.Expression):
            sql = to_sql(sql, self.storage_schema)
        if not isinstance(sql, str):
            raise ValueError(
                f"a filter is a string of Lance SQL or a pyarrow expression, not {sql!r:.80}"
            )
        return self.sieved("filter()", pb.Clause(filter=sql))

    def sieved(self, call: str, clause: pb.Clause) -> "Chain":
        if self.sources:
            raise ValueError(f"put {call} on the sources, before mix()")
        if any(isinstance(stage, Slice) for stage in self.stages):
            raise ValueError(
                f"{call} would change which elements take, skip, shard or resume keep: "
                f"put {call} before them. To hold rows out, use random_split()"
            )
        return self.with_clause(clause)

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
        select = pb.Select(columns=[{"name": name} for name in names])
        if isinstance(columns, Mapping):
            for column, expression in zip(
                select.columns, column_names(columns.values()), strict=True
            ):
                column.expression = expression
                if expression != column.name and self.form.mentions(column.name):
                    raise ValueError(
                        f"select() redefines {column.name!r}: put it before fill_null(), pad() "
                        "and to_sparse()"
                    )
        if kept:
            chosen = {name: pb.Select.Column(name=name) for name in kept}
            select = pb.Select(
                columns=(chosen | {each.name: each for each in select.columns}).values()
            )
        return self.with_clause(pb.Clause(select=select))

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
        return self.with_clause(pb.Clause(transform={"name": name, "arguments": text}))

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
        if any(isinstance(stage, Batch) for stage in self.stages[:at]):
            raise ValueError(
                "rows cannot be shuffled after take, skip, shard or resume have counted batches: "
                "put shuffle() before them"
            )
        stage: Stage = Shuffle(seed, reshuffle, exact, self.plan.window_rows)
        if spread is not None:
            if exact:
                raise ValueError("exact=True draws each row from anywhere: leave spread out")
            self.require("spread", "shuffle(spread=...)")
            stage = Spread(seed, reshuffle, self.plan.window_rows, spread)
        stages = (*self.stages[:at], stage, *self.stages[at:])
        return replace(self, stages=stages, stages_before_resume=None)

    def with_split(self, split: Split) -> "Chain":
        if not self.order.batch:
            raise ValueError("hosts share each global batch: call batch(global_batch_size) first")
        if self.split:
            raise ValueError("the dataset is already split: use one split() or one distribute()")
        return replace(self, split=split)

    def with_clause(self, clause: pb.Clause) -> "Chain":
        if self.sources:
            return self.with_sources([source.with_clause(clause) for source in self.sources])
        query = pb.Query()
        query.CopyFrom(self.query)
        query.clauses.append(clause)
        plan = self.connection.plan(query, is_long=clause.WhichOneof("kind") in ("pack", "sample"))
        if clause.HasField("transform"):
            query.clauses[-1].transform.version = plan.transform_versions[-1]
        return replace(self, query=query, plan=plan)

    def with_sources(self, sources: Sequence["Chain"]) -> "Chain":
        return replace(self, query=sources[0].query, plan=sources[0].plan, sources=tuple(sources))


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


def _pin(connection: Connection, query: pb.Query) -> tuple[pb.Query, pb.PlanResponse]:
    plan = connection.plan(query)
    query.version, query.snapshot, query.identity = plan.version, plan.snapshot, plan.identity
    return query, plan
