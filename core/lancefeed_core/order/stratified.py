"""`shuffle`: batches as mixed as a uniform shuffle's, from reads that are still long.

The rows are rotated and cut into stretches. A window takes one block from each stretch, and cuts
it into runs. The positions come in rounds of whole batches, and each position of a round follows
one run through the window. So any part of a batch draws on as many stretches as it can, and a host
that has the same positions in each batch reads only its own runs.

Storage gives a narrow column about 1,000 values at a time, which is more than a block. So a few
windows in a row have neighbouring blocks, and a worker with the room reads them together.

Stored states depend on these constants and this arithmetic.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from lancefeed_core.arrays import Indices, ascends, ceil_div, groups, running_total
from lancefeed_core.order.permutation import derive_key, draws_below, permute, uniform_permutation
from lancefeed_core.order.shuffle import ASSUMED_BATCH_ROWS, Shuffling, check_spread
from lancefeed_core.order.stage import Level
from lancefeed_core.order.windows import Windows

_STRETCHES = 1024
_ADJACENT_WINDOWS = 4
_LARGE_ROWS_IN_WINDOW = 2560  # of 32 kB each, which is a long read by itself
_LONG_RUN_ROWS = 32


@dataclass(frozen=True)
class Stratified(Shuffling):
    seed: int
    reshuffle: bool
    exact: bool
    window_rows: int
    spread: int = 0  # the stretches, unless it is 0

    def check(self, at: Level) -> None:
        super().check(at)
        check_spread(self.spread or _STRETCHES)

    def is_one_window(self, at: Level) -> bool:
        return (at.length or 0) <= max(self.window_rows, self._round_rows(at))

    def permuted(self, at: Level, positions: Indices, key: int) -> Indices:
        rows = at.length or 0
        if self._is_uniform:
            return permute(positions, rows, key)
        epoch = _epoch(rows, self._stretches, self._round_rows(at), self._rounds(at), key)
        windows, within = np.divmod(positions, epoch.window_rows)
        by_window = None if ascends(positions) else np.argsort(windows, kind="stable")
        found = np.empty_like(positions)
        for window, part in groups(windows if by_window is None else windows[by_window]):
            own = part if by_window is None else by_window[part]
            found[own] = epoch.rows_at(window, within[own])
        return found

    def cut(self, at: Level) -> Windows:
        rows = at.length or 0
        size = rows if self.is_one_window(at) else self._rounds(at) * self._round_rows(at)
        return Windows(rows, max(1, size), max(1, size))

    def windows(self, at: Level) -> Windows | None:
        return None if self._is_uniform and not self.is_one_window(at) else self.cut(at)

    def run_rows(self, at: Level, splits: int) -> int:
        batch_rows = next((stage.batch_rows for stage in at.later if stage.batch_rows), 1)
        if self._is_uniform or self.is_one_window(at) or self._round_rows(at) % batch_rows:
            return 1
        return self._rounds(at) * max(1, batch_rows // splits // self._stretches)

    def places(self, at: Level, rows: int) -> int:
        return rows if self._is_uniform or self.is_one_window(at) else min(rows, self._stretches)

    def block_rows(self, at: Level) -> list[int]:
        if self._is_uniform or self.is_one_window(at):
            return []
        rows = self._rounds(at) * self._round_rows(at) // self._stretches
        return [rows << doubled for doubled in range(_ADJACENT_WINDOWS.bit_length())]

    def describe(self) -> str:
        method = "exactly" if self._is_uniform else f"from {self._stretches:,} stretches"
        return f"shuffle {method}, {self._seeding()}"

    @property
    def _is_uniform(self) -> bool:
        return self.exact or self.window_rows <= _LARGE_ROWS_IN_WINDOW

    @property
    def _stretches(self) -> int:
        return self.spread or _STRETCHES

    def _round_rows(self, at: Level) -> int:
        batch_rows = self.batch_rows_known(at)
        batch_rows = ASSUMED_BATCH_ROWS if batch_rows == 1 else batch_rows
        return ceil_div(self._stretches, batch_rows) * batch_rows

    def _rounds(self, at: Level) -> int:
        """Counts the rounds in each window but the last, which has what is left."""
        rounds = ceil_div(at.length or 1, self._round_rows(at))
        most = max(1, self.window_rows // self._round_rows(at))
        return ceil_div(rounds, ceil_div(rounds, most))


@dataclass(frozen=True)
class _Epoch:
    """A round has a slot for each of its positions, and each stretch owns neighbouring slots."""

    rows: int
    stretches: int
    round_rows: int
    rounds: int
    key: int

    @property
    def window_rows(self) -> int:
        return self.rounds * self.round_rows

    def rows_at(self, window: int, positions: Indices) -> Indices:
        slots = self._slots(window)
        if window < self._whole_windows:
            starts, sizes = self._runs(window)[slots], np.full_like(slots, self.rounds)
        else:
            starts, sizes = self._last_runs[slots], self._last_sizes[slots]
        key, (done, columns) = derive_key(self.key, window), np.divmod(positions, self.round_rows)
        # Each run is walked in a jumbled order, from a place of its own. Rows that alternate
        # between labels would otherwise give a whole batch the same one.
        least = int(sizes.min())
        found = np.append(uniform_permutation(least, derive_key(key, "walk")), least)[done]
        found += draws_below(np.maximum(1, sizes), derive_key(key, "turns"))[columns]
        found %= sizes[columns]
        found += ((starts + derive_key(self.key, "rotation") % self.rows) % self.rows)[columns]
        found[found >= self.rows] -= self.rows
        return found

    def _slots(self, window: int) -> Indices:
        """Returns the slot of each position of a round.

        They go through all the stretches, and then again.
        """
        deal = window // 2 if self.rounds >= _LONG_RUN_ROWS else window  # for narrow rows, as above
        jumbled = uniform_permutation(self.round_rows, derive_key(self.key, deal, "slots"))
        return jumbled[np.argsort(self._laps[jumbled], kind="stable")]

    def _runs(self, window: int) -> Indices:
        """Returns where each slot's run starts.

        Each stretch goes through its blocks from another one.
        """
        whole, owners = self._whole_windows, self._owners
        turns = draws_below(np.full(self.stretches, whole), derive_key(self.key, "turns"))
        group, place = divmod(window, _ADJACENT_WINDOWS)
        if group < (count := whole // _ADJACENT_WINDOWS):
            group = int(permute(np.array([group]), count, derive_key(self.key, "blocks"))[0])
        blocks = (group * _ADJACENT_WINDOWS + place + turns) % whole
        starts = self._starts + blocks * self.rounds * np.diff(self._first_slots)
        starts += (blocks >= self._blocks_before_last) * np.diff(
            self._last_before[self._first_slots]
        )
        return starts[owners] + self._laps * self.rounds

    @cached_property
    def _last_runs(self) -> Indices:
        """Returns where the runs of the last window start.

        The last window is short, and so are its blocks. They lie anywhere among the others.
        """
        starts = self._starts + self._blocks_before_last * self.rounds * np.diff(self._first_slots)
        starts -= self._last_before[self._first_slots[:-1]]
        return starts[self._owners] + self._last_before[:-1]

    @cached_property
    def _last_sizes(self) -> Indices:
        rounds, rest = divmod(self.rows % self.window_rows, self.round_rows)
        sizes = np.full(self.round_rows, rounds)
        sizes[self._slots(self._whole_windows)[:rest]] += 1
        return sizes

    @cached_property
    def _last_before(self) -> Indices:
        return running_total(self._last_sizes)

    @cached_property
    def _blocks_before_last(self) -> Indices:
        places = np.full(self.stretches, self._whole_windows + 1)
        return draws_below(places, derive_key(self.key, "last"))

    @cached_property
    def _starts(self) -> Indices:
        """Returns where each stretch starts."""
        slots = self._first_slots[:-1]
        return slots * self._whole_windows * self.rounds + self._last_before[slots]

    @property
    def _whole_windows(self) -> int:
        return self.rows // self.window_rows

    @cached_property
    def _first_slots(self) -> Indices:
        return np.arange(self.stretches + 1) * self.round_rows // self.stretches

    @cached_property
    def _owners(self) -> Indices:
        return np.repeat(np.arange(self.stretches), np.diff(self._first_slots))

    @cached_property
    def _laps(self) -> Indices:
        """Returns each slot's place among the slots of its stretch."""
        return np.arange(self.round_rows) - self._first_slots[self._owners]


_epoch = lru_cache(8)(_Epoch)
