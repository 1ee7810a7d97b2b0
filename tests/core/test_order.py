import hashlib
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lancefeed_core.order.batch import Batch
from lancefeed_core.order.mix import Mix
from lancefeed_core.order.order import Order
from lancefeed_core.order.permutation import permute
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.resample import Resample
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.split import Split
from lancefeed_core.order.stored.lanes import Shuffle
from lancefeed_core.order.windows import window_rows_for
from lancefeed_core.planning.pieces import Pieces
from lancefeed_core.query.classify import Classify
from lancefeed_core.query.context import Context
from lancefeed_wire.v1 import lancefeed_pb2 as pb

slices = st.builds(Slice, st.integers(0, 9), st.integers(1, 3), st.none() | st.integers(0, 60))
repeats = st.builds(Repeat, st.integers(0, 3))
plain_stages = st.lists(slices | repeats, max_size=2)
shuffles = st.builds(Shuffle, st.integers(-5, 5), st.booleans(), st.booleans(), st.integers(1, 200))
batches = st.builds(
    Batch,
    st.sampled_from([1, 4, 12, 96]),
    st.sampled_from([pb.Batch.KEEP, pb.Batch.DROP, pb.Batch.PAD]),
)


@st.composite
def orders(draw):
    before = draw(st.lists(slices | repeats | shuffles, max_size=3))
    return Order(draw(st.integers(0, 500)), (*before, draw(batches), *draw(plain_stages)))


def steps_of(order, epoch=0):
    return [order.row_numbers(step, step + 1, epoch).tolist() for step in range(order.steps)]


def shuffled(rows, window_rows, batch, exact=False, remainder=pb.Batch.KEEP):
    return Order(rows, (Shuffle(7, True, exact, window_rows), Batch(batch, remainder)))


@given(st.integers(0, 80), plain_stages, batches, plain_stages)
def test_stages_act_as_they_do_on_lists(rows, before, batch, after):
    expected = list(range(rows))
    for stage in (*before, batch, *after):
        if isinstance(stage, Slice):
            expected = expected[stage.start :: stage.stride][: stage.count]
        elif isinstance(stage, Repeat):
            expected *= stage.count
        else:
            cut = [expected[i : i + stage.rows] for i in range(0, len(expected), stage.rows)]
            expected = [b for b in cut if len(b) == stage.rows or stage.remainder != pb.Batch.DROP]
    assert steps_of(Order(rows, (*before, batch, *after))) == expected


@given(st.integers(0, 20_000), shuffles, st.integers(1, 300), st.integers(0, 5))
def test_every_row_comes_once_per_epoch(rows, shuffle, batch, epoch):
    order = Order(rows, (replace(shuffle, window_rows=shuffle.window_rows * 20), Batch(batch)))
    assert np.array_equal(np.sort(order.row_numbers(0, order.steps, epoch)), np.arange(rows))


@settings(max_examples=60)
@given(orders(), st.sampled_from([1, 2, 4]), st.integers(0, 2))
def test_splits_join_into_the_unsplit_batch(order, count, epoch):
    order = replace(order, stages=(*order.stages, Slice(count=12)))
    count = min(count, order.batch.rows)
    splits = [replace(order, split=Split(count, index)) for index in range(count)]
    parts = [steps_of(split, epoch) for split in splits]
    assert [[r for part in step for r in part] for step in zip(*parts, strict=True)] == steps_of(
        order, epoch
    )
    for split, part in zip(splits, parts, strict=True):
        assert split.split_sizes(0, order.steps).ravel().tolist() == list(map(len, part))
        assert all(len(step) <= split.step_rows for step in part)


@settings(max_examples=60)
@given(orders(), st.sampled_from([1, 1 << 14, 1 << 20]))
def test_pieces_tile_the_steps_and_do_not_change_them(order, row_bytes):
    order = replace(order, stages=(*order.stages, Slice(count=40)))
    pieces = Pieces(order, row_bytes, columns=1)
    spans = list(pieces.covering(0, order.steps))
    assert all(pieces.around(step) == span for span in spans for step in range(*span))
    joined = [rank for span in spans for rank in order.row_numbers(*span, 0).tolist()]
    assert joined == [rank for step in steps_of(order) for rank in step]


