"""What a state records of one source."""

import json
from dataclasses import dataclass, field
from typing import Any

from lancefeed._chain.chain import Chain
from lancefeed._chain.identity import described
from lancefeed._chain.source import Name
from lancefeed._chain.table import FORMAT
from lancefeed_core.order.sequel import Sequel
from lancefeed_core.order.stage import Stage
from lancefeed_core.query.clauses import Clauses, bare
from lancefeed_core.query.join import Pin


@dataclass(frozen=True)
class SavedSource:
    name: Name = 0
    version: int = 0
    snapshot: str = ""
    identity: str = ""
    filters: list[Any] = field(default_factory=list)
    rows: int | None = None
    stages: tuple[Stage, ...] = ()
    details: list[Any] = field(default_factory=list)
    transforms: dict[str, str] = field(default_factory=dict)  # their versions
    arguments: list[list[Any]] = field(default_factory=list)  # each call's name and arguments
    context: list[int] = field(default_factory=list)  # the `filters` before it, if others follow
    joined: list[Pin] = field(default_factory=list)
    epoch: int = 0
    given: int = 0  # the rows that it gave before the mix last changed
    drawn: list[int] = field(default_factory=list)  # since then, of each class that batches keep to
    query: Clauses | None = None  # those that decide the rows, unless `filters` is just their SQL
    sequel: Sequel | None = None  # since it last followed its table
    meaning: int = FORMAT  # as for a `Table`
    # An earlier format recorded less, and `stored.completed` makes up for that.
    format: int = FORMAT
    fingerprint: str = ""

    @classmethod
    def of(cls, source: Chain) -> "SavedSource":
        description, (table,) = described(source), source.tables
        context, query = description.filters_before_context, deciding_clauses(source)
        is_only_sql = [getattr(each, "sql", None) for each in query] == description.rows
        return cls(
            version=table.plan.version,
            snapshot=table.plan.snapshot,
            identity=table.plan.identity,
            filters=description.rows,
            rows=table.plan.rows,
            stages=source.stages,
            details=description.details,
            transforms={name: version for name, version, _ in description.transforms},
            arguments=[[name, json.loads(text)] for name, _, text in description.transforms],
            context=[] if context is None else [context],
            joined=table.pins,
            query=None if is_only_sql else query,
            meaning=table.meaning,
        )


def deciding_clauses(source: Chain) -> Clauses:
    clauses = source.tables[0].sent_clauses
    return bare(clauses, source.order.measured_column, source.clauses_before_batch)
