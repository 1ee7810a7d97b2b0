"""`origins`."""

import pyarrow as pa

from lancefeed._arguments import integer
from lancefeed._calls.chained import Chained
from lancefeed._chain.origins import origins_at
from lancefeed._state.position import Position


def origins(self: Chained, step: int) -> pa.Table:
    """A line for each stored row that a step draws on: `row`, its place in this batch, and
    its `source`, `epoch` and `_rowid`."""
    chain = self._passes.counting_steps(None)
    step = Position.checked(chain, integer("step", step), "origins()").step
    chain.order.check_steps(step, step + 1)
    return origins_at(chain, chain.stated_pass or 0, step)
