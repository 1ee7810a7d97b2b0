"""`repeat`."""

from lancefeed._arguments import at_least
from lancefeed._calls.chained import Self
from lancefeed_core.order.repeat import Repeat


def repeat(self: Self, count: int | None = None) -> Self:
    """Goes through `count` epochs, or for None or -1 without end."""
    count = -1 if count is None else at_least(-1, "count", count)
    return self._derive(self._chain.then(Repeat(None if count == -1 else count)))
