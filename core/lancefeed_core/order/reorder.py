"""A new order in each epoch, for rows that `take` or `skip` has cut from a shuffle.

The shuffle before it is the same in every epoch, so those rows are too. Here its windows change
places, and inside each the runs change lanes and start anywhere. So reads stay as long.

Stored states depend on these constants and this arithmetic.
"""

from dataclasses import dataclass

import numpy as np

from lancefeed_core.arrays import Indices, groups
from lancefeed_core.order.located import Located
from lancefeed_core.order.permutation import derive_key, draws_below, permute, uniform_permutation
from lancefeed_core.order.shuffle import ASSUMED_BATCH_ROWS
from lancefeed_core.order.stage import Level, Stage, check_before_batch

_LANES = ASSUMED_BATCH_ROWS


@dataclass(frozen=True)
class Reorder(Stage):
    seed: int

    @property
    def shuffle_seed(self) -> int:
        return self.seed

    def length(self, inner: int | None) -> int | None:
        return inner

    def check(self, at: Level) -> None:
        check_before_batch(at)
        if at.inner.length is None:
            raise ValueError("an endless dataset cannot be reordered")

    def locate(self, at: Level, positions: Indices, epoch: int) -> Located:
        if own_epoch := epoch + at.table.first_epoch:
            positions = _reordered(at, positions, derive_key(self.seed, own_epoch, "reorder"))
        return at.inner.locate(positions, epoch)

    def window_span(self, at: Level, position: int, merged: int) -> tuple[int, int]:
        return at.inner.window_span(position, merged)

    def varies_by_epoch(self, at: Level) -> bool:
        return True

    def describe(self) -> str:
        return "the same rows in a new order in each epoch"


def _reordered(at: Level, positions: Indices, key: int) -> Indices:
    rows, windows = at.length or 0, at.inner.windows
    if windows is None or windows.count == 1:
        return permute(positions, rows, key)
    # A slice may cut the first and the last window short, and those stay where they are.
    first, size = at.inner.window_span(0, 1)[1], windows.start(1)
    whole = (rows - first) // size
    holders, found = (positions - first) // size, np.empty_like(positions)
    by_holder = np.argsort(holders, kind="stable")
    for window, part in groups(holders[by_holder]):
        start, stop = max(0, first + window * size), min(rows, first + (window + 1) * size)
        within = _in_window(
            positions[by_holder[part]] - start, stop - start, derive_key(key, window)
        )
        if 0 <= window < whole:
            start = first + int(permute(np.array([window]), whole, key)[0]) * size
        found[by_holder[part]] = start + within
    return found


def _in_window(positions: Indices, rows: int, key: int) -> Indices:
    rounds = rows // _LANES
    if rounds < 2:
        return permute(positions, rows, key)
    done, lanes = np.divmod(positions, _LANES)
    turns = draws_below(np.full(_LANES, rounds), key)
    found = (done + turns[lanes]) % rounds * _LANES + uniform_permutation(_LANES, key)[lanes]
    is_left = done == rounds
    found[is_left] = rounds * _LANES + permute(lanes[is_left], rows % _LANES, key)
    return found
