"""Keyed permutations.

Stored checkpoints depend on every bit of this, so it uses no library's random generator.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray

from lancefeed_core.arrays import Indices

_FEISTEL_ROUNDS = 6
_SORT_UP_TO = 4096  # a Feistel network on few bits is visibly uneven


def derive_key(*parts: int | str) -> int:
    """Returns a 64-bit key. Hashing keeps (seed 1, epoch 0) apart from (seed 0, epoch 1)."""
    text = "/".join(map(str, parts)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


def scramble(values: NDArray[np.uint64], key: int | NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Applies SplitMix64's output function."""
    mixed = values * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def uniform_draws(seeds: NDArray[np.uint64], count: int) -> NDArray[np.float64]:
    """Draws `count` numbers in [0, 1) for each seed."""
    bits = scramble(
        np.arange(1, count + 1, dtype=np.uint64)[None].repeat(len(seeds), 0), seeds[:, None]
    )
    return (bits >> np.uint64(11)) * 2.0**-53


def draws_below(bounds: Indices, key: int) -> Indices:
    """Draws a number from `range(bound)` for each seed."""
    bits = scramble(np.arange(len(bounds), dtype=np.uint64), key)
    return (bits % bounds.astype(np.uint64)).view(np.int64)


def uniform_permutation(size: int, key: int) -> Indices:
    """Builds a whole permutation of `range(size)`, by sorting on a hash."""
    index_mask = np.uint64((1 << size.bit_length()) - 1)
    indices = np.arange(size, dtype=np.uint64)
    # The index rides in the low bits: no two keys tie, so every sort algorithm agrees.
    tagged = (scramble(indices, key) & ~index_mask) | indices
    tagged.sort()
    return (tagged & index_mask).view(np.int64)


def permute(positions: Indices, size: int, key: int) -> Indices:
    """Returns where a permutation of `range(size)` sends `positions`, without building it."""
    if size <= _SORT_UP_TO:
        return uniform_permutation(size, key)[positions]
    half_bits = ((size - 1).bit_length() + 1) // 2
    shift, mask = np.uint64(half_bits), np.uint64((1 << half_bits) - 1)
    round_keys = [derive_key(key, index) for index in range(_FEISTEL_ROUNDS)]
    values = positions.astype(np.uint64)
    # The network permutes a power of four; a value past `size` goes round again.
    pending = np.arange(len(values))
    while len(pending):
        left, right = values[pending] >> shift, values[pending] & mask
        for round_key in round_keys:
            left, right = right, left ^ (scramble(right, round_key) & mask)
        values[pending] = (left << shift) | right
        pending = pending[values[pending] >= np.uint64(size)]
    return values.view(np.int64)
