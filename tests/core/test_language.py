"""The arithmetic of mixing, packing and bucketing."""

import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lancefeed_core.order.batch import Batch
from lancefeed_core.order.bucket import Bucket
from lancefeed_core.order.mix import Mix
from lancefeed_core.order.order import Order
from lancefeed_core.order.shuffle import Shuffle
from lancefeed_core.order.split import Split
from lancefeed_core.packing import Joined, Whole

# Not from a library's generator, which golden values could not rely on.
LENGTHS = (np.arange(30_000) ** 2 * 7919 % 1013).astype(np.uint16)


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
    packing = Joined(np.array(lengths, np.uint8), extra, length)
    assert packing.count == -(-len(tokens) // length)
    if wanted := sorted(random.sample(range(packing.count), packing.count // 2)):
        found, rows = packing.segments(np.array(wanted)), [[] for _ in wanted]
        for row, document, start, size in zip(*vars(found).values(), strict=True):
            rows[row] += [(document, at) for at in range(start, start + size)]
        assert rows == [tokens[row * length : (row + 1) * length] for row in wanted]


@pytest.mark.parametrize("length", [1024, 4096, 40_000])
def test_whole_documents_come_once_and_fill_97_percent(length):
    sizes = log_normal(40_000, length)
    packing = Whole(sizes, length)
    found = packing.segments(np.arange(packing.count))
    assert np.array_equal(np.sort(found.documents), np.arange(len(sizes)))
    assert np.bincount(found.sequences, found.sizes).max() <= length
    assert sizes.sum() >= 0.97 * packing.count * length and packing.nbytes < 12 * len(sizes)


@pytest.mark.parametrize("size", [32, 256])
def test_buckets_leave_under_a_tenth_of_padding(size):
    lengths = log_normal(200_000, 10**6)
    stages = Shuffle(1, True, False, 5000), Bucket(size)
    order = Order(len(lengths), stages, lengths=lambda rows: lengths[rows].astype(np.int64))
    rows = order.row_numbers(0, order.steps, 0)
    assert np.array_equal(np.sort(rows), np.arange(len(lengths)))
    batches = np.split(lengths[rows], range(size, len(rows), size))
    longest = [int(batch.max()) for batch in batches]
    assert lengths.sum() > 0.9 * np.dot(longest, list(map(len, batches)))
    assert abs(np.corrcoef(np.arange(len(longest)), np.argsort(longest))[0, 1]) < 0.15


def segments_of(packing):
    return np.concatenate(list(vars(packing.segments(np.arange(packing.count))).values()))


def seeds_of(order):
    return order.epoch_keys(order.locate(0, 5, 2, tells_epochs=True))


GOLDEN = {
    "mix": (
        lambda: Order(None, (Mix((5, 3, 2, 9), 4), Batch(48))).row_numbers(10**9, 10**9 + 99, 0),
        "41688c878aca5e49",
    ),
    "joined": (lambda: segments_of(Joined(LENGTHS, 1, 700)), "c97a2d7fc4d1ab13"),
    "whole": (lambda: segments_of(Whole(LENGTHS, 2048)), "01e878de10f35277"),
    "bucket": (
        lambda: Order(30_000, (Bucket(7),), lengths=lambda r: LENGTHS[r].astype(int)).row_numbers(
            0, 4286, 2
        ),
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
