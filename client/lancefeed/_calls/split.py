"""`split`."""

from lancefeed._arguments import integer
from lancefeed._integrations.hosts.chains import shared_out
from lancefeed._position.chained import Self
from lancefeed_core.order.split import Split


def split(self: Self, count: int, index: int) -> Self:
    """After `batch`: part `index` of every global batch, cut into `count` equal parts."""
    split = Split(integer("count", count), integer("index", index))
    run = self._run.derived(self._run.origin.on(self._chain.with_split(split)))
    return self._with(shared_out(run, split))
