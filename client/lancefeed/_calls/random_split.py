"""`random_split`."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from lancefeed._arguments import column_names, integer, shares
from lancefeed._chain.chain import Chain
from lancefeed._position.chained import Self
from lancefeed_core.query.sample import Sample


def random_split(
    self: Self, fractions: Sequence[float], *, seed: int = 0, by: str | None = None
) -> list[Self]:
    """Divides the rows at random into datasets that share no row, such as training and test sets.

    A row's part depends only on its id and the seed, so it stays there when the table changes.

    Args:
        fractions: Each part's share of the rows, on average. They add up to 1.
        seed: Must be the same on every host.
        by: A column whose value decides the part instead, so that rows with one value stay
            together.

    Example:
        >>> train, test = lancefeed.Feed("sample/reviews").random_split([0.5, 0.5], seed=1)
        >>> train.head()["id"].to_pylist(), test.head()["id"].to_pylist()
        ([0, 1, 5], [2, 3, 4])
    """
    chain = self._chain
    parts = shares("fractions", fractions)
    if not math.isclose(sum(parts), 1, abs_tol=1e-6):
        raise ValueError(f"fractions must add up to 1, not to {sum(parts):g}")
    edges = [0.0, *(min(1.0, round(edge, 12)) for edge in accumulate(parts[:-1])), 1.0]
    seed, by = integer("seed", seed), None if by is None else column_names([by])[0]

    def part(sample: Sample) -> Chain:
        return chain.with_clause(sample.as_share_of(chain.tables[0].clauses), written=sample)

    return [self._derive(part(Sample(seed, start, stop, by))) for start, stop in pairwise(edges)]
