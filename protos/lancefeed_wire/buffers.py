"""Large buffers that are used again, since clearing fresh pages costs more than filling them.

The spare ones never bring the total much above what was once in use at one time.
"""

import weakref

import numpy as np
import pyarrow as pa

_MIN_BYTES, _MAX_BYTES = 256 << 10, 32 << 20
_SIZE_BITS = 3  # a capacity has that many significant bits, so that near sizes share one
_SLACK_BYTES = 64 << 20  # or each odd size would push out a buffer that is soon wanted again

# By address, the oldest first. There is no lock, since a finalizer may run on its holder's thread.
_spare: dict[int, pa.Buffer] = {}
_in_use: dict[int, int] = {}  # the capacities
_peak_bytes = 0


def allocate(size: int) -> np.ndarray:
    """Allocates bytes that are aligned to 64, as TensorFlow wants them, and may hold anything."""
    if not _MIN_BYTES <= size <= _MAX_BYTES:
        return np.frombuffer(pa.allocate_buffer(size), np.uint8)
    unit = 1 << size.bit_length() - _SIZE_BITS
    whole = _taken(-(-size // unit) * unit)
    array = np.frombuffer(whole, np.uint8, size)  # every view of it keeps this array alive
    _in_use[whole.address] = whole.size
    weakref.finalize(array, _keep, whole).atexit = False
    return array


def release_spares() -> None:
    """Frees the spare buffers. Those that are in use now are freed too, when their time comes."""
    global _peak_bytes
    _peak_bytes = 0
    _in_use.clear()
    _spare.clear()


def _keep(buffer: pa.Buffer) -> None:
    if _in_use.pop(buffer.address, None):
        _spare[buffer.address] = buffer


def _taken(capacity: int) -> pa.Buffer:
    global _peak_bytes
    listed = _spare.copy().items()
    for address, buffer in reversed(listed):
        if capacity <= buffer.size < 1.5 * capacity and _spare.pop(address, None) is not None:
            return buffer
    used = capacity + sum(_in_use.copy().values())
    _peak_bytes = max(_peak_bytes, used)
    excess = used + sum(buffer.size for _, buffer in listed) - _peak_bytes - _SLACK_BYTES
    for address, buffer in listed:
        if excess > 0 and _spare.pop(address, None) is not None:
            excess -= buffer.size
    return pa.allocate_buffer(capacity)
