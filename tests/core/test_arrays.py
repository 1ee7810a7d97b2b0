import numpy as np
import pyarrow as pa
import pytest

from lancefeed_core.arrays import distinct_and_places, ranges
from lancefeed_core.columns.taking import safe_to_take


@pytest.mark.parametrize("span", [1, 700, 10**6, 10**9, 2**62])
@pytest.mark.parametrize("run_rows", [1, 40, 3000])
@pytest.mark.parametrize("copies", [1, 3])
def test_distinct_numbers_and_their_places_are_numpys(span, run_rows, copies):
    rng = np.random.default_rng(run_rows)
    runs = ranges(rng.integers(0, span, 30), rng.integers(1, run_rows + 1, 30))
    numbers = rng.permutation(np.tile(runs, copies))
    expected = np.unique(numbers, return_inverse=True)
    assert all(map(np.array_equal, distinct_and_places(numbers), expected))


def test_a_slice_of_nested_fixed_size_lists_gives_its_own_values():
    pairs = pa.FixedSizeListArray.from_arrays(np.arange(24), 2)
    rows = pa.record_batch({"x": pa.FixedSizeListArray.from_arrays(pairs, 2)})[3:]
    assert safe_to_take(rows).take([2]).to_pylist() == rows.to_pylist()[2:]
    assert safe_to_take(rows["x"]).filter([True, False, False]).to_pylist() == [
        [[12, 13], [14, 15]]
    ]
