"""Padding: ragged columns to dense ones."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lancefeed_core.arrays import ranges
from lancefeed_core.columns import fill
from lancefeed_core.columns.describe import Leaf
from lancefeed_core.columns.ragged import Ragged
from lancefeed_core.messages import quoted


@dataclass(frozen=True)
class Pad:
    sizes: tuple[int | None, ...]  # for each dimension of a row; None is the batch's longest
    value: bytes  # encoded, as a fill is
    truncate: str | None  # the side that is cut off
    mask: str | None  # the name under which this tensor's mask appears
    # If set, the worker says what the first dimension is padded to, and this is for an empty split.
    told_size_or: int | None = None

    @classmethod
    def of(
        cls, leaf: Leaf, sizes: Any, value: Any, truncate: str | None, mask: str | None
    ) -> "Pad":
        if value is None:
            value = leaf.blank
            if leaf.path[-1] == "labels" and leaf.dtype.startswith("uint"):
                raise ValueError(
                    f"column {quoted(leaf.name)} is padded with -100, which {leaf.dtype} cannot "
                    "hold: store it as a signed integer, or give pad() a value"
                )
        if leaf.dtype == "string" and not fill.suits(value, leaf):
            value = b""
        return cls(_padded_shape(leaf, sizes), fill.encode(value, leaf), truncate, mask)

    def to(self, size: Any) -> "Pad":
        """Returns a copy with that size for the first dimension."""
        return replace(self, sizes=(size, *self.sizes[1:]))

    @staticmethod
    def too_long(leaf: Leaf, size: int | str) -> str:
        """Returns the start of the message.

        TensorFlow's Assert would put backslashes before quotes.
        """
        return (
            f"column `{leaf.name}` has a row longer than {size}: use a larger size or "
            "pad(..., truncate=True). Its length is"
        )

    def apply(self, leaf: Leaf, ragged: Ragged) -> tuple[np.ndarray, np.ndarray]:
        """Returns the dense array, and which of its places hold items."""
        if full := self._as_it_is(leaf, ragged):
            return full
        values: Any = ragged
        kept: Any = slice(None)  # the items at this depth that were not cut off
        present = np.ones(len(ragged), bool)
        for size in self.sizes[: leaf.ragged_rank]:
            splits, values = values.row_splits, values.values
            lengths = np.diff(splits)
            longest = int(lengths.max(initial=0))
            if size is not None and longest > size and not self.truncate:
                raise ValueError(f"{self.too_long(leaf, size)} {longest}")
            size = longest if size is None else size
            lengths = np.minimum(lengths[kept], size)
            placed = np.zeros((*present.shape, 1), np.int32)
            placed[present, 0] = lengths
            present = np.arange(size, dtype=np.int32) < placed
            if longest > size or not isinstance(kept, slice):
                starts = (
                    splits[1:][kept] - lengths if self.truncate == "left" else splits[:-1][kept]
                )
                kept = ranges(starts, lengths)
        dense = np.empty((*present.shape, *values.shape[1:]), values.dtype)
        dense.fill(fill.decode(self.value, leaf.dtype))
        dense[present] = values[kept]
        return dense, present

    def _as_it_is(self, leaf: Leaf, ragged: Ragged) -> tuple[np.ndarray, np.ndarray] | None:
        """Reshapes the values without a copy, if nothing is to be added or cut."""
        values: Any = ragged
        shape = [len(ragged)]
        for size in self.sizes[: leaf.ragged_rank]:
            lengths, values = np.diff(values.row_splits), values.values
            if not len(lengths) or (lengths != (lengths[0] if size is None else size)).any():
                return None
            shape.append(int(lengths[0]))
        return values.reshape(*shape, *values.shape[1:]), np.ones(shape if self.mask else 0, bool)


def _padded_shape(leaf: Leaf, given: Any) -> tuple[int | None, ...]:
    if given is None:
        return leaf.dims
    sizes = list(given) if isinstance(given, Iterable) else [given]
    if not all(
        size is None or (isinstance(size, numbers.Integral) and int(size) > 0) for size in sizes
    ):
        raise ValueError(f"a size for column {quoted(leaf.name)} is above 0 or None, not {given!r}")
    sizes = [None if size is None else int(size) for size in sizes]
    ragged = leaf.dims.count(None)
    if len(sizes) == ragged:
        return tuple(sizes.pop(0) if dim is None else dim for dim in leaf.dims)
    pairs = list(zip(leaf.dims, sizes, strict=False))
    if len(sizes) == len(leaf.dims) and all(None in pair or pair[0] == pair[1] for pair in pairs):
        return tuple(size if dim is None else dim for dim, size in pairs)
    raise ValueError(
        f"column {quoted(leaf.name)} is {leaf.describe()}: give one size for each of its "
        f"{ragged} ragged dimensions, not {given!r}"
    )
