"""`mix(schedule=...)`: a mix for each phase. Stored states depend on this arithmetic."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from lancefeed_core.arrays import Indices
from lancefeed_core.order.mix import MAX_SOURCES, Mix, Tree, as_shares, tree_of
from lancefeed_core.order.permutation import derive_key
from lancefeed_core.order.stage import MAX_POSITION

MAX_WEIGHTS = 1 << 16  # in all phases together


@dataclass(frozen=True)
class Schedule(Mix):
    """`weights` has those of each phase in turn."""

    starts: tuple[int, ...] = (0,)

    @property
    def sources(self) -> int:
        return len(self.weights) // len(self.starts)

    @property
    def share(self) -> float:
        phases = map(self._weights_in, range(len(self.starts)))
        return max(weights[self.source or 0] / sum(weights) for weights in phases)

    def deal(self, positions: Indices) -> tuple[Indices, Indices]:
        phases = np.searchsorted(self.starts, positions, "right") - 1
        sources, own = np.empty_like(positions), np.empty_like(positions)
        for phase in np.flatnonzero(np.bincount(phases)).tolist():
            its = phases == phase
            sources[its], within = self._tree(phase).deal(positions[its] - self.starts[phase])
            own[its] = self._counts_before[phase][sources[its]] + within
        return sources, own

    def counts(self, positions: int) -> list[int]:
        phase = int(np.searchsorted(self.starts, positions, "right")) - 1
        within = self._tree(phase).counts(positions - self.starts[phase])
        return (self._counts_before[phase] + within).tolist()

    def check_weights(self) -> None:
        edges = [*self.starts, MAX_POSITION]
        if edges[0] or not all(start < stop for start, stop in pairwise(edges)):
            raise ValueError("a schedule's phases start at ascending rows, from 0")
        is_whole = self.sources * len(self.starts) == len(self.weights)
        if not (is_whole and len(self.weights) <= MAX_WEIGHTS and 1 <= self.sources <= MAX_SOURCES):
            raise ValueError(
                f"a schedule has a weight for each source in each phase, for 1 to {MAX_SOURCES:,} "
                f"sources, and at most {MAX_WEIGHTS:,} in all"
            )
        if not all(any(self._weights_in(phase)) for phase in range(len(self.starts))):
            raise ValueError("in each phase of a schedule, some source has a weight above 0")

    def describe(self) -> str:
        later = (
            f"from row {start:,} {as_shares(self._weights_in(phase))}"
            for phase, start in enumerate(self.starts)
        )
        return f"mix {'; '.join(later)}; seed {self.seed}"

    def _weights_in(self, phase: int) -> tuple[int, ...]:
        return self.weights[phase * self.sources : (phase + 1) * self.sources]

    def _tree(self, phase: int) -> Tree:
        return tree_of(self._weights_in(phase), seed_from(self.seed, self.starts[phase]))

    @property
    def _counts_before(self) -> np.ndarray:
        return _counts_before(Schedule(self.weights, self.seed, None, self.starts))


@lru_cache(maxsize=16)
def _counts_before(schedule: Schedule) -> np.ndarray:
    """Returns what each source has given when each phase starts."""
    sizes = (stop - start for start, stop in pairwise(schedule.starts))
    counts = [schedule._tree(phase).counts(size) for phase, size in enumerate(sizes)]
    return np.cumsum([[0] * schedule.sources, *counts], axis=0, dtype=np.int64)


def seed_from(seed: int, rows: int) -> int:
    """Returns the seed of a mix that takes over after some rows.

    With one seed, short ones would all skip the same rare sources.
    """
    return derive_key(seed, "from", rows) >> 1 if rows else seed
