"""`repeat`."""

from dataclasses import replace

from lancefeed._arguments import at_least
from lancefeed._position.chained import Self
from lancefeed_core.order.repeat import Repeat


def repeat(self: Self, count: int | None = None) -> Self:
    """Goes through several epochs in one pass. After `shuffle`, each has a new order.

    Args:
        count: The number of epochs. With None or -1, they never end.

    Example:
        >>> len(lancefeed.Feed("sample/reviews").batch(4).repeat(3))
        6
    """
    count = -1 if count is None else at_least(-1, "count", count)
    start, stage = self._run.origin, Repeat(None if count == -1 else count)
    if count in (0, 1) or start.steps is None or start.rest.stages == start.whole_chain.stages:
        return self._then(stage)
    if start.later_chain:
        raise ValueError("each cycle would start midway again: put repeat() before resume()")
    return self._starting_at(replace(start, chain=start.chain.then(stage)))
