"""`shuffle(spread=k)` as it was in formats 2 and 3.

The rows are rotated, cut into short blocks, and the blocks permuted. That sequence is cut into
many streams, and each position of a batch takes the next row of one stream. So any part of
a batch has a place for each of its rows, up to k, and a host that follows its positions over many
steps reads runs.

Stored states depend on these constants and this arithmetic.
"""

from dataclasses import dataclass

import numpy as np

from lancefeed_core.arrays import Indices, ceil_div, running_total
from lancefeed_core.order.shuffle import ASSUMED_BATCH_ROWS, Shuffling, check_spread
from lancefeed_core.order.stage import MAX_POSITION, Level
from lancefeed_core.order.stored.lanes import permute_blocks
from lancefeed_core.order.windows import Windows

_LANES, _FEW_STREAMS = 64, 512
_BLOCKS_PER_WINDOW, _MIN_BLOCK_ROWS = 256, 32
_MIN_BLOCKS_PER_STREAM = 2
_NARROW_BLOCK_ROWS = 512


@dataclass(frozen=True)
class _Streams:
    """A round of positions is cut into lanes. A lane goes `turns` times through its streams."""

    round_rows: int
    per_lane: int
    turns: int

    @classmethod
    def fitting(cls, round_rows: int, per_lane: int, lanes: int) -> "_Streams":
        """Makes streams with at least that many lanes, if the round has room for them."""
        turns = 1
        while round_rows % (2 * per_lane * turns * lanes) == 0:
            turns *= 2
        return cls(round_rows, per_lane, turns)

    @property
    def count(self) -> int:
        return self.round_rows // self.turns

    def of(self, columns: Indices) -> tuple[Indices, Indices]:
        """Returns the stream at these places of a round, and which of its turns that is."""
        lane, within = np.divmod(columns, self.per_lane * self.turns)
        turn, own = np.divmod(within, self.per_lane)
        return lane * self.per_lane + own, turn


@dataclass(frozen=True)
class Spread(Shuffling):
    seed: int
    reshuffle: bool
    window_rows: int
    spread: int

    def check(self, at: Level) -> None:
        super().check(at)
        check_spread(self.spread)

    def permuted(self, at: Level, positions: Indices, key: int) -> Indices:
        rows, streams = at.length or 0, self._streams(at)
        rounds, rest = divmod(rows, streams.round_rows)
        in_last_round = np.bincount(streams.of(np.arange(rest))[0], minlength=streams.count)
        starts = running_total(rounds * streams.turns + in_last_round)
        done, columns = np.divmod(positions, streams.round_rows)
        stream, turn = streams.of(columns)
        dealt = starts[stream] + done * streams.turns + turn
        return permute_blocks(dealt, rows, self._block_rows(at), key)

    def cut(self, at: Level) -> Windows:
        """Cuts the rows into windows.

        Any steps can be read together. These are enough for whole blocks of each stream.
        """
        rows = 2 * self._streams(at).count * self._block_rows(at)
        return Windows(at.length or 0, max(self.window_rows, rows), at.coming_batch_rows)

    def run_rows(self, at: Level, splits: int) -> int:
        streams, batch_rows = self._streams(at), self._coming_rows(at)
        lane_rows = 1 if streams.turns == 1 else streams.per_lane * streams.turns
        if (
            self.is_one_window(at)
            or streams.round_rows % batch_rows
            or batch_rows // splits % lane_rows
        ):
            return 1
        # All the splits together would read shorter runs than these, in the memory that they get.
        block_rows = self._block_rows(at)
        return block_rows if block_rows < _NARROW_BLOCK_ROWS else MAX_POSITION

    def places(self, at: Level, rows: int) -> int:
        streams = self._streams(at)
        columns = np.arange(min(rows, streams.round_rows))
        return rows if self.is_one_window(at) else len(np.unique(streams.of(columns)[0]))

    def describe(self) -> str:
        return f"shuffle with spread {self.spread}, {self._seeding()}"

    def _coming_rows(self, at: Level) -> int:
        return next((stage.batch_rows for stage in at.later if stage.batch_rows), 1)

    def _streams(self, at: Level) -> _Streams:
        batch_rows = self.batch_rows_known(at)
        batch_rows = ASSUMED_BATCH_ROWS if batch_rows == 1 else batch_rows
        round_rows = ceil_div(self.spread, batch_rows) * batch_rows
        per_lane = 1 << (self.spread - 1).bit_length()
        many, block_rows = _Streams.fitting(round_rows, per_lane, _LANES), self._wanted_block_rows
        has_room = (at.length or 0) >= many.count * block_rows * _MIN_BLOCKS_PER_STREAM
        if has_room or block_rows < _NARROW_BLOCK_ROWS:
            return many
        # Storage cannot give short runs of narrow rows. So hosts take turns on fewer streams.
        return _Streams.fitting(round_rows, per_lane, min(_LANES, ceil_div(_FEW_STREAMS, per_lane)))

    @property
    def _wanted_block_rows(self) -> int:
        return max(_MIN_BLOCK_ROWS, self.window_rows // _BLOCKS_PER_WINDOW)

    def _block_rows(self, at: Level) -> int:
        fitting = (at.length or 0) // self._streams(at).count // _MIN_BLOCKS_PER_STREAM
        return max(1, min(self._wanted_block_rows, fitting))
