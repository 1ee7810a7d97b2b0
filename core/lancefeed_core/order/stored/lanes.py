"""`shuffle()` as it was in formats 1 to 3.

The rows are rotated, cut into blocks, and the blocks permuted. That sequence is cut into windows
of whole batches, and each window into lanes. A lane owns some positions of every batch in its
window and permutes its rows among them. So a host that reads some positions of each batch reads
whole lanes, which are long runs in storage.

Stored checkpoints depend on these constants and this arithmetic.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lancefeed_core.arrays import Indices, ascends, ceil_div, running_total
from lancefeed_core.order.permutation import derive_key, permute, uniform_permutation
from lancefeed_core.order.shuffle import Shuffling
from lancefeed_core.order.stage import Level
from lancefeed_core.order.windows import Windows

_BLOCKS_PER_WINDOW = 128
_LANES = 64
_SMALL_WINDOW_ROWS = 16384


@dataclass(frozen=True)
class Shuffle(Shuffling):
    seed: int
    reshuffle: bool
    exact: bool
    window_rows: int

    def permuted(self, at: Level, positions: Indices, key: int) -> Indices:
        windows = self.cut(at)
        if self.exact:
            return permute(positions, windows.rows, key)
        dealt = _dealt(positions, windows, key)
        return permute_blocks(dealt, windows.rows, _block_rows(windows), key)

    def cut(self, at: Level) -> Windows:
        return Windows(at.length or 0, self.window_rows, self.batch_rows_known(at))

    def windows(self, at: Level) -> Windows | None:
        windows = self.cut(at)
        return None if self.exact and windows.count > 1 else windows

    def run_rows(self, at: Level, splits: int) -> int:
        windows = self.cut(at)
        has_own_lanes = splits <= min(_LANES, windows.batch_rows) and not self.is_one_window(at)
        return _block_rows(windows) if has_own_lanes else 1

    def places(self, at: Level, rows: int) -> int:
        if self.exact or self.is_one_window(at):
            return rows
        batch_rows = self.batch_rows_known(at)
        lanes = min(_LANES, batch_rows)
        blocks = min(lanes, ceil_div(rows * lanes, batch_rows)) * _BLOCKS_PER_WINDOW / lanes
        return round(blocks * (1 - (1 - 1 / blocks) ** rows))

    def describe(self) -> str:
        method = "exactly" if self.exact else f"in windows of up to {self.window_rows:,} rows"
        return f"shuffle {method}, {self._seeding()}"


def _dealt(positions: Indices, windows: Windows, key: int) -> Indices:
    by_position = None if ascends(positions) else np.argsort(positions, kind="stable")
    ascending = positions if by_position is None else positions[by_position]
    dealt = np.empty_like(positions)
    done = 0
    while done < len(ascending):
        window = windows.holding(int(ascending[done]))
        start, stop = windows.start(window), windows.start(window + 1)
        end = int(np.searchsorted(ascending, stop))
        dealt[slice(done, end) if by_position is None else by_position[done:end]] = start + _deal(
            ascending[done:end] - start, stop - start, windows.batch_rows, derive_key(key, window)
        )
        done = end
    return dealt


def _deal(positions: Indices, rows: int, batch_rows: int, key: int) -> Indices:
    """Maps positions in one window to its rows, lane by lane."""
    if rows <= _SMALL_WINDOW_ROWS and batch_rows <= rows:
        return _small_window(rows, batch_rows, key)[positions]
    return _deal_afresh(positions, rows, batch_rows, key)


@lru_cache(64)  # large rows are read a few at a time, and each read would permute every lane
def _small_window(rows: int, batch_rows: int, key: int) -> Indices:
    return _deal_afresh(np.arange(rows), rows, batch_rows, key)


def _deal_afresh(positions: Indices, rows: int, batch_rows: int, key: int) -> Indices:
    lanes = min(_LANES, batch_rows)
    edges = np.arange(lanes + 1) * batch_rows // lanes
    widths = np.diff(edges)
    full_batches, rest = divmod(rows, batch_rows)
    sizes = full_batches * widths + np.clip(rest - edges[:-1], 0, widths)
    starts = running_total(sizes)

    def rows_of(lane: int) -> Indices:
        return starts[lane] + uniform_permutation(int(sizes[lane]), derive_key(key, lane))

    if 2 * len(positions) > rows and batch_rows <= rows:  # most of a window: lay all of it out
        grid = np.empty((full_batches + 1, batch_rows), np.int64)
        for index, (left, width) in enumerate(zip(edges.tolist(), widths.tolist(), strict=False)):
            whole, last = np.split(rows_of(index), [full_batches * width])
            grid[:-1, left : left + width] = whole.reshape(-1, width)
            grid[-1, left : left + len(last)] = last
        return grid.reshape(-1)[positions]
    batch, column = np.divmod(positions, batch_rows)
    lane = np.repeat(np.arange(lanes), widths)[column]
    slot = (starts[:-1] - edges[:-1])[lane] + batch * widths[lane] + column
    table = np.empty(rows, np.int64)
    for index in np.flatnonzero(np.bincount(lane)).tolist():
        table[starts[index] : starts[index + 1]] = rows_of(index)
    return table[slot]


def _block_rows(windows: Windows) -> int:
    return max(1, windows.rows // windows.count // _BLOCKS_PER_WINDOW)


def permute_blocks(positions: Indices, rows: int, block_rows: int, key: int) -> Indices:
    whole_blocks = rows // block_rows
    block = positions // block_rows
    first, last = int(block.min()), int(block.max())
    # Positions nearly always lie in a few blocks: permute those once, not once for each row.
    tabulate = last - first < len(block)
    blocks = np.arange(first, last + 1) if tabulate else block
    moved, whole = blocks.copy(), blocks < whole_blocks  # the short last block stays where it is
    moved[whole] = permute(moved[whole], whole_blocks, derive_key(key, "blocks"))
    # The rotation moves every block's edges, and the short block, from epoch to epoch.
    shifts = (moved - blocks) * block_rows + derive_key(key, "rotation") % rows
    found = shifts[block - first] if tabulate else shifts
    found += positions
    found[found >= rows] -= rows
    return found
