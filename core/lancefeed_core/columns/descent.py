"""The moves that lead from an Arrow column down to one flat array of values.

Each move takes a `Level` and gives the next one down. Arrays may be sliced, and a null may hide
anything beneath it.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lancefeed_core.arrays import Indices, ranges, running_total
from lancefeed_core.columns.taking import safe_to_take

Mask = NDArray[np.bool_]


class ShapeError(ValueError):
    """A row does not have the shape that its type promises."""


@dataclass(frozen=True)
class Level:
    array: pa.Array
    under_null: Mask | None = None  # the elements that a null parent makes null
    lengths: tuple[NDArray[np.integer], ...] = ()  # of each ragged dimension passed so far

    def nulls(self) -> Mask | None:
        if not self.array.null_count:
            return self.under_null
        own = self.array.is_null().to_numpy(zero_copy_only=False)
        return own if self.under_null is None else own | self.under_null


@dataclass(frozen=True)
class IntoField:
    index: int

    def __call__(self, level: Level) -> Level:
        return Level(level.array.field(self.index), level.nulls(), level.lengths)


@dataclass(frozen=True)
class IntoRagged:
    """Into a list or a map. A null one is empty."""

    def __call__(self, level: Level) -> Level:
        values, lengths = _items(level)
        return Level(values, None, (*level.lengths, lengths))


@dataclass(frozen=True)
class IntoFixed:
    """Into lists that all have `size` items. A null one has that many nulls."""

    size: int

    def __call__(self, level: Level) -> Level:
        array, nulls = level.array, level.nulls()
        under_null = None if nulls is None else np.repeat(nulls, self.size)
        if pa.types.is_fixed_size_list(array.type):
            values = array.values.slice(array.offset * self.size, len(array) * self.size)
            return Level(values, under_null, level.lengths)
        values, lengths = _items(level)
        present = lengths if nulls is None else lengths[~nulls]
        if (present != self.size).any():
            found = present[present != self.size][0]
            raise ShapeError(f"a row has {found} values where its shape needs {self.size}")
        if under_null is not None:
            values = values.take(pa.array(np.cumsum(~under_null) - 1, mask=under_null))
        return Level(values, None, level.lengths)


@dataclass(frozen=True)
class Transpose:
    """Reorders the values of consecutive tensors of one shape."""

    shape: tuple[int, ...]
    permutation: tuple[int, ...]

    def __call__(self, level: Level) -> Level:
        if not len(level.array):
            return level
        indices = np.arange(len(level.array)).reshape(-1, *self.shape)
        indices = indices.transpose(0, *(axis + 1 for axis in self.permutation)).ravel()
        under_null = None if level.under_null is None else level.under_null[indices]
        return Level(safe_to_take(level.array).take(indices), under_null, level.lengths)


@dataclass(frozen=True)
class IntoVariableTensor:
    """Into a struct of `data` and `shape`. A null one is empty."""

    permutation: tuple[int, ...]
    dims: tuple[int | None, ...]  # after the permutation: ragged ones, then dense ones

    def __call__(self, level: Level) -> Level:
        nulls, rank = level.nulls(), len(self.dims)
        values, sizes = _items(Level(level.array.field("data"), nulls))
        extents, ranks = _items(Level(level.array.field("shape"), nulls))
        present = np.ones(len(sizes), bool) if nulls is None else ~nulls
        if (ranks[present] != rank).any():
            found = ranks[present & (ranks != rank)][0]
            raise ShapeError(f"a row has rank {found} where the type says {rank}")
        stored = np.zeros((len(sizes), rank), np.int64)
        stored[present] = extents.fill_null(-1).to_numpy().reshape(-1, rank)
        wrong = (stored < 0).any(axis=1) | (stored.prod(axis=1, dtype=np.float64) != sizes)
        if wrong.any():
            row = wrong.argmax()
            raise ShapeError(f"a row has shape {stored[row].tolist()} but {sizes[row]} values")

        shapes = stored[:, self.permutation]
        lengths, outer = [], np.ones(len(sizes), np.int64)
        for axis, dim in enumerate(self.dims):
            if dim is None:
                lengths.append(np.repeat(shapes[:, axis], outer))
                outer = outer * shapes[:, axis]
            elif (shapes[present, axis] != dim).any():
                raise ShapeError(f"a row's dimension {axis} is not {dim}, as the type says")
        if self.permutation != tuple(range(rank)):
            values = values.take(self._transposed(stored, sizes.astype(np.int64)))
        return Level(values, None, (*level.lengths, *lengths))

    def _transposed(self, stored: Indices, sizes: Indices) -> Indices:
        """Returns the index in storage of each value in logical order."""
        starts = running_total(sizes)[:-1]
        indices = np.repeat(starts, sizes)
        rest = np.arange(len(indices)) - indices
        for axis in reversed(self.permutation):
            rest, coordinate = np.divmod(rest, np.repeat(stored[:, axis], sizes))
            indices += coordinate * np.repeat(stored[:, axis + 1 :].prod(axis=1), sizes)
        return indices


Move = IntoField | IntoRagged | IntoFixed | Transpose | IntoVariableTensor


def into_shape(shape: tuple[int, ...], permutation: tuple[int, ...]) -> tuple[Move, ...]:
    """Returns the moves into a fixed-shape tensor that is stored as one flat list."""
    flat = IntoFixed(math.prod(shape))
    if permutation == tuple(range(len(shape))):
        return (flat,)
    return flat, Transpose(shape, permutation)


def _items(level: Level) -> tuple[pa.Array, NDArray[np.integer]]:
    """Returns the items of the lists that are not null, and each list's length."""
    array, nulls = level.array, level.nulls()
    if not len(array):
        return array.values.slice(0, 0), np.zeros(0, np.int64)
    if pa.types.is_fixed_size_list(array.type):
        offsets = (array.offset + np.arange(len(array) + 1)) * array.type.list_size
    else:
        offsets = array.offsets.to_numpy()
    lengths = np.diff(offsets)
    if nulls is not None and lengths[nulls].any():
        lengths[nulls] = 0
        return safe_to_take(array.values).take(ranges(offsets[:-1], lengths)), lengths
    return array.values.slice(offsets[0], offsets[-1] - offsets[0]), lengths
