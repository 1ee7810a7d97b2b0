"""`origins`."""

import pyarrow as pa

from lancefeed._arguments import integer
from lancefeed._position.chained import Chained
from lancefeed._position.current import current_pass
from lancefeed._position.cursor import Cursor
from lancefeed._position.origins import origins_at


def origins(self: Chained, step: int) -> pa.Table:
    """A line for each stored row that a step draws on: `row`, its place in this batch, and
    its `source`, `epoch` and `_rowid`."""
    start, step = pass_holding(self, step, "origins()")
    return origins_at(start, start.pass_number, step)


def pass_holding(dataset: Chained, step: int, call: str) -> tuple[Cursor, int]:
    """Gives the start of the pass that the program means, and the step once it is checked."""
    step, start = integer("step", step), current_pass(dataset._run, None)
    start.checked_after(step, call)
    start.rest.order.check_steps(step, step + 1)
    return start, step
