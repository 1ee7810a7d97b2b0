"""`take`, `skip` and `shard`."""

from lancefeed._arguments import at_least, integer
from lancefeed._calls.chained import Self
from lancefeed_core.order.slice import Slice


def take(self: Self, count: int) -> Self:
    """Keeps the first `count` elements; -1 is all."""
    count = at_least(-1, "count", count)
    return self._derive(self._chain.then(Slice(count=None if count == -1 else count)))


def skip(self: Self, count: int) -> Self:
    """Leaves out the first `count` elements, without reading them; -1 is all."""
    count = at_least(-1, "count", count)
    steps = self._chain.order.steps if count == -1 else count
    if steps is None:
        raise ValueError("skip(-1) would never end on an endless dataset")
    return self._derive(self._chain.then(Slice(steps)))


def shard(self: Self, num_shards: int, index: int) -> Self:
    """Keeps every `num_shards`-th element, from `index` on. For hosts, `split` is better."""
    shards, own = integer("num_shards", num_shards), integer("index", index)
    if not 0 <= own < shards:
        raise ValueError(f"shard() needs 0 <= index < num_shards, not index {own} of {shards}")
    return self._derive(self._chain.then(Slice(own, shards)))
