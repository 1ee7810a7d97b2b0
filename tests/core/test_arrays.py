import numpy as np
import pytest

from lancefeed_core.arrays import distinct_and_places, ranges


@pytest.mark.parametrize("span", [1, 700, 10**6, 10**9, 2**62])
@pytest.mark.parametrize("run_rows", [1, 40, 3000])
@pytest.mark.parametrize("copies", [1, 3])
def test_distinct_numbers_and_their_places_are_numpys(span, run_rows, copies):
    rng = np.random.default_rng(run_rows)
    runs = ranges(rng.integers(0, span, 30), rng.integers(1, run_rows + 1, 30))
    numbers = rng.permutation(np.tile(runs, copies))
    expected = np.unique(numbers, return_inverse=True)
    assert all(map(np.array_equal, distinct_and_places(numbers), expected))
