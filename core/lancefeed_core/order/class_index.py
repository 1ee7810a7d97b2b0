"""Finds the n-th row of a class in an epoch's order, by going through that a pool at a time."""

from functools import lru_cache

import numpy as np

from lancefeed_core.arrays import Indices, groups, inverse, running_total
from lancefeed_core.order.located import Located
from lancefeed_core.order.stage import Level, Table

_POOL_ROWS = 1 << 19
_KEPT_ROWS = 1 << 23  # in the pools of each size
_MAX_SOURCES = 2048  # of mixes, which ask side by side


def rows_of_classes(
    level: Level | Table, count: int, classes: Indices, places: Indices, epoch: int
) -> Located:
    """Returns the rows at those places of those classes, of which there are `count`."""
    if not len(places):
        return Located(places)
    needed = np.zeros(count, np.int64)
    np.maximum.at(needed, classes, places + 1)
    before = _before_pools(level, count, epoch, needed)
    # With the classes end to end, one search serves them all.
    firsts = running_total(before[-1] + 1)[:-1]
    found = (before + firsts).T.ravel().searchsorted(firsts[classes] + places, "right") - 1
    pools, within = found % len(before), places - before.T.ravel()[found]
    by_pool, parts = np.argsort(pools.astype(np.min_scalar_type(len(before))), kind="stable"), []
    for pool, part in groups(pools[by_pool]):
        (located, starts), own = _pool(level, count, epoch, pool), by_pool[part]
        parts.append(located[starts[classes[own]] + within[own]])
    return Located.joined(parts)[inverse(by_pool)] if parts[1:] else parts[0]


def _before_pools(level: Level | Table, count: int, epoch: int, needed: Indices) -> Indices:
    """Returns the rows of each class before each pool, as far as there are that many."""
    known = _known(level, count, epoch)
    while (known[pool := len(known) - 1] < needed).any():
        if pool * _POOL_ROWS >= (level.length or 0):
            raise ValueError("the classed stage has other counts than the plan gave")
        known[pool + 1] = known[pool] + np.diff(_pool(level, count, epoch, pool)[1])
    return np.array([known[each] for each in range(pool + 1)])


@lru_cache(_MAX_SOURCES)
def _known(level: Level | Table, count: int, epoch: int) -> dict[int, Indices]:
    """Threads that add to it at once add the same."""
    return {0: np.zeros(count, np.int64)}


def _pool(level: Level | Table, count: int, epoch: int, pool: int) -> tuple[Located, Indices]:
    rows = next(each for each in _KEPT_POOLS if each >= min(_POOL_ROWS, level.length or 0))
    return _KEPT_POOLS[rows](level, count, epoch, pool)


def _by_class(level: Level | Table, count: int, epoch: int, pool: int) -> tuple[Located, Indices]:
    """Returns a pool's rows by class, and where each class starts."""
    class_of, start = level.table.known.class_of, pool * _POOL_ROWS
    assert class_of
    located = level.locate(np.arange(start, min(level.length or 0, start + _POOL_ROWS)), epoch)
    classes = class_of(located.numbers)
    starts = running_total(np.bincount(classes, minlength=count)[:count])
    return located[np.argsort(classes, kind="stable")], starts


_KEPT_POOLS = {
    rows: lru_cache(_KEPT_ROWS // rows)(_by_class) for rows in (1 << 13, 1 << 16, _POOL_ROWS)
}