@given(orders())
def test_an_order_survives_the_wire(order):
    assert Order.from_proto(order.rows, order.to_proto()) == order


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Order(9, (Slice(0, 0),)), "a stride of at least 1"),
        (lambda: Order(9, (Mix((1, 1), 0, 0),)), "each source of a mix is endless"),
        (lambda: Order(9, (Repeat(2), Resample(0, 9))), "before shuffle"),
        (lambda: Classify(("a", "b")), "goes by one column"),
        (lambda: Context((), None), "at least one column"),
    ],
)
def test_a_request_that_no_call_would_make_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_repeat_gives_the_epochs_that_iterating_again_gives():
    once = shuffled(5000, 1024, 50)
    endless = replace(once, stages=(*once.stages, Repeat()))
    assert np.array_equal(endless.row_numbers(300, 400, 0), once.row_numbers(0, 100, 3))


def test_batches_of_a_sorted_table_are_mixed_from_the_first_step():
    rows = 200_000
    order = shuffled(rows, window_rows_for(600 << 20, rows), 256)
    labels = order.row_numbers(0, 780, 0).reshape(-1, 256) * 100 // rows
    distinct = [len(set(batch)) for batch in labels.tolist()]
    assert np.mean(distinct[:10]) >= 60 and np.mean(distinct) >= 60


@pytest.mark.parametrize(("rows", "window_rows", "exact"), [(10, 1024, False), (5000, 64, True)])
def test_small_tables_and_exact_shuffles_are_uniform(rows, window_rows, exact):
    order = shuffled(rows, window_rows, 2, exact)
    pairs = np.array([order.row_numbers(0, 1, epoch) for epoch in range(3000)]) * 10 // rows
    counts = np.bincount(pairs[:, 0] * 10 + pairs[:, 1], minlength=100)
    if rows == 10:
        counts = counts[np.arange(100) % 11 != 0]  # a row is never its own neighbour
    chi_square = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert chi_square < 150  # the 99.9th percentile for 99 degrees of freedom is 148


def test_batch_mates_and_dropped_rows_change_between_epochs():
    order = shuffled(20_030, 2000, 100, remainder=pb.Batch.DROP)
    first, second = (order.row_numbers(0, order.steps, epoch).reshape(-1, 100) for epoch in (0, 1))
    assert max(len(np.intersect1d(first[0], batch)) for batch in second) < 15
    left_out = [set(range(20_030)) - set(epoch.ravel().tolist()) for epoch in (first, second)]
    assert len(left_out[0] & left_out[1]) < 5


@pytest.mark.parametrize("exact", [False, True])
def test_any_step_of_ten_billion_rows_needs_little_memory(exact):
    order = shuffled(10**10, 1 << 19, 4096, exact)
    tracemalloc.start()
    numbers = order.row_numbers(order.steps - 2, order.steps - 1, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(numbers.tolist())) == 4096 and peak < 16 << 20


@given(st.integers(1, 20_000), st.integers(0, 2**64 - 1))
def test_a_keyed_permutation_is_one(size, key):
    assert np.array_equal(np.sort(permute(np.arange(size), size, key)), np.arange(size))


GOLDEN = {
    "small": (shuffled(100, 1024, 10), 0, "ed68927533749756"),
    "windowed": (shuffled(100_003, 5000, 256), 2, "35f7fddb9806b392"),
    "rows": (Order(100_003, (Shuffle(-3, False, False, 5000),)), 1, "0412880d6189befc"),
    "exact": (shuffled(100_003, 5000, 256, exact=True), 1, "9d0c95385a9d46e0"),
    "repeated": (
        Order(9001, (Shuffle(0, True, False, 1024), Repeat(3), Batch(48))),
        1,
        "9838a5b0eacb82da",
    ),
    "huge": (
        Order(10**10, (*shuffled(1, 1 << 19, 64).stages, Repeat(), Slice(10**9, 1, 9))),
        0,
        "98e815e4190c5aaf",
    ),
}


@pytest.mark.parametrize("name", GOLDEN)
def test_the_order_for_a_seed_never_changes(name):
    order, epoch, digest = GOLDEN[name]
    numbers = order.row_numbers(0, order.steps, epoch).astype("<i8")
    assert hashlib.sha256(numbers.tobytes()).hexdigest()[:16] == digest


def test_the_window_for_a_snapshot_never_changes():
    sizes = [window_rows_for(1 << 30, rows) for rows in (100, 10**6, 10**9)]
    assert sizes == [1024, 78125, 524288]
