"""`origins`."""

import pyarrow as pa

from lancefeed._arguments import integer
from lancefeed._position.chained import Chained
from lancefeed._position.current import current_pass
from lancefeed._position.cursor import Cursor
from lancefeed._position.origins import origins_at


def origins(self: Chained, step: int) -> pa.Table:
    """Lists the stored rows that one batch was made of, such as the batch of a spike in the loss.

    Args:
        step: Which batch, from 0. On a resumed dataset, count from where it resumed.

    Returns:
        A table with a line for each stored row. It has `row`, the place in this host's batch, and
        the `source`, `epoch` and `_rowid`.

    Example:
        >>> lancefeed.Feed("sample/reviews").batch(2).origins(1)["_rowid"].to_pylist()
        [2, 3]
    """
    start, step = pass_holding(self, step, "origins()")
    return origins_at(start, start.pass_number, step)


def pass_holding(dataset: Chained, step: int, call: str) -> tuple[Cursor, int]:
    """Gives the start of the pass that the program means, and the step once it is checked."""
    step, start = integer("step", step), current_pass(dataset._run, None)
    start.checked_after(step, call)
    start.rest.order.check_steps(step, step + 1)
    return start, step
