"""The windowed shuffle: well mixed batches from long reads.

The rows are rotated, cut into blocks, and the blocks permuted. That sequence is cut into windows
of whole batches, and each window into lanes. A lane owns some positions of every batch in its
window and permutes its rows among them. So a host that reads some positions of each batch reads
whole lanes, which are long runs in storage.

Stored checkpoints depend on these constants and this arithmetic.
"""

from dataclasses import dataclass

import numpy as np

from lancefeed_core.arrays import Indices, ceil_div, even_part, running_total
from lancefeed_core.order.permutation import derive_key, permute, uniform_permutation

MAX_WINDOW_ROWS = 1 << 19
_MIN_WINDOW_ROWS = 1024
_WINDOW_STORED_BYTES = 80 << 20
_BLOCKS_PER_WINDOW = 128
_LANES = 64


def window_rows_for(stored_bytes: int, rows: int) -> int:
    fitting = _WINDOW_STORED_BYTES * rows // max(1, stored_bytes)
    return min(MAX_WINDOW_ROWS, max(_MIN_WINDOW_ROWS, fitting))


@dataclass(frozen=True)
class Windows:
    """Cuts `rows` into windows of nearly equal size, each a whole number of batches."""

    rows: int
    window_rows: int
    batch_rows: int

    @property
    def batches(self) -> int:
        return ceil_div(self.rows, self.batch_rows)

    @property
    def count(self) -> int:
        return min(self.batches, ceil_div(self.rows, self.window_rows))

    def start(self, window: int) -> int:
        return min(self.rows, window * self.batches // self.count * self.batch_rows)

    def holding(self, position: int) -> int:
        return even_part(self.batches, self.count, position // self.batch_rows)


def shuffle(positions: Indices, windows: Windows, key: int, exact: bool) -> Indices:
    """The input row at each of these positions of the shuffled order."""
    if windows.rows <= windows.window_rows:
        return uniform_permutation(windows.rows, key)[positions]
    if exact:
        return permute(positions, windows.rows, key)
    by_position = np.argsort(positions, kind="stable")
    ascending = positions[by_position]
    dealt = np.empty_like(positions)
    done = 0
    while done < len(ascending):
        window = windows.holding(int(ascending[done]))
        start, stop = windows.start(window), windows.start(window + 1)
        end = int(np.searchsorted(ascending, stop))
        dealt[by_position[done:end]] = start + _deal(
            ascending[done:end] - start, stop - start, windows.batch_rows, derive_key(key, window)
        )
        done = end
    return _permute_blocks(dealt, windows, key)


def _deal(positions: Indices, rows: int, batch_rows: int, key: int) -> Indices:
    """Maps positions in one window to its rows, lane by lane."""
    lanes = min(_LANES, batch_rows)
    edges = np.arange(lanes + 1) * batch_rows // lanes
    widths = np.diff(edges)
    full_batches, rest = divmod(rows, batch_rows)
    sizes = full_batches * widths + np.clip(rest - edges[:-1], 0, widths)
    starts = running_total(sizes)

    batch, column = np.divmod(positions, batch_rows)
    lane = np.repeat(np.arange(lanes), widths)[column]
    slot = (starts[:-1] - edges[:-1])[lane] + batch * widths[lane] + column
    table = np.empty(rows, np.int64)
    for index in np.flatnonzero(np.bincount(lane)).tolist():
        within = uniform_permutation(int(sizes[index]), derive_key(key, index))
        table[starts[index] : starts[index + 1]] = starts[index] + within
    return table[slot]


def _permute_blocks(positions: Indices, windows: Windows, key: int) -> Indices:
    rows = windows.rows
    block_rows = max(1, rows // windows.count // _BLOCKS_PER_WINDOW)
    whole_blocks = rows // block_rows
    block, within = np.divmod(positions, block_rows)
    first, last = int(block.min()), int(block.max())
    # Positions nearly always lie in a few blocks: permute those once, not once for each row.
    tabulate = last - first < len(block)
    moved = np.arange(first, last + 1) if tabulate else block
    whole = moved < whole_blocks  # the short last block stays where it is
    moved[whole] = permute(moved[whole], whole_blocks, derive_key(key, "blocks"))
    if tabulate:
        moved = moved[block - first]
    # The rotation moves every block's edges, and the short block, from epoch to epoch.
    rotation = derive_key(key, "rotation") % rows
    return (moved * block_rows + within + rotation) % rows
