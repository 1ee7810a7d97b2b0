"""Rows that are drawn by weight: the same number in each epoch, and each within one of its weight.

A row comes once for each whole unit of its weight. The fractions are laid end to end, jumbled
inside each block of rows, and a comb with evenly spaced teeth picks among them. Only the totals of
the blocks are kept.

Stored states depend on these constants and this arithmetic.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from lancefeed_core.arrays import Indices, distinct_and_places, groups, running_total
from lancefeed_core.order.located import COPY, Located
from lancefeed_core.order.permutation import derive_key, scramble, uniform_permutation

BLOCK_ROWS = 128
MAX_WEIGHT = 1_000_000
_ONE = 1 << 30
_BLOCKS_AT_ONCE = 512  # so many stay in the CPU's cache
_TOLERANCE = 1e-6

Weights = Callable[[Indices], np.ndarray]  # of some blocks, with shape [blocks, BLOCK_ROWS]


class Totals(NamedTuple):
    """Holds the sums of the weights in each block."""

    wholes: Indices
    fractions: Indices
    largest: Indices  # fraction

    @classmethod
    def of(cls, weights: np.ndarray) -> "Totals":
        wholes, fractions = _parts(weights)
        sums = wholes.sum(axis=1, dtype=np.int64)
        if fractions is None:
            return cls(sums, np.zeros_like(sums), np.zeros_like(sums))
        return cls(sums, fractions.sum(axis=1), fractions.max(axis=1))

    @classmethod
    def joined(cls, parts: Iterable["Totals"]) -> "Totals":
        return cls(*map(np.concatenate, zip(*parts, [np.zeros(0, np.int64)] * 3, strict=True)))


class Comb:
    """Rows in their order, each beside its copies. Each stratum of blocks has a fixed count."""

    def __init__(self, weights: Weights, totals: Totals, strata: Indices, owed: float = 0) -> None:
        """Lays the draws out over the blocks.

        `strata` has the first block of each, and then the end. `owed` is what rounding has left of
        an earlier comb's weights.
        """
        self._weights, self._strata = weights, strata
        self._wholes, self._fractions = map(running_total, totals[:2])
        self._sums, teeth = np.diff(self._fractions[strata]), []
        for first, stop, total in zip(strata, strata[1:], self._sums / _ONE, strict=False):
            count = max(0, round(owed + total)) if total else 0
            largest = totals.largest[first:stop].max(initial=0) / _ONE
            if count * largest > total * (1 + _TOLERANCE):  # two teeth would fall on one row
                count = int(total)
            teeth.append(count)
            owed += total - count
        self._teeth, self.owed = np.array(teeth, np.int64), owed
        self.counts = np.diff(self._wholes[strata]) + self._teeth
        self.count = int(self.counts.sum())
        self.nbytes = 6 * self._wholes.nbytes

    def at(self, positions: Indices, key: int) -> tuple[Indices, Indices]:
        """Returns the row at each ascending position, and which of that row's copies it is."""
        starts = _starts(self, key) if self._teeth.any() else self._wholes
        holders = starts.searchsorted(positions, "right") - 1
        is_first = np.diff(holders, prepend=-1) > 0
        blocks, turns = holders[is_first], np.cumsum(is_first) - 1
        rows, copies = np.empty_like(positions), np.empty_like(positions)
        for group, part in groups(turns // _BLOCKS_AT_ONCE):
            some = blocks[group * _BLOCKS_AT_ONCE : (group + 1) * _BLOCKS_AT_ONCE]
            times = self.times(some, key).ravel()
            before = running_total(starts[some + 1] - starts[some])
            own = turns[part] - group * _BLOCKS_AT_ONCE
            wanted = positions[part] + (before[:-1] - starts[some])[own]
            if len(drawn := np.flatnonzero(times)) == before[-1]:
                found, copies[part] = drawn[wanted], 0
            else:
                ends = running_total(times[drawn])
                among = ends.searchsorted(wanted, "right") - 1
                found, copies[part] = drawn[among], wanted - ends[among]
            rows[part] = found + (holders[part] - own) * BLOCK_ROWS
        return rows, copies

    def times(self, blocks: Indices, key: int) -> np.ndarray:
        """Returns how often each row of these blocks comes."""
        wholes, fractions = _parts(self._weights(blocks))
        if fractions is None or not self._teeth.any():
            return wholes
        turns = scramble(blocks.view(np.uint64), key).view(np.int64) & (BLOCK_ROWS - 1)
        jumbled = uniform_permutation(BLOCK_ROWS, key) ^ turns[:, None]
        jumbled += np.arange(len(blocks))[:, None] * BLOCK_ROWS
        ends = np.zeros((len(blocks), BLOCK_ROWS + 1), np.int64)
        np.cumsum(fractions.take(jumbled), axis=1, out=ends[:, 1:])
        ends += self._fractions[blocks, None]
        picked = np.empty(wholes.size, np.int64)
        picked[jumbled] = np.diff(self._teeth_before(ends, self._stratum_of(blocks)[:, None], key))
        return wholes + picked.reshape(wholes.shape)

    def _stratum_of(self, blocks: Indices) -> Indices:
        return self._strata.searchsorted(blocks, "right") - 1

    def _teeth_before(self, fractions: Indices, strata: Indices, key: int) -> np.ndarray:
        """Counts the draws that fall before these fractions, inside their strata."""
        phases = (
            scramble(strata.view(np.uint64), derive_key(key, "phase")) >> np.uint64(44)
        ) / 2**20
        shares = (fractions - self._fractions[self._strata[strata]]) / np.maximum(
            1, self._sums[strata]
        )
        return np.ceil(shares * self._teeth[strata] - phases)


@lru_cache(4)
def _starts(comb: Comb, key: int) -> Indices:
    """Returns where each block's positions start, and then their end."""
    strata = comb._stratum_of(np.arange(len(comb._wholes) - 1))
    teeth = comb._teeth_before(comb._fractions[:-1], strata, key).astype(np.int64)
    return np.append(comb._wholes[:-1] + teeth + running_total(comb._teeth)[strata], comb.count)


@dataclass(frozen=True, eq=False)
class Draws:
    """Lists an epoch's drawn rows.

    Each drawn row's first copy comes first, and then the further ones in several laps through the
    table. So a shuffle, which keeps neighbours in one window, takes a row's copies far apart.
    """

    firsts: Comb
    extras: Comb
    laps: int
    members: np.ndarray | None = None  # the row at each place, if they are sorted into strata

    @classmethod
    def of(
        cls,
        weights: Weights,
        blocks: int,
        strata: Indices | None = None,
        members: np.ndarray | None = None,
    ) -> "Draws":
        def first(own: np.ndarray) -> np.ndarray:
            return np.minimum(own, 1)

        def further(own: np.ndarray) -> np.ndarray:
            return own - np.minimum(own, 1)

        firsts, extras, squares = [], [], 0
        for some in in_parts(blocks):
            firsts.append(Totals.of(first(own := weights(some))))
            if own.max() > 1:
                extras.append(Totals.of(more := further(own)))
                squares += int(np.square(more.astype(np.int64)).sum())
            else:
                extras.append(Totals(*[np.zeros_like(some)] * 3))
        strata, totals = np.array([0, blocks]) if strata is None else strata, Totals.joined(extras)
        once = Comb(lambda some: first(weights(some)), Totals.joined(firsts), strata)
        again = Comb(lambda some: further(weights(some)), totals, strata, once.owed)
        # As many laps as the row of a typical extra copy has such copies.
        return cls(once, again, max(1, squares // max(1, int(totals.wholes.sum()))), members)

    @cached_property
    def count(self) -> int:
        return self.firsts.count + self.extras.count

    @property
    def counts(self) -> Indices:
        """Counts the draws in each stratum."""
        return self.firsts.counts + self.extras.counts

    @property
    def nbytes(self) -> int:
        return 2 * self.firsts.nbytes + (0 if self.members is None else self.members.nbytes)

    def locate(self, positions: Indices, key: int) -> Located:
        firsts, is_extra = self.firsts.count, positions >= self.firsts.count
        wanted = positions.copy()
        wanted[is_extra] = firsts + self._in_laps(positions[is_extra] - firsts)
        distinct, places = distinct_and_places(wanted)
        cut = int(distinct.searchsorted(firsts))
        rows = np.append(
            self.firsts.at(distinct[:cut], key)[0],
            self.extras.at(distinct[cut:] - firsts, derive_key(key, "extras"))[0],
        )
        rows = rows if self.members is None else self.members[rows].astype(np.int64)
        added = {COPY: (positions + 1) * is_extra} if self.extras.count else {}
        return Located(rows[places], added=added)

    def times(self, rows: int, key: int) -> np.ndarray:
        """Returns how often each of all the rows comes."""
        found = np.zeros(rows + BLOCK_ROWS, np.uint8)
        for some in in_parts(len(self.firsts._wholes) - 1):
            own = self.firsts.times(some, key) + self.extras.times(some, derive_key(key, "extras"))
            found = widened(found, int(own.max()) + 1)
            places = slice(some[0] * BLOCK_ROWS, (some[-1] + 1) * BLOCK_ROWS)
            found[places if self.members is None else self.members[places]] = own.ravel()
        return found[:rows]

    def _in_laps(self, positions: Indices) -> Indices:
        short, longer = divmod(self.extras.count, self.laps)
        laps = np.maximum(positions // (short + 1), (positions - longer) // max(1, short))
        return (positions - laps * short - np.minimum(laps, longer)) * self.laps + laps


def in_parts(blocks: int) -> Iterator[Indices]:
    for first in range(0, blocks, 8 * _BLOCKS_AT_ONCE):
        yield np.arange(first, min(blocks, first + 8 * _BLOCKS_AT_ONCE))


def widened(numbers: np.ndarray, most: int) -> np.ndarray:
    return numbers.astype(np.promote_types(numbers.dtype, np.min_scalar_type(most)), copy=False)


def in_blocks(values: np.ndarray) -> Weights:
    """Serves weights by block, for values that are all at hand."""
    whole = len(values) // BLOCK_ROWS
    body = values[: whole * BLOCK_ROWS].reshape(whole, BLOCK_ROWS)
    tail = np.pad(values[whole * BLOCK_ROWS :], (0, BLOCK_ROWS - len(values) % BLOCK_ROWS))

    def of(blocks: Indices) -> np.ndarray:
        return body.take(blocks, 0) if blocks[-1] < whole else np.vstack([body[blocks[:-1]], tail])

    return of


def _parts(weights: np.ndarray) -> tuple[np.ndarray, Indices | None]:
    if weights.dtype.kind != "f":
        return weights, None
    fixed = (weights.astype(np.float64) * _ONE + 0.5).astype(np.int64)
    return fixed >> 30, fixed & (_ONE - 1)
