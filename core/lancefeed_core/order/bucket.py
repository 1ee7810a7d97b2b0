"""`batch(bucket_by=...)`: batches of rows with similar lengths.

The rows are cut into pools of whole batches. Each pool is sorted by length and cut into batches,
which are then permuted. Stored states depend on these constants and this arithmetic.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from lancefeed_core.arrays import Indices, groups
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.located import PADDED_SIZE, Located
from lancefeed_core.order.permutation import derive_key, uniform_permutation
from lancefeed_core.order.stage import Level
from lancefeed_core.order.windows import Windows
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_POOL_BATCHES = 2048
_MAX_POOL_ROWS = 1 << 21


@dataclass(frozen=True)
class Bucket(Batch):
    column: str = ""
    boundaries: tuple[int, ...] = ()

    @property
    def added_columns(self) -> tuple[str, ...]:
        return (*super().added_columns, *([PADDED_SIZE] if self.boundaries else []))

    @property
    def measured_column(self) -> str:
        return self.column

    @property
    def padded(self) -> tuple[str, int] | None:
        return (self.column, self.boundaries[-1]) if self.boundaries else None

    def check(self, at: Level) -> None:
        super().check(at)
        if at.inner.is_mixed:
            raise ValueError("bucket_by cannot follow mix(), whose rows no one worker sees")
        if at.inner.length is None or at.inner.is_repeated:
            raise ValueError(
                "bucket_by would put a row beside its copies: put repeat() after batch()"
            )
        check_boundaries(self.boundaries)

    def rows_at(self, at: Level, positions: Indices, epoch: int) -> Located:
        wanted, pools = positions, self._pools(at)
        holders = ((wanted // self.rows + 1) * pools.count - 1) // pools.batches
        sources, sizes = np.empty_like(wanted), np.empty_like(wanted)
        by_pool = np.argsort(holders, kind="stable")
        for pool, part in groups(holders[by_pool]):
            order, longest = _pool(self, at.plain, pool, epoch)
            within = wanted[by_pool[part]] - pools.start(pool)
            sources[by_pool[part]] = pools.start(pool) + order[within]
            sizes[by_pool[part]] = longest[within // self.rows]
        located = at.inner.locate(sources, epoch)
        if not self.boundaries:
            return located
        fitting = np.minimum(np.searchsorted(self.boundaries, sizes), len(self.boundaries) - 1)
        return located.adding(PADDED_SIZE, np.array(self.boundaries)[fitting])

    def windows(self, at: Level) -> None:
        return None

    def varies_by_epoch(self, at: Level) -> bool:
        return at.inner.varies_by_epoch or at.seed is None

    def describe(self) -> str:
        sizes = f" to {', '.join(map(str, self.boundaries))}" if self.boundaries else ""
        return f"{super().describe()}, by the length of {self.column}{sizes}"

    def _pools(self, at: Level) -> Windows:
        rows = at.inner.length or 0
        rows -= rows % self.rows if self.remainder == pb.Batch.DROP else 0
        return Windows(rows, min(_MAX_POOL_ROWS, _POOL_BATCHES * self.rows), self.rows)


def check_boundaries(boundaries: tuple[int, ...]) -> None:
    if not all(low < high < 1 << 31 for low, high in pairwise([0, *boundaries])):
        raise ValueError(f"boundaries are ascending sizes above 0, not {list(boundaries)}")


@lru_cache(maxsize=4)
def _pool(bucket: Bucket, at: Level, pool: int, epoch: int) -> tuple[np.ndarray, Indices]:
    """Returns the pool's positions in their new order, and each batch's greatest length."""
    pools, size, lengths_of = bucket._pools(at), bucket.rows, at.table.known.lengths
    assert lengths_of
    positions = np.arange(pools.start(pool), pools.start(pool + 1))
    lengths = lengths_of(at.inner.locate(positions, epoch).numbers)
    by_length = np.argsort(lengths, kind="stable").astype(np.int32)
    whole = len(lengths) // size
    own_epoch = epoch + at.table.first_epoch if at.varies_by_epoch else 0
    batches = by_length[: whole * size].reshape(whole, size)
    batches = batches[
        uniform_permutation(whole, derive_key(at.seed or 0, own_epoch, "batches", pool))
    ]
    # A short batch stays last. It counts as longest, since hosts with no row of it cannot be told.
    longest = np.append(lengths[batches[:, -1]], np.iinfo(np.int64).max)
    # Inside a batch the rows keep their earlier order, so that no host gets all the long ones.
    return np.append(np.sort(batches), np.sort(by_length[whole * size :])), longest
