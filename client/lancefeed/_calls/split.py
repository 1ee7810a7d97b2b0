"""`split`."""

from lancefeed._arguments import integer
from lancefeed._calls.chained import Self
from lancefeed._state.agreement import Agreement
from lancefeed_core.order.split import Split


def split(self: Self, count: int, index: int) -> Self:
    """After `batch`: part `index` of every global batch, cut into `count` equal parts."""
    split = Split(integer("count", count), integer("index", index))
    chain = self._chain.with_split(split)
    return self._derive(Agreement().on(chain) if count > 1 else chain)
