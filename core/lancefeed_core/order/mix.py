"""`mix`: which source each position draws on, in exact proportions and with no state.

The sources are the leaves of a Huffman tree. Each node deals its positions to its two children as
evenly as whole numbers allow, so any stretch of positions holds the weights to about a row.

Stored states depend on this arithmetic.
"""

import heapq
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lancefeed_core.arrays import Indices
from lancefeed_core.order.located import Located
from lancefeed_core.order.permutation import derive_key, scramble
from lancefeed_core.order.stage import Level, Stage, check_before_batch
from lancefeed_core.order.windows import Windows

MAX_SOURCES = 1024
TOTAL_WEIGHT = 1 << 40
OTHERS = -1  # in place of a row of another source
_CACHED_ROWS = 8192  # the arithmetic for so many stays in the CPU's cache
_BITS, _LOW = np.uint64(32), np.uint64(0xFFFFFFFF)


class Tree:
    """Nodes are numbered from the sources up, so the root is the last."""

    def __init__(self, weights: tuple[int, ...], seed: int, is_exact: bool = False) -> None:
        """Builds the tree that deals positions by weight.

        With `is_exact`, the weights are counts, and as many positions as their sum meet them
        exactly.
        """
        self._sources = len(weights)
        heap = [(weight, index) for index, weight in enumerate(weights) if weight]
        heapq.heapify(heap)
        nodes = [(leaf, leaf, 0, 0) for leaf in range(len(weights))]  # each deals all to itself
        while heap[1:]:
            (light, first), (heavy, second) = heapq.heappop(heap), heapq.heappop(heap)
            share, phase = max(1, (light << 32) // (light + heavy)), derive_key(seed, len(nodes))
            heapq.heappush(heap, (light + heavy, len(nodes)))
            phase = max(
                phase >> 32, light + heavy if is_exact else 0
            )  # it makes up for the rounding
            nodes.append((first, second, share, phase))  # the first's share is of 2**32
        self._root, self._nodes = heap[0][1], nodes
        self._children = np.array([(second, first) for first, second, _, _ in nodes]).ravel()
        self._shares, self._phases = np.array(nodes, np.uint64).T[2:].copy()

    def deal(self, positions: Indices) -> tuple[Indices, Indices]:
        """Returns each position's source, and its place among that source's positions."""
        if len(positions) > _CACHED_ROWS:
            starts = range(0, len(positions), _CACHED_ROWS)
            parts = [self.deal(positions[start : start + _CACHED_ROWS]) for start in starts]
            sources, places = map(np.concatenate, zip(*parts, strict=True))
            return sources, places
        nodes, own = np.full_like(positions, self._root), positions.astype(np.uint64)
        while nodes.max(initial=0) >= self._sources:
            share = self._shares.take(nodes)
            low = (own & _LOW) * share + self._phases.take(nodes)
            firsts_before = (own >> _BITS) * share + (low >> _BITS)
            is_first = ((low & _LOW) + share) >> _BITS
            own -= firsts_before
            own += (firsts_before - own) * is_first  # which is faster than np.where
            nodes = self._children.take(2 * nodes + is_first.view(np.int64))
        return nodes, own.view(np.int64)

    def counts(self, positions: int) -> list[int]:
        """Returns how many of the first positions each source has."""
        counts = [0] * len(self._nodes)
        counts[self._root] = positions
        for node in reversed(range(self._sources, len(counts))):
            first, second, share, phase = self._nodes[node]
            counts[first] = (counts[node] * share + phase) >> 32
            counts[second] = counts[node] - counts[first]
        return counts[: self._sources]


tree_of = lru_cache(maxsize=64)(Tree)


@dataclass(frozen=True)
class Mix(Stage):
    """Deals positions among the sources by their weights.

    With no `source`, it gives each position's source in place of a row.
    """

    weights: tuple[int, ...]
    seed: int
    source: int | None = None

    @property
    def sources(self) -> int:
        return len(self.weights)

    @property
    def share(self) -> float:
        """Returns the most of the rows that `source` has."""
        return self.weights[self.source or 0] / sum(self.weights)

    def deal(self, positions: Indices) -> tuple[Indices, Indices]:
        return tree_of(self.weights, self.seed).deal(positions)

    def counts(self, positions: int) -> list[int]:
        return tree_of(self.weights, self.seed).counts(positions)

    def length(self, inner: int | None) -> None:
        return None

    def check(self, at: Level) -> None:
        check_before_batch(at)
        if at.inner.length is not None or at.inner.is_mixed:
            raise ValueError("each source of a mix is endless, and is not a mix itself")
        self.check_weights()
        if (self.source or 0) >= self.sources:
            raise ValueError("the mix has no such source")

    def check_weights(self) -> None:
        if not 1 <= len(self.weights) <= MAX_SOURCES or min(self.weights) < 1:
            raise ValueError(f"a mix has 1 to {MAX_SOURCES:,} sources, with weights above 0")

    def locate(self, at: Level, positions: Indices, epoch: int) -> Located:
        sources, own = self.dealt(at, positions)
        if self.source is None:
            return Located(sources, (epoch,))
        places = np.flatnonzero(sources == self.source)
        return at.inner.locate(own[places], epoch).among(places, len(positions), OTHERS)

    def dealt(self, at: Level, positions: Indices) -> tuple[Indices, Indices]:
        """Deals these positions among the sources.

        Each batch is rotated, or a rare source could fall to the same host in every step.
        """
        rows = at.coming_batch_rows
        batches, within = np.divmod(positions, rows)
        turns = scramble(batches.view(np.uint64), derive_key(self.seed, "turns")) % np.uint64(rows)
        return self.deal(batches * rows + (within + turns.view(np.int64)) % rows)

    def windows(self, at: Level) -> Windows | None:
        return None

    def window_span(self, at: Level, position: int, merged: int) -> tuple[int, int]:
        return position, position + 1

    @property
    def mixes(self) -> bool:
        return True

    def describe(self) -> str:
        return f"mix {as_shares(self.weights)}, seed {self.seed}"


def as_shares(weights: tuple[int, ...]) -> str:
    total = sum(weights)
    return ", ".join(f"{weight / total:.4g}" for weight in weights)
