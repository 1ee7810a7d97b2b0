"""Index arithmetic on NumPy arrays."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
_BLOCK_BITS, _BLOCKS_PER_NUMBER = 9, 16


def running_total(lengths: NDArray[np.integer]) -> Indices:
    """Returns row splits: zero, then where each length ends."""
    totals = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=totals[1:])
    return totals


def ranges(starts: NDArray[np.integer], lengths: NDArray[np.integer]) -> Indices:
    """Joins `arange(start, start + length)` for each pair."""
    totals = running_total(lengths)
    return np.arange(totals[-1]) + np.repeat(starts - totals[:-1], lengths)


def groups(sorted_keys: NDArray[np.integer]) -> list[tuple[int, slice]]:
    """Yields each distinct key, and where it stands."""
    if not len(sorted_keys):
        return []
    cuts = (np.flatnonzero(sorted_keys[1:] != sorted_keys[:-1]) + 1).tolist()
    return [
        (int(sorted_keys[start]), slice(start, stop))
        for start, stop in zip([0, *cuts], [*cuts, len(sorted_keys)], strict=True)
    ]


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def even_part(total: int, parts: int, position: int) -> int:
    """Returns which part holds `position`, when part i starts at `i * total // parts`."""
    return ((position + 1) * parts - 1) // total


def inverse(permutation: Indices) -> Indices:
    places = np.empty_like(permutation)
    places[permutation] = np.arange(len(permutation))
    return places


def distinct_and_places(numbers: Indices) -> tuple[Indices, Indices]:
    """Does what `np.unique` does with `return_inverse`, but several times as fast."""
    index_bits = len(numbers).bit_length()
    if not len(numbers) or (most := int(numbers.max())).bit_length() + index_bits > 63:
        return np.unique(numbers, return_inverse=True)
    if most >> _BLOCK_BITS < _BLOCKS_PER_NUMBER * len(numbers) and (found := _in_runs(numbers)):
        return found
    tagged = numbers << index_bits
    tagged |= np.arange(len(numbers))
    tagged.sort()
    ascending = tagged >> index_bits
    tagged &= (1 << index_bits) - 1
    if ascends(ascending):
        return ascending, inverse(tagged)
    is_new = np.diff(ascending, prepend=-1) > 0
    places = np.empty_like(numbers)
    places[tagged] = np.cumsum(is_new) - 1
    return ascending[is_new], places


def _in_runs(numbers: Indices) -> tuple[Indices, Indices] | None:
    """Finds the distinct numbers and their places, for numbers that come in runs.

    A shuffle's window is a few long runs. Moved together, they can be marked off unsorted.
    """
    block = numbers >> _BLOCK_BITS
    is_used = np.zeros(int(block.max()) + 1, bool)
    is_used[block] = True
    used = np.flatnonzero(is_used)
    if len(used) << _BLOCK_BITS > 4 * len(numbers):
        return None
    moves = np.empty(len(is_used), np.int64)
    moves[used] = (used - np.arange(len(used))) << _BLOCK_BITS
    moved = numbers - moves.take(block)
    is_there = np.zeros(len(used) << _BLOCK_BITS, bool)
    is_there[moved] = True
    distinct, places = np.flatnonzero(is_there), np.empty(len(is_there), np.int64)
    places[distinct] = np.arange(len(distinct))
    return distinct + moves[used].take(distinct >> _BLOCK_BITS), places.take(moved)


def ascends(numbers: Indices) -> bool:
    return bool((numbers[1:] > numbers[:-1]).all())
