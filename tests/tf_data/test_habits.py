"""Where a habit from tf.data fails, the error says what to write instead."""

import pytest

import lancefeed
from support.lazy import tf
from support.tables import numbered


def test_our_calls_after_tf_datas_are_sent_before_them(write, root):
    ds = lancefeed.from_lance(root / write(numbered(4))).prefetch(2).map(lambda row: row)
    with pytest.raises(AttributeError, match=r"use as_supervised on the .*, before prefetch\(\)"):
        ds.as_supervised("id")
    with pytest.raises(AttributeError, match="has no attribute 'nothing'"):
        ds.nothing()


def test_from_lance_inside_interleave_is_sent_to_mix():
    with pytest.raises(ValueError, match=r"cannot take a tensor.*lancefeed\.mix"):
        tf.data.Dataset.from_tensor_slices(["a", "b"]).interleave(lancefeed.from_lance)
