"""`shuffle`: well mixed batches from long reads.

The rows are rotated, cut into blocks, and the blocks permuted. That sequence is cut into windows
of whole batches, and each window into lanes. A lane owns some positions of every batch in its
window and permutes its rows among them. So a host that reads some positions of each batch reads
whole lanes, which are long runs in storage.

Stored checkpoints depend on these constants and this arithmetic.
"""

from dataclasses import dataclass

import numpy as np

from lancefeed_core.arrays import Indices, running_total
from lancefeed_core.order.permutation import derive_key, permute, uniform_permutation
from lancefeed_core.order.stage import Level, Stage, check_before_batch
from lancefeed_core.order.windows import MAX_WINDOW_ROWS, Windows

_BLOCKS_PER_WINDOW = 128
_LANES = 64


@dataclass(frozen=True)
class Shuffle(Stage):
    seed: int
    reshuffle: bool
    exact: bool
    window_rows: int

    @property
    def shuffle_seed(self) -> int:
        return self.seed

    def length(self, inner: int | None) -> int | None:
        return inner

    def check(self, at: Level) -> None:
        check_before_batch(at)
        if at.inner.is_mixed:
            raise ValueError("a mix cannot be shuffled: shuffle each of its sources")
        if at.inner.length is None:
            raise ValueError("an endless dataset cannot be shuffled: put shuffle() before repeat()")
        if not 1 <= self.window_rows <= MAX_WINDOW_ROWS:
            raise ValueError(f"a shuffle window has 1 to {MAX_WINDOW_ROWS:,} rows")

    def locate(self, at: Level, positions: Indices, epoch: int) -> Indices:
        key = derive_key(self.seed, epoch + at.table.first_epoch if self.reshuffle else 0)
        return at.inner.locate(_shuffled(positions, self._windows(at), key, self.exact), epoch)

    def windows(self, at: Level) -> Windows | None:
        windows = self._windows(at)
        return None if self.exact and windows.count > 1 else windows

    def window_span(self, at: Level, position: int, merged: int) -> tuple[int, int]:
        windows = self._windows(at)
        first = windows.holding(position) // merged * merged
        return windows.start(first), windows.start(first + merged)

    def varies_by_epoch(self, at: Level) -> bool:
        return self.reshuffle or at.inner.varies_by_epoch

    def describe(self) -> str:
        method = "exactly" if self.exact else f"in windows of up to {self.window_rows:,} rows"
        return f"shuffle {method}, seed {self.seed}{'' if self.reshuffle else ', once'}"

    def _windows(self, at: Level) -> Windows:
        # Lanes make the order depend on the batch size. That must not happen where a program can
        # rely on the order of rows: when it is the same in every epoch, or when take, skip or
        # shard cut it up. There the shuffle has one lane.
        batch_rows = at.coming_batch_rows if self.reshuffle else 1
        return Windows(at.inner.length or 0, self.window_rows, batch_rows)


def _shuffled(positions: Indices, windows: Windows, key: int, exact: bool) -> Indices:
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
