import hashlib
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lancefeed_core.arrays import groups
from lancefeed_core.order.anew import Anew
from lancefeed_core.order.order import Order
from lancefeed_core.packing import Joined, Whole
from lancefeed_core.repacking import GROUP_DOCUMENTS, Jumbled, Repacked


def repacked(length, marks=1, overlong=None):
    each = Jumbled(length, marks, overlong) if overlong else Joined(length, marks, GROUP_DOCUMENTS)
    return Repacked(each, 3)


def epochs_of(packing, lengths, count=2):
    index = packing.index(lengths[numbers] for numbers in packing.in_windows(len(lengths)))
    order = Order(packing.count(index), (Anew(3, True),))
    numbers = [order.row_numbers(0, order.steps, epoch) for epoch in range(count)]
    known = len(lengths), lengths.__getitem__, {}
    return [packing.segments(index, each, *known) for each in numbers if len(each)], order.steps


def log_normal(count):
    return np.random.default_rng(0).lognormal(5.7, 0.9, count).astype(int).clip(1, 4095)


@given(
    st.sampled_from([0, 1, 7, 300, 4096, 9000]),
    st.sampled_from([(0, 3), (0, 40), (9, 9), (11, 20), (0, 200)]),
    st.integers(0, 2),
    st.sampled_from([None, "split", "drop", "truncate"]),
)
def test_every_epoch_has_every_item_once_in_as_many_sequences(count, span, marks, overlong):
    lengths = np.random.default_rng(count).integers(span[0], span[1] + 1, count)
    sizes = lengths + marks
    kept = {"drop": np.where(sizes > 32, 0, sizes), "truncate": sizes.clip(0, 32)}
    epochs, steps = epochs_of(repacked(32, marks, overlong), lengths)
    assert bool(epochs) == bool(kept.get(overlong, sizes).any())
    for found in epochs:
        filled = np.bincount(found.sequences, found.sizes)
        assert len(filled) == steps and 0 < filled.min() <= filled.max() <= 32
        assert np.array_equal(found.lengths, lengths[found.documents])
        assert np.array_equal(
            np.bincount(found.documents, found.sizes, count), kept.get(overlong, sizes)
        )
        parts = found[np.lexsort([found.starts, found.documents])]
        ends = np.where(np.diff(parts.documents), 0, (parts.starts + parts.sizes)[:-1])
        assert np.array_equal(parts.starts, np.append(0, ends))


def pairs_in(found):
    return {
        pair
        for _, part in groups(found.sequences)
        for pair in combinations(sorted(found.documents[part].tolist()), 2)
    }


@pytest.mark.parametrize("overlong", [None, "split"])
@pytest.mark.parametrize(
    "lengths", [log_normal(12_000), np.full(12_000, 500)], ids=["skewed", "even"]
)
def test_few_documents_share_a_sequence_in_two_epochs(overlong, lengths):
    (first, second), _ = epochs_of(repacked(4096, 1, overlong), lengths)
    assert len(pairs_in(first) & pairs_in(second)) < 0.06 * len(pairs_in(first))
    assert np.median([abs(a - b) for a, b in pairs_in(first)]) > 3000  # from all over the table
    steps = [set(found.documents[found.sequences < 32].tolist()) for found in (first, second)]
    assert len(steps[0] & steps[1]) < 0.1 * len(steps[0])


def test_whole_documents_take_about_as_little_padding_as_in_one_packing():
    lengths, once = log_normal(30_000), Whole(4096, 1, "split")
    assert epochs_of(repacked(4096, 1, "split"), lengths, 0)[1] < 1.01 * once.count(
        once.index([lengths])
    )


@pytest.mark.parametrize("overlong", [None, "split"])
def test_sequences_of_several_epochs_come_in_any_order(overlong):
    packing, lengths = repacked(512, 1, overlong), log_normal(9000)
    index = packing.index(lengths[numbers] for numbers in packing.in_windows(len(lengths)))
    order = Order(packing.count(index), (Anew(3, True),))
    numbers = np.array([order.row_numbers(n, n + 1, n % 3)[0] for n in (5000, 4, 77, 4500, 3)])
    together = packing.segments(index, numbers, len(lengths), lengths.__getitem__, {})
    for at in range(len(numbers)):
        alone = packing.segments(index, numbers[at : at + 1], len(lengths), lengths.__getitem__, {})
        assert np.array_equal(together.documents[together.sequences == at], alone.documents)


def test_the_packings_never_change():
    found = [epochs_of(repacked(512, 1, each), log_normal(9000))[0][1] for each in (None, "split")]
    tables = (np.stack([f.sequences, f.documents, f.starts]).astype("<i8") for f in found)
    assert [hashlib.md5(each.tobytes()).hexdigest()[:8] for each in tables] == [
        "1d1e0313",
        "b7b94dce",
    ]
