"""Everything that a dataset's calls have pushed down, as one immutable value."""

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from lancefeed._reader.connection import Connection
from lancefeed_core.columns.form import Form
from lancefeed_core.columns.schemas import read_storage_schema
from lancefeed_core.order.order import Order
from lancefeed_core.order.stages import Batch, Repeat, Shuffle, Slice, Split, Stage
from lancefeed_wire.v1 import lancefeed_pb2 as pb

TRANSPORTS = ("stream", "graph")


@dataclass(frozen=True, eq=False)
class Chain:
    connection: Connection
    transport: str
    query: pb.Query  # pinned to its snapshot
    plan: pb.PlanResponse
    asked_version: int | None
    stages: tuple[Stage, ...] = ()
    split: Split | None = None
    traced_split_index: Any = None  # a tensor that replaces `split.index` when the graph runs
    form: Form = field(default_factory=Form)

    def __post_init__(self) -> None:
        self.order  # noqa: B018 (making it checks it)
        if self.transport == "graph" and (reason := self.needs_stream):
            raise ValueError(f'transport="graph" cannot be used here: {reason}')

    @classmethod
    def open(cls, connection: Connection, transport: str, version: int | str | None) -> "Chain":
        if transport not in TRANSPORTS:
            raise ValueError(f"transport is 'stream' or 'graph', not {transport!r}")
        if transport == "graph" and (reason := _needs_stream(connection)):
            raise ValueError(f'transport="graph" cannot be used here: {reason}')
        query = pb.Query(dataset=connection.uri.name)
        if isinstance(version, str):
            query.tag = version
        elif isinstance(version, numbers.Integral) and 0 <= int(version) < 1 << 63:
            query.version = int(version)
        elif version is not None:
            raise ValueError(f"version is a number from 1 up, or a tag, not {version!r}")
        asked = query.version if query.HasField("version") else None
        return cls(connection, transport, *_pin(connection, query), asked)

    @cached_property
    def order(self) -> Order:
        return Order(self.plan.rows, self.stages, self.split or Split())

    @cached_property
    def storage_schema(self) -> pa.Schema:
        return read_storage_schema(self.plan.schema)

    @property
    def needs_stream(self) -> str | None:
        """Why the graph transport cannot carry this chain, if it cannot."""
        if self.form.output_signature is not None:
            return "this yield_fn runs as Python. Leave output_signature out, so that it is traced"
        return _needs_stream(self.connection)

    def at_version(self, version: int) -> "Chain":
        query = pb.Query(dataset=self.query.dataset, version=version, clauses=self.query.clauses)
        query, plan = _pin(self.connection, query)
        return replace(self, query=query, plan=plan)

    def filter(self, sql: str) -> "Chain":
        if not isinstance(sql, str):
            raise ValueError(f"a filter is a string of Lance SQL, not {type(sql).__name__}")
        if any(isinstance(stage, Slice) for stage in self.stages):
            raise ValueError(
                "a SQL filter would change which elements take, skip, shard or resume keep: "
                "put filter() before them"
            )
        return self._with_clause(pb.Clause(filter=sql))

    def select(self, columns: str | Iterable[str] | Mapping[str, str]) -> "Chain":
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
        return self._with_clause(pb.Clause(select=select))

    def then(self, stage: Stage) -> "Chain":
        stages = self.stages
        if isinstance(stage, Slice) and stages and isinstance(last := stages[-1], Slice):
            stages, stage = stages[:-1], last.then(stage)
        return replace(self, stages=stages if stage in (Slice(), Repeat(1)) else (*stages, stage))

    def shuffle(self, seed: int, reshuffle: bool, exact: bool) -> "Chain":
        """Shuffles rows: before the batch, and inside any repeats, so each epoch stays whole."""
        at = len(self.stages)
        while at and isinstance(self.stages[at - 1], Batch | Repeat):
            at -= 1
        if any(isinstance(stage, Batch) for stage in self.stages[:at]):
            raise ValueError(
                "rows cannot be shuffled after take, skip, shard or resume have counted batches: "
                "put shuffle() before them"
            )
        stage = Shuffle(seed, reshuffle, exact, self.plan.window_rows)
        return replace(self, stages=(*self.stages[:at], stage, *self.stages[at:]))

    def with_split(self, split: Split, traced_index: Any = None) -> "Chain":
        if not self.order.batch:
            raise ValueError("hosts share each global batch: call batch(global_batch_size) first")
        if self.split:
            raise ValueError("the dataset is already split: use one split() or one distribute()")
        if traced_index is not None and self.transport != "graph":
            raise ValueError('a split index that is a traced tensor needs transport="graph"')
        return replace(self, split=split, traced_split_index=traced_index)

    def _with_clause(self, clause: pb.Clause) -> "Chain":
        query = pb.Query()
        query.CopyFrom(self.query)
        query.clauses.append(clause)
        return replace(self, query=query, plan=self.connection.plan(query))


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
    query.version, query.snapshot = plan.version, plan.snapshot
    return query, plan


def _needs_stream(connection: Connection) -> str | None:
    if not connection.uri.addresses:
        return "the data is read in this process. Run `lancefeed serve` and use its grpc:// URI"
    if connection.uri.tls:
        return (
            "TensorFlow's RPC ops have no TLS. Use grpc:// on a private network, or through a "
            "service mesh or a local proxy that adds TLS"
        )
    if connection.compression != pb.NONE:
        return "it has no compression. Leave compression out"
    return None
