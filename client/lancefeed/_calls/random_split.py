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
    """Disjoint datasets that cover the rows: `train, test = feed.random_split([0.9, 0.1])`.

    A row's side depends on its id and the seed alone, so it stays as the table changes.

    Args:
        fractions: Their shares of the rows on average, which add up to 1.
        seed: The same on every host.
        by: A column whose value decides the side instead. Rows with one value stay together.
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
