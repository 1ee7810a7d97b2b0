"""`repeat`."""

from dataclasses import replace

from lancefeed._arguments import at_least
from lancefeed._position.chained import Self
from lancefeed_core.order.repeat import Repeat


def repeat(self: Self, count: int | None = None) -> Self:
    """Goes through `count` epochs, or for None or -1 without end."""
    count = -1 if count is None else at_least(-1, "count", count)
    start, stage = self._run.origin, Repeat(None if count == -1 else count)
    if count in (0, 1) or start.steps is None or start.rest.stages == start.whole_chain.stages:
        return self._then(stage)
    if start.later_chain:
        raise ValueError("each cycle would start midway again: put repeat() before resume()")
    return self._starting_at(replace(start, chain=start.chain.then(stage)))
