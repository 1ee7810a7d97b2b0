"""A hash table from keys to row numbers, which answers for many keys at once.

Arrow builds its own anew for each question, and that would cost every piece the whole table.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import Indices

MISSING = -1
_BYTES = (pa.binary(), pa.large_binary(), pa.string(), pa.large_string())
_SLOTS_PER_KEY = 3  # at least, so that few searches take a second step
_ODD = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_PART_KEYS = 1 << 15  # Their arrays stay in the CPU's cache.


def kind_of_key(kind: pa.DataType) -> str | None:
    """Keys of one kind can be compared, whatever their widths."""
    if pa.types.is_integer(kind):
        return "integers"
    return "text" if kind in _BYTES or pa.types.is_fixed_size_binary(kind) else None


class KeyIndex:
    def __init__(self, keys: pa.Array) -> None:
        """Indexes the keys. A key's number is its place in `keys`. A null is never found."""
        self._is_unsigned, self._keys = keys.type == pa.uint64(), _plain(keys)
        bits = max(1, _SLOTS_PER_KEY * len(keys)).bit_length()
        self._slots, self._shift = np.full(1 << bits, MISSING, np.int32), np.uint64(64 - bits)
        self.repeated: tuple[int, int] | None = None  # the numbers of two equal keys
        numbers = np.flatnonzero(_is_valid(keys))
        for start in range(0, len(numbers), _PART_KEYS):
            self._add(numbers[start : start + _PART_KEYS])

    @property
    def nbytes(self) -> int:
        return self._keys.nbytes + self._slots.nbytes

    def find(self, keys: pa.Array) -> Indices:
        """Gives each key's number, or `MISSING`."""
        plain, found = _plain(keys), np.full(len(keys), MISSING)
        for start in range(0, len(keys) if len(self._keys) else 0, _PART_KEYS):
            found[start : start + _PART_KEYS] = self._find(plain[start : start + _PART_KEYS])
        if keys.null_count:
            found[~_is_valid(keys)] = MISSING
        if isinstance(plain, np.ndarray) and (keys.type == pa.uint64()) != self._is_unsigned:
            found[plain < 0] = MISSING  # Its bits stand for another number on the other side.
        return found

    def _find(self, keys: pa.Array | np.ndarray) -> Indices:
        slots = self._first_slots(keys)
        found = self._slots[slots].astype(np.int64)
        left = np.flatnonzero((found != MISSING) & ~self._are_at(np.maximum(found, 0), keys))
        while len(left):
            slots[left] = (slots[left] + 1) & (len(self._slots) - 1)
            found[left] = self._slots[slots[left]]
            left = left[found[left] != MISSING]
            left = left[~self._are_at(found[left], keys.take(left))]
        return found

    def _add(self, numbers: Indices) -> None:
        slots = self._first_slots(self._keys.take(numbers))
        while len(numbers) and not self.repeated:
            is_free = self._slots[slots] == MISSING
            self._slots[slots[is_free]] = numbers[is_free]  # Of several, one stays.
            has_lost = self._slots[slots] != numbers
            numbers, slots = numbers[has_lost], slots[has_lost]
            holders = self._slots[slots]
            for at in np.flatnonzero(self._are_at(holders, self._keys.take(numbers)))[:1]:
                self.repeated = int(holders[at]), int(numbers[at])
            slots = (slots + 1) & (len(self._slots) - 1)

    def _are_at(self, numbers: np.ndarray, keys: pa.Array | np.ndarray) -> np.ndarray:
        if isinstance(keys, np.ndarray):
            return self._keys.take(numbers) == keys
        return pc.equal(self._keys.take(numbers), keys).to_numpy(zero_copy_only=False)

    def _first_slots(self, keys: pa.Array | np.ndarray) -> Indices:
        bits = keys.view(np.uint64) if isinstance(keys, np.ndarray) else _hashes(keys)
        bits = bits * _ODD
        return ((bits ^ (bits >> np.uint64(32))) * _ODD >> self._shift).view(np.int64)


def _is_valid(keys: pa.Array) -> np.ndarray:
    return keys.is_valid().to_numpy(zero_copy_only=False)


def _plain(keys: pa.Array) -> pa.Array | np.ndarray:
    """Gives one type for each kind of key, with no nulls."""
    if pa.types.is_integer(keys.type):
        return keys.fill_null(0).to_numpy().astype(np.int64, copy=False)
    return keys.cast(pa.large_binary()).fill_null(b"")


def _hashes(keys: pa.Array) -> np.ndarray:
    """Takes eight bytes of every key at a time."""
    _, offsets, data = keys.buffers()
    edges = np.frombuffer(offsets, np.int64, len(keys) + 1, 8 * keys.offset)
    padded = np.zeros(edges[-1] - edges[0] + 8, np.uint8)
    padded[:-8] = np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]]
    words = np.ndarray((len(padded) - 7,), "<u8", padded, strides=(1,))
    starts, left = edges[:-1] - edges[0], np.diff(edges)
    found, rows = left.astype(np.uint64), np.arange(len(keys))
    while len(rows):
        mixed = (found[rows] ^ (words[starts] & _LOW_BYTES[np.minimum(left, 8)])) * _ODD
        found[rows] = mixed ^ (mixed >> np.uint64(29))
        longer = np.flatnonzero(left > 8)
        rows, starts, left = rows[longer], starts[longer] + 8, left[longer] - 8
    return found
