"""`mix`: which source each position draws on, in exact proportions and with no state.

The sources are the leaves of a Huffman tree. Each node deals its positions to its two children as
evenly as whole numbers allow, so any stretch of positions holds the weights to about a row.

Stored states depend on this arithmetic.
"""

import heapq
from collections.abc import Iterator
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
_BITS = np.uint64(32)


@dataclass(frozen=True)
class _Node:
    sources: frozenset[int]
    children: tuple["_Node", ...] = ()
    first_share: int = 0  # of 2**32
    phase: int = 0

    def deal(self, positions: Indices) -> list[tuple[np.ndarray, Indices]]:
        """For each child, which of the positions are its, and their positions there."""
        wide, share = positions.view(np.uint64), np.uint64(self.first_share)
        low = (wide & np.uint64(0xFFFFFFFF)) * share + np.uint64(self.phase)
        firsts_before = ((wide >> _BITS) * share + (low >> _BITS)).view(np.int64)
        is_first = (low & np.uint64(0xFFFFFFFF)) + share >> _BITS > 0
        return [
            (is_first, firsts_before[is_first]),
            (~is_first, (positions - firsts_before)[~is_first]),
        ]


@dataclass(frozen=True)
class Mix(Stage):
    """With no `source`, it gives each position's source in place of a row."""

    weights: tuple[int, ...]
    seed: int
    source: int | None = None

    def length(self, inner: int | None) -> None:
        return None

    def check(self, at: Level) -> None:
        check_before_batch(at)
        if at.inner.length is not None or at.inner.is_mixed:
            raise ValueError("each source of a mix is endless, and is not a mix itself")
        if not 1 <= len(self.weights) <= MAX_SOURCES or min(self.weights) < 1:
            raise ValueError(f"a mix has 1 to {MAX_SOURCES:,} sources, with weights above 0")
        if (self.source or 0) >= len(self.weights):
            raise ValueError("the mix has no such source")

    def locate(self, at: Level, positions: Indices, epoch: int) -> Located:
        turned = self._turned(at, positions)
        found = np.full_like(positions, OTHERS)
        for source, places, own in _dealt(_tree(self.weights, self.seed), turned, self.source):
            if self.source is None:
                found[places] = source
                continue
            located = at.inner.locate(own, epoch)
            found[places], which = located.numbers, np.zeros_like(found)
            which[places] = 0 if located.which_epoch is None else located.which_epoch
            return Located(found, located.epochs, which)
        return Located(found, (epoch,))

    def windows(self, at: Level) -> Windows | None:
        return None

    def window_span(self, at: Level, position: int, merged: int) -> tuple[int, int]:
        return position, position + 1

    @property
    def mixes(self) -> bool:
        return True

    def describe(self) -> str:
        shares = ", ".join(f"{weight / sum(self.weights):.4g}" for weight in self.weights)
        return f"mix {shares}, seed {self.seed}"

    def _turned(self, at: Level, positions: Indices) -> Indices:
        """Rotates each batch, or a rare source could fall to the same host in every step."""
        rows = at.coming_batch_rows
        batches, within = np.divmod(positions, rows)
        turns = scramble(batches.view(np.uint64), derive_key(self.seed, "turns")) % np.uint64(rows)
        return batches * rows + (within + turns.view(np.int64)) % rows


def _dealt(
    root: _Node, positions: Indices, only: int | None
) -> Iterator[tuple[int, Indices, Indices]]:
    """Each source that has any of the positions, which of them, and where they are in it."""
    pending = [(root, np.arange(len(positions)), positions)]
    while pending:
        node, places, own = pending.pop()
        if not len(own) or not (only is None or only in node.sources):
            continue
        if node.children:
            dealt = zip(node.children, node.deal(own), strict=True)
            pending += [(child, places[is_its], its) for child, (is_its, its) in dealt]
        else:
            yield min(node.sources), places, own


@lru_cache(maxsize=16)
def _tree(weights: tuple[int, ...], seed: int) -> _Node:
    heap = [(weight, index, _Node(frozenset([index]))) for index, weight in enumerate(weights)]
    heapq.heapify(heap)
    for number in range(len(weights), 2 * len(weights) - 1):
        (light, _, first), (heavy, _, second) = heapq.heappop(heap), heapq.heappop(heap)
        share, phase = max(1, (light << 32) // (light + heavy)), derive_key(seed, number) >> 32
        node = _Node(first.sources | second.sources, (first, second), share, phase)
        heapq.heappush(heap, (light + heavy, number, node))
    return heap[0][2]
