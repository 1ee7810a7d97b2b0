"""Index arithmetic on NumPy arrays."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


def running_total(lengths: NDArray[np.integer]) -> Indices:
    """Row splits: zero, then where each length ends."""
    totals = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=totals[1:])
    return totals


def ranges(starts: NDArray[np.integer], lengths: NDArray[np.integer]) -> Indices:
    """`arange(start, start + length)` for each pair, joined."""
    totals = running_total(lengths)
    return np.arange(totals[-1]) + np.repeat(starts - totals[:-1], lengths)


def groups(sorted_keys: NDArray[np.integer]) -> list[tuple[int, slice]]:
    """Each distinct key, and where it stands."""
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
    """Which part holds `position`, when part i starts at `i * total // parts`."""
    return ((position + 1) * parts - 1) // total


def inverse(permutation: Indices) -> Indices:
    places = np.empty_like(permutation)
    places[permutation] = np.arange(len(permutation))
    return places


def distinct_and_places(numbers: Indices) -> tuple[Indices, Indices]:
    """As `np.unique` with its inverse, but by a plain sort, which is several times as fast."""
    index_bits = len(numbers).bit_length()
    if not len(numbers) or int(numbers.max()).bit_length() + index_bits > 63:
        return np.unique(numbers, return_inverse=True)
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


def ascends(numbers: Indices) -> bool:
    return bool((numbers[1:] > numbers[:-1]).all())
