import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lancefeed_core.order.batch import Batch
from lancefeed_core.order.order import Order
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.shuffle import Shuffle
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.split import Split
from lancefeed_core.order.spread import Spread
from lancefeed_core.planning.locality import Locality

ROWS, LABELS = 4_000_000, 1000
NARROW, EMBEDDINGS, IMAGES = 524_288, 27_000, 1024  # the rows in a window


def labels_per_batch(order):
    rows = order.row_numbers(0, 400, 0).reshape(400, -1)
    return np.mean([len(set(batch)) for batch in (rows * LABELS // ROWS).tolist()])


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


@pytest.mark.parametrize("window", [NARROW, EMBEDDINGS, IMAGES])
@pytest.mark.parametrize(
    "reshuffle, cut", [(True, ()), (False, ()), (True, (Slice(0, 1, 3_600_000),))]
)
def test_each_host_sees_many_labels_of_sorted_data(window, reshuffle, cut):
    stages = (Spread(7, reshuffle, window, 256), *cut, Batch(4096))
    for split, least in [
        (Split(), 390 if window == NARROW else 900),
        (Split(64, 5), 58),
        (Split(1024, 77), 3.9),
    ]:
        assert labels_per_batch(Order(ROWS, stages, split)) > least


@pytest.mark.parametrize(
    "stage",
    [
        Shuffle(7, True, False, EMBEDDINGS),
        Shuffle(7, False, False, EMBEDDINGS),
        Spread(7, True, NARROW, 16),
        Spread(7, True, IMAGES, 256),
    ],
)
def test_the_places_that_are_told_are_about_those_in_a_batch(stage):
    order = Order(ROWS, (stage, Batch(4096)), Split(64, 5))
    assert 0.6 < labels_per_batch(order) / Locality(order).places < 1.6


def test_the_order_ignores_the_batch_size_where_a_program_can_rely_on_it():
    for before in [(Spread(1, False, 2000, 64),), (Spread(1, True, 2000, 64), Slice(5))]:
        small, large = (Order(50_005, (*before, Batch(size))) for size in (10, 1000))
        assert np.array_equal(small.row_numbers(0, 5000, 0), large.row_numbers(0, 50, 0))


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


@given(st.integers(1, 300), st.integers(2, 5), st.booleans(), st.booleans())
def test_the_joint_order_holds_the_rows_of_every_shard(rows, shards, is_batch_first, repeats):
    def order(index):
        cuts = (Slice(index, shards), Batch(4))[:: -1 if is_batch_first else 1]
        return Order(rows, (Shuffle(1, True, False, 40), *cuts, *[Repeat(2)] * repeats))

    assert len({Locality(order(index)).joint for index in range(shards)}) == 1
    everyone = [each.row_numbers(0, each.steps, 0) for each in map(order, range(shards))]
    joint = Locality(order(1)).joint.row_numbers(0, order(0).steps, 0)
    assert sorted(joint) == sorted(np.concatenate(everyone))
