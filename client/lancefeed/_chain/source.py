"""One source of rows, and all that a state records of it."""

from dataclasses import dataclass, field
from typing import Any

from lancefeed._chain.table import Table
from lancefeed_core.order.order import Order
from lancefeed_core.order.resample import Resample
from lancefeed_core.order.sequel import Sequel
from lancefeed_core.order.stage import Stage, counted
from lancefeed_core.query.clauses import Clauses

Name = int | str


@dataclass(frozen=True, eq=False)
class Source:
    """A table's rows in some order, before they are mixed."""

    name: Name  # by which the user knows it
    table: Table
    stages: tuple[Stage, ...] = ()
    epoch: int | None = None
    earlier_passes: int = 0

    @property
    def order(self) -> Order:
        return Order(self.table.plan.rows, counted(self.stages, lambda: [self.table.counts]))

    @property
    def epoch_rows(self) -> int:
        is_drawn = any(isinstance(stage, Resample) for stage in self.stages)
        return self.table.plan.drawn_rows if is_drawn else self.table.plan.rows


@dataclass(frozen=True)
class SavedSource:
    """None stands for what the state's format did not record."""

    name: Name = 0
    version: int = 0
    snapshot: str = ""
    identity: str | None = None
    filters: list[Any] = field(default_factory=list)
    rows: int | None = None
    stages: tuple[Stage, ...] = ()
    details: list[Any] | None = None
    transforms: dict[str, str] = field(default_factory=dict)  # their versions
    arguments: list[list[Any]] = field(default_factory=list)  # each call's name and arguments
    context: list[int] | None = None  # how many of `filters` come before it, if others follow
    means_as_format_3: bool = False
    epoch: int = 0
    given: int = 0  # the rows that it gave before the mix last changed
    query: Clauses | None = None  # those that decide the rows, unless `filters` is just their SQL
    sequel: Sequel | None = None  # since it last followed its table
    format_2: str = ""  # `version:fingerprint`, which is all that format 2 has of a mixed source
