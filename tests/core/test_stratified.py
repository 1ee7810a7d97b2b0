import hashlib
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lancefeed_core.order.batch import Batch
from lancefeed_core.order.bucket import Bucket
from lancefeed_core.order.known import Known
from lancefeed_core.order.mix import Mix
from lancefeed_core.order.order import Order
from lancefeed_core.order.reorder import Reorder
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.split import Split
from lancefeed_core.order.stratified import Stratified
from lancefeed_core.planning.locality import Locality
from lancefeed_core.planning.pieces import Pieces

ROWS, LABELS = 4_000_000, 1000
NARROW, EMBEDDINGS, IMAGES = 524_288, 27_000, 1024  # the rows in a window


def shuffle(window, spread=0, reshuffle=True, seed=7):
    return Stratified(seed, reshuffle, False, window, spread)


def batches_of(order, epoch=1):
    """From all over the epoch."""
    steps = np.linspace(0, min(order.end, 900) - 2, 12).astype(int).tolist()
    return [order.row_numbers(step, step + 1, epoch) for step in steps]


def share_of_uniform_labels(batches):
    uniform = sum(LABELS * (1 - (1 - 1 / LABELS) ** len(batch)) for batch in batches)
    return sum(len(np.unique(batch * LABELS // ROWS)) for batch in batches) / uniform


@given(
    st.integers(0, 30_000) | st.just(300_001),
    st.builds(
        shuffle,
        st.integers(2500, 9000) | st.just(135_000),
        st.just(0) | st.integers(1, 9000),
        st.booleans(),
        st.integers(0, 5),
    ),
    st.sampled_from([2, 6, 96, 256, 1000, 4096, 8192]),
)
def test_every_row_comes_once_and_the_splits_join(rows, stage, size):
    stages = (stage, Batch(size))
    order = Order(rows, stages)
    whole = order.row_numbers(0, order.steps, 1)
    assert np.array_equal(np.sort(whole), np.arange(rows))
    for step in {0, order.steps // 2, order.steps - 1} if rows else ():
        parts = [Order(rows, stages, Split(2, i)).row_numbers(step, step + 1, 1) for i in range(2)]
        assert np.array_equal(np.concatenate(parts), whole[step * size :][:size])
    anywhere = np.random.default_rng(0).permutation(rows)[:50]
    assert np.array_equal(order.levels[1].locate(anywhere, 1).numbers, whole[anywhere])


CHAINS = {
    "plain": lambda window: (shuffle(window), Batch(4096)),
    "an odd batch": lambda window: (shuffle(window), Batch(3200)),
    "one order": lambda window: (shuffle(window, reshuffle=False), Batch(4096)),
    "take": lambda window: (
        *(shuffle(window, reshuffle=False), Slice(5000, 1, 3_600_000), Reorder(7)),
        Batch(4096),
    ),
    "mix": lambda window: (shuffle(window), Repeat(), Mix((7, 3), 0, 0), Batch(4096)),
    "buckets": lambda window: (shuffle(window), Bucket(4096, column="n")),
}


@pytest.mark.parametrize("window", [NARROW, EMBEDDINGS, IMAGES])
@pytest.mark.parametrize("chain", CHAINS)
def test_each_host_sees_nearly_the_labels_of_a_uniform_shuffle(window, chain):
    def lengths(numbers):
        return numbers * 7919 % 1013

    for split in [Split(), Split(8, 3), Split(64, 5)]:
        order = Order(ROWS, CHAINS[chain](window), split, known=Known("sorted", lengths))
        steps = [order.row_numbers(step, step + 1, 1) for step in range(12)]
        assert share_of_uniform_labels(steps if chain == "buckets" else batches_of(order)) > 0.85


@pytest.mark.parametrize("window", [NARROW, EMBEDDINGS])
@pytest.mark.parametrize("period", [ROWS, ROWS // 1024, 4096, 256, 10, 2])
def test_a_batchs_mean_varies_as_a_uniform_ones_whatever_the_tables_period(window, period):
    order = Order(ROWS, (shuffle(window), Batch(4096)))
    means = [(batch % period).mean() for epoch in range(6) for batch in batches_of(order, epoch)]
    assert np.mean((np.array(means) - (period - 1) / 2) ** 2) < 4 * (period**2 - 1) / 12 / 4096


@pytest.mark.parametrize(("spread", "size"), [(0, 256), (0, 4096), (16, 4096), (2048, 4096)])
def test_a_host_reads_the_runs_and_draws_on_the_places_that_are_told(spread, size):
    order = Order(ROWS, (shuffle(EMBEDDINGS, spread), Batch(size)), Split(8, 3))
    window = order.levels[-1].window_span(0, 1)
    rows, told = np.sort(order.row_numbers(*window, 0)), Locality(order)
    assert len(rows) / (1 + np.count_nonzero(np.diff(rows) > 1)) >= 0.99 * told.run_rows > 5
    batch = np.sort(order.row_numbers(0, 1, 0))
    assert np.count_nonzero(np.diff(batch) > EMBEDDINGS / (spread or 1024)) >= 0.9 * told.places


def test_a_part_that_is_put_in_a_new_order_is_read_in_the_same_pieces():
    part = shuffle(EMBEDDINGS, reshuffle=False), Slice(0, 1, 200_000)
    plain, reordered = (Order(ROWS, (*part, *more, Batch(256))) for more in [(), (Reorder(7),)])
    spans = [list(Pieces(each, 1032, 2).covering(0, each.steps)) for each in (plain, reordered)]
    assert len(spans[0]) > 3 and spans[0] == spans[1]


def test_neighbours_part_between_epochs():
    order = Order(200_000, (shuffle(EMBEDDINGS), Batch(256)))
    size, edges = order.levels[1].windows.start(1), []
    for epoch in range(2):
        windows = np.argsort(order.row_numbers(0, order.steps, epoch)) // size
        edges.append(set(np.flatnonzero(np.diff(windows)).tolist()))
    assert len(edges[0] & edges[1]) < 0.2 * len(edges[0])


def test_the_order_ignores_the_batch_size_where_a_program_can_rely_on_it():
    for before in [(shuffle(9000, reshuffle=False),), (shuffle(9000), Slice(5))]:
        small, large = (Order(50_005, (*before, Batch(size))) for size in (10, 1000))
        assert np.array_equal(small.row_numbers(0, 5000, 0), large.row_numbers(0, 50, 0))


def test_any_step_of_ten_billion_rows_needs_little_memory():
    order = Order(10**10, (shuffle(NARROW), Batch(4096)))
    tracemalloc.start()
    numbers = order.row_numbers(order.steps - 2, order.steps - 1, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(numbers.tolist())) == 4096 and peak < 4 << 20


def test_the_order_never_changes():
    orders = [
        Order(1_300_001, (shuffle(NARROW), Batch(4096))),
        Order(100_003, (shuffle(EMBEDDINGS), Batch(96))),
        Order(100_003, (shuffle(EMBEDDINGS, 10), Batch(8192))),
        Order(100_003, (shuffle(IMAGES), Batch(96))),
        Order(100_003, (shuffle(9000, reshuffle=False), Slice(5000), Reorder(7))),
    ]
    rows = (order.row_numbers(0, order.steps, 2).astype("<i8") for order in orders)
    assert [hashlib.md5(each.tobytes()).hexdigest()[:8] for each in rows] == [
        "e3bf6ef4",
        "be8637cb",
        "363e36f2",
        "526441f0",
        "552200ce",
    ]


@given(st.integers(1, 300), st.integers(2, 5), st.booleans(), st.booleans())
def test_the_joint_order_holds_the_rows_of_every_shard(rows, shards, is_batch_first, repeats):
    def order(index):
        cuts = (Slice(index, shards), Batch(4))[:: -1 if is_batch_first else 1]
        return Order(rows, (shuffle(40), *cuts, *[Repeat(2)] * repeats))

    assert len({Locality(order(index)).joint for index in range(shards)}) == 1
    everyone = [each.row_numbers(0, each.steps, 0) for each in map(order, range(shards))]
    joint = Locality(order(1)).joint.row_numbers(0, order(0).steps, 0)
    assert sorted(joint) == sorted(np.concatenate(everyone))
