"""The allocator's settings, for processes that are all ours."""

import ctypes
import platform

import pyarrow as pa

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8


def keep_freed_memory(most_bytes: int) -> None:
    """Makes glibc keep freed memory.

    glibc returns large buffers to the kernel, and faulting them in again halves our speed.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # larger ones would leave holes in the heap
        mallopt(_M_TRIM_THRESHOLD, most_bytes)
        mallopt(_M_TOP_PAD, most_bytes // 4)
        mallopt(_M_ARENA_MAX, 1)  # the other arenas unmap their heaps whatever the thresholds are
        pa.set_memory_pool(pa.system_memory_pool())
