"""The arithmetic of mixing, packing and bucketing."""

import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lancefeed_core.order.batch import Batch
from lancefeed_core.order.bucket import Bucket
from lancefeed_core.order.known import Known
from lancefeed_core.order.mix import Mix
from lancefeed_core.order.order import Order
from lancefeed_core.order.schedule import Schedule
from lancefeed_core.order.split import Split
from lancefeed_core.order.stored.lanes import Shuffle
from lancefeed_core.packing import Joined, Whole

# Not from a library's generator, which golden values could not rely on.
LENGTHS = (np.arange(30_000) ** 2 * 7919 % 1013).astype(np.uint16)


def segments(packing, lengths, wanted=None, parts=7):
    lengths = np.asarray(lengths, np.int64)
    index = packing.index(np.array_split(lengths, parts))
    wanted = np.arange(packing.count(index)) if wanted is None else np.array(wanted, np.int64)
    return index, packing.segments(index, wanted, len(lengths), lengths.__getitem__, {})


def log_normal(rows, most):
    return np.minimum(most, np.random.default_rng(0).lognormal(5.5, 1, rows) + 1).astype(np.uint32)


@pytest.mark.parametrize("first", [0, 10**9, 10**14])
@pytest.mark.parametrize("weights", [(5, 3, 2), (1, 1), (*range(2, 201, 2), 1)])
def test_every_batch_and_every_hosts_part_holds_the_weights(weights, first):
    order = Order(None, (Mix(weights, 1), Batch(512)))
    sources = order.row_numbers(first, first + 400, 0)
    shares = np.array(weights) / sum(weights)
    for rows, tolerance in [(len(sources), 2), (512, 2), (64, 3)]:
        counts = [np.bincount(part, minlength=len(weights)) for part in sources.reshape(-1, rows)]
        assert np.abs(counts - shares * rows).max() <= tolerance


def test_a_host_with_one_row_in_each_step_sees_every_source():
    sources = Order(None, (Mix((1, 1), 0), Batch(8)), Split(8, 3)).row_numbers(0, 400, 0)
    assert 150 < sources.sum() < 250


@given(
    st.lists(st.integers(0, 30), max_size=200), st.integers(0, 1), st.integers(1, 40), st.randoms()
)
def test_joined_sequences_are_the_tokens_in_order(lengths, extra, length, random):
    tokens = [(document, at) for document, n in enumerate(lengths) for at in range(n + extra)]
    packing, count = Joined(length, extra), -(-len(tokens) // length)
    assert packing.count(packing.index([np.array(lengths, np.int64)])) == count
    if wanted := random.sample(range(count), count // 2):
        found, rows = segments(packing, lengths, wanted)[1], [[] for _ in wanted]
        for row, document, start, size, _ in zip(*vars(found).values(), strict=True):
            rows[row] += [(document, at) for at in range(start, start + size)]
        assert rows == [tokens[row * length : (row + 1) * length] for row in wanted]


@pytest.mark.parametrize("length", [1024, 4096, 40_000])
def test_whole_documents_come_once_and_fill_97_percent(length):
    sizes = log_normal(40_000, length)
    index, found = segments(Whole(length, 0, "refuse"), sizes)
    assert np.array_equal(np.sort(found.documents), np.arange(len(sizes)))
    assert np.bincount(found.sequences, found.sizes).max() <= length
    assert sizes.sum() >= 0.97 * index[-1, 1] * length and index.nbytes < 0.067 * len(sizes)


@given(
    st.lists(st.integers(0, 30), min_size=1, max_size=1500), st.integers(1, 12), st.integers(1, 9)
)
def test_split_documents_lose_nothing_however_their_lengths_are_read(lengths, length, parts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lancefeed_core.packing._GROUP_SEQUENCES", 4)
        packing = Whole(length, 1, "split")
        index = segments(packing, lengths, parts=1)[0]
        patch.setattr("lancefeed_core.packing._MAX_HELD_DOCUMENTS", 1)
        in_parts, found = segments(packing, lengths, np.arange(index[-1, 1])[::-1], parts)
    pieces = zip(found.documents, found.starts, found.sizes, strict=True)
    tokens = [(doc, at) for doc, start, size in pieces for at in range(start, start + size)]
    assert sorted(tokens) == [(doc, at) for doc, n in enumerate(lengths) for at in range(n + 1)]
    assert np.bincount(found.documents).tolist() == [n // length + 1 for n in lengths]
    assert np.bincount(found.sequences, found.sizes).max() <= length and (in_parts == index).all()


def test_each_phase_holds_its_weights_and_each_source_goes_on_without_a_gap():
    phases = [(5, 3, 0), (0, 1, 1), (1, 0, 0), (2, 2, 7)]
    starts = 0, 10**12 + 1, 10**12 + 1000, 10**12 + 1003
    stage = Schedule(sum(phases, ()), 3, None, starts)
    positions = np.arange(10**12 - 3000, 10**12 + 4000)
    sources, own = stage.deal(positions)
    for source, (first, stop) in enumerate(
        zip(*map(stage.counts, [10**12 - 3000, 10**12 + 4000]), strict=True)
    ):
        assert own[sources == source].tolist() == list(range(first, stop))
    for phase, weights in enumerate(phases):
        its = sources[np.searchsorted(starts, positions, "right") - 1 == phase]
        expected = np.array(weights) / sum(weights) * len(its)
        assert np.abs(np.bincount(its, minlength=3) - expected).max() <= 2


@pytest.mark.parametrize("size", [32, 256])
def test_buckets_leave_under_a_tenth_of_padding(size):
    lengths = log_normal(200_000, 10**6)
    stages = Shuffle(1, True, False, 5000), Bucket(size)
    order = Order(
        len(lengths),
        stages,
        known=Known(str(hash(lengths.tobytes())), lambda rows: lengths[rows].astype(np.int64)),
    )
    rows = order.row_numbers(0, order.steps, 0)
    assert np.array_equal(np.sort(rows), np.arange(len(lengths)))
    batches = np.split(lengths[rows], range(size, len(rows), size))
    longest = [int(batch.max()) for batch in batches]
    assert lengths.sum() > 0.9 * np.dot(longest, list(map(len, batches)))
    assert abs(np.corrcoef(np.arange(len(longest)), np.argsort(longest))[0, 1]) < 0.15


def segments_of(packing):
    found = segments(packing, LENGTHS)[1]
    return np.concatenate([found.sequences, found.documents, found.starts, found.sizes])


def seeds_of(order):
    return order.epoch_keys(order.locate(0, 5, 2, tells_epochs=True))


GOLDEN = {
    "mix": (
        lambda: Order(None, (Mix((5, 3, 2, 9), 4), Batch(48))).row_numbers(10**9, 10**9 + 99, 0),
        "41688c878aca5e49",
    ),
    "joined": (lambda: segments_of(Joined(700, 1)), "c97a2d7fc4d1ab13"),
    "whole": (lambda: segments_of(Whole(2048, 0, "refuse")), "01e878de10f35277"),
    "bucket": (
        lambda: Order(
            30_000, (Bucket(7),), known=Known("", lambda r: LENGTHS[r].astype(int))
        ).row_numbers(0, 4286, 2),
        "2196a66c345b6a5d",
    ),
    "seeds": (
        lambda: seeds_of(Order(5, (Shuffle(3, True, False, 9),))),
        "a13be1c2d44e9b0a",
    ),
}


@pytest.mark.parametrize("name", GOLDEN)
def test_these_orders_never_change(name):
    make, digest = GOLDEN[name]
    assert hashlib.sha256(make().astype("<i8").tobytes()).hexdigest()[:16] == digest
