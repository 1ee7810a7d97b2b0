"""One source of a mix's rows."""

from dataclasses import dataclass

from lancefeed._chain.table import Table
from lancefeed_core.order.order import Order
from lancefeed_core.order.resample import Resample
from lancefeed_core.order.stage import Stage, counted

Name = int | str


@dataclass(frozen=True, eq=False)
class Source:
    """A table's rows in some order, before they are mixed."""

    name: Name  # by which the user knows it
    table: Table
    stages: tuple[Stage, ...] = ()
    first_epoch: int = 0

    @property
    def order(self) -> Order:
        return Order(self.table.plan.rows, counted(self.stages, lambda: [self.table.counts]))

    @property
    def is_drawn(self) -> bool:
        return any(isinstance(stage, Resample) for stage in self.stages)

    @property
    def epoch_rows(self) -> int:
        return self.table.plan.drawn_rows if self.is_drawn else self.table.plan.rows
