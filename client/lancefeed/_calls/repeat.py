"""`repeat`."""

from dataclasses import replace

from lancefeed._arguments import at_least
from lancefeed._calls.chained import Self
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.slice import Slice


def repeat(self: Self, count: int | None = None) -> Self:
    """Goes through `count` epochs, or for None or -1 without end."""
    count = -1 if count is None else at_least(-1, "count", count)
    chain, stage = self._chain, Repeat(None if count == -1 else count)
    if chain.whole_stages in (None, chain.stages) or chain.order.steps is None or count in (0, 1):
        return self._derive(chain.then(stage))
    whole, done = chain.unresumed
    if chain.change or whole.stages != chain.whole_stages:
        raise ValueError("each cycle would start midway again: put repeat() before resume()")
    whole = whole.then(stage)
    resumed = replace(
        whole.then(Slice(done)), stages_before_resume=whole.stages, whole_stages=whole.stages
    )
    return self._derive(replace(resumed, counts_on=chain.counts_on))
