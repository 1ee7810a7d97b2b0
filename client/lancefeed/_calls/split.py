"""`split`."""

from lancefeed._arguments import integer
from lancefeed._integrations.hosts.chains import shared_out
from lancefeed._position.chained import Self
from lancefeed_core.order.split import Split


def split(self: Self, count: int, index: int) -> Self:
    """Gives one host its part of every batch. Call it after `batch`.

    Args:
        count: The number of hosts. It must divide the batch size.
        index: This host's number, from 0.

    Example:
        >>> feed = lancefeed.Feed("sample/reviews", columns="id").batch(2)
        >>> [batch["id"].tolist() for batch in feed.split(2, 1)]
        [[1], [3], [5]]
    """
    split = Split(integer("count", count), integer("index", index))
    run = self._run.derived(self._run.origin.on(self._chain.with_split(split)))
    return self._with(shared_out(run, split))
