"""`shuffle(spread=...)` as stored states have it."""

import hashlib

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lancefeed_core.order.batch import Batch
from lancefeed_core.order.order import Order
from lancefeed_core.order.split import Split
from lancefeed_core.order.stored.spread import Spread
from support.tiers import sized

ROWS = 4_000_000
NARROW, EMBEDDINGS, IMAGES = 524_288, 27_000, 1024  # the rows in a window


@settings(max_examples=sized(25, long=200))
@given(
    st.integers(0, 30_000) | st.just(140_001),
    st.builds(
        Spread,
        st.integers(0, 5),
        st.booleans(),
        st.integers(1, 9000) | st.just(135_000),
        st.integers(1, 9000),
    ),
    st.sampled_from([2, 6, 96, 256, 4096, 8192]),
)
def test_every_row_comes_once_and_the_splits_join(rows, spread, size):
    stages = (spread, Batch(size))
    order = Order(rows, stages)
    assert sorted(order.row_numbers(0, order.steps, 1)) == list(range(rows))
    for step in {0, order.steps - 1} if rows else ():
        parts = [Order(rows, stages, Split(2, i)).row_numbers(step, step + 1, 1) for i in range(2)]
        assert np.array_equal(np.concatenate(parts), order.row_numbers(step, step + 1, 1))


def test_the_order_never_changes():
    found = [
        hashlib.md5(Order(rows, stages).row_numbers(3, 9, 2).astype("<i8").tobytes()).hexdigest()[
            :8
        ]
        for rows, stages in [
            (ROWS, (Spread(7, True, NARROW, 256), Batch(4096))),
            (ROWS, (Spread(7, True, EMBEDDINGS, 10), Batch(65536))),
            (ROWS, (Spread(7, False, IMAGES, 100), Batch(96))),
            (100_003, (Spread(7, True, IMAGES, 100), Batch(96))),
        ]
    ]
    assert found == ["7f24159b", "120fc374", "897c61e7", "024fc3d8"]
