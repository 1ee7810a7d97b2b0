"""Finds the n-th row of a class in an epoch's order, by going through that a pool at a time."""

import threading
from functools import lru_cache

import numpy as np
from cachetools import LRUCache, cached

from lancefeed_core.arrays import Indices, groups, inverse, running_total
from lancefeed_core.order.located import Located
from lancefeed_core.order.stage import Level, Table

_POOL_ROWS = 1 << 19
_POOLS_BYTES = 128 << 20


def rows_of_classes(
    level: Level | Table, count: int, classes: Indices, places: Indices, epoch: int
) -> Located:
    """The rows at those places of those classes, of which there are `count`."""
    if not len(places):
        return Located(places)
    needed = np.zeros(count, np.int64)
    np.maximum.at(needed, classes, places + 1)
    before = _index(level, count, epoch).reaching(needed)
    # With the classes end to end, one search serves them all.
    firsts = running_total(before[-1] + 1)[:-1]
    found = (before + firsts).T.ravel().searchsorted(firsts[classes] + places, "right") - 1
    pools, within = found % len(before), places - before.T.ravel()[found]
    by_pool, parts = np.argsort(pools.astype(np.min_scalar_type(len(before))), kind="stable"), []
    for pool, part in groups(pools[by_pool]):
        (located, starts), own = _pool(level, count, epoch, pool), by_pool[part]
        parts.append(located[starts[classes[own]] + within[own]])
    return Located.joined(parts)[inverse(by_pool)] if parts[1:] else parts[0]


class _Index:
    def __init__(self, level: Level | Table, count: int, epoch: int) -> None:
        self._of, self._lock = (level, count, epoch), threading.Lock()
        self._before = [np.zeros(count, np.int64)]

    def reaching(self, needed: Indices) -> Indices:
        """The rows of each class before each pool, as far as there are that many."""
        with self._lock:
            while (self._before[-1] < needed).any():
                if (pool := len(self._before) - 1) * _POOL_ROWS >= (self._of[0].length or 0):
                    raise ValueError("the classed stage has other counts than the plan gave")
                self._before.append(self._before[-1] + np.diff(_pool(*self._of, pool)[1]))
            return np.array(self._before)


_index = lru_cache(2048)(_Index)  # the sources of a mix ask side by side


def _nbytes(pool: tuple[Located, Indices]) -> int:
    return 8 * len(pool[0]) * (1 + len(pool[0].added)) + pool[1].nbytes + 1024


@cached(LRUCache(_POOLS_BYTES, _nbytes), lock=threading.Lock())
def _pool(level: Level | Table, count: int, epoch: int, pool: int) -> tuple[Located, Indices]:
    """Its rows by class, and where each class starts."""
    class_of, start = level.table.known.class_of, pool * _POOL_ROWS
    assert class_of
    located = level.locate(np.arange(start, min(level.length or 0, start + _POOL_ROWS)), epoch)
    classes = class_of(located.numbers)
    starts = running_total(np.bincount(classes, minlength=count)[:count])
    return located[np.argsort(classes, kind="stable")], starts
