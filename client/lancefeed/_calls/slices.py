"""`take`, `skip` and `shard`."""

from dataclasses import replace
from typing import Any

from lancefeed._arguments import at_least, integer
from lancefeed._chain.chain import Chain, followed_by, peel
from lancefeed._chain.cut import Cut
from lancefeed._chain.identity import fingerprint
from lancefeed._position.chained import Self
from lancefeed_core.order.reorder import Reorder
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.shuffle import Shuffling
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.stage import Stage


def take(self: Self, count: int) -> Self:
    """Keeps the first elements: rows, or batches if it follows `batch`.

    Straight after `shuffle`, it keeps the same rows in every epoch, and `skip` has all the others.

    Args:
        count: How many to keep, or -1 for all.

    Example:
        >>> [row["id"].item() for row in lancefeed.Feed("sample/reviews", columns="id").take(2)]
        [0, 1]
    """
    count = at_least(-1, "count", count)
    return _cut(self, "take", Slice(count=None if count == -1 else count))


def skip(self: Self, count: int) -> Self:
    """Leaves out the first elements, without reading them.

    Args:
        count: How many rows to leave out, or batches if it follows `batch`. -1 is all.

    Example:
        >>> [row["id"].item() for row in lancefeed.Feed("sample/reviews", columns="id").skip(4)]
        [4, 5]
    """
    count = at_least(-1, "count", count)
    steps = self._chain.order.steps if count == -1 else count
    if steps is None:
        raise ValueError("skip(-1) would never end on an endless dataset")
    return _cut(self, "skip", Slice(steps))


def shard(self: Self, num_shards: int, index: int) -> Self:
    """Keeps every n-th element, as in tf.data. To share batches among hosts, use `split`.

    Args:
        num_shards: The distance between the elements that are kept.
        index: The first element that is kept, from 0.

    Example:
        >>> lancefeed.Feed("sample/reviews").shard(3, 1).head()["id"].to_pylist()
        [1, 4]
    """
    shards, own = integer("num_shards", num_shards), integer("index", index)
    if not 0 <= own < shards:
        raise ValueError(f"shard() needs 0 <= index < num_shards, not index {own} of {shards}")
    return self._then(Slice(own, shards))


def _cut(self: Self, call: str, part: Slice) -> Self:
    chain = self._chain
    may_move = chain.order.varies_by_epoch or chain.mixture
    repeats = any(isinstance(stage, Repeat) for stage in chain.stages)
    if part == Slice() or self._run.stated_epoch is not None or repeats or not may_move:
        return self._then(part)
    still = _held_still(chain)
    stages, span = peel(still[:-1] or chain.stages)
    edge = span.start + (part.start or part.count or 0)
    cut = Cut(call, fingerprint(replace(chain, stages=stages)), edge)
    if still:
        cuts = (*chain.cuts, cut) if chain.draws_on_other_rows else chain.cuts
        stages = *followed_by(still[:-1], part), still[-1]
        return self._derive(replace(chain, stages=stages, cuts=cuts))
    return self._derive(replace(chain.then(part), cuts=(*chain.cuts, cut)))


def _held_still(chain: Chain) -> tuple[Stage, ...]:
    """Returns its stages as shuffles that are alike in every epoch, and then one that reorders
    their rows.

    Empty if it does not end in shuffled rows.
    """
    last = chain.stages[-1]
    if isinstance(last, Reorder):
        return chain.stages
    if not isinstance(last, Shuffling):
        return ()
    stages: list[Any] = []
    for at, stage in enumerate(chain.stages):
        is_still = any(isinstance(each, Reorder) for each in chain.stages[at:])
        if isinstance(stage, Shuffling) and (stage.reshuffle or is_still):
            shuffle: Any = stage
            stages.append(replace(shuffle, reshuffle=False))
        elif isinstance(stage, Slice):
            stages.append(stage)
        elif not isinstance(stage, Reorder):
            return ()
    return *stages, Reorder(last.seed)
