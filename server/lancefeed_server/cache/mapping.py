"""A file mapped for reading, which may be cut short or fail while it is read.

Touching a page that a file no longer has raises SIGBUS, which would end the process. So a handler
puts zeros in the mapping's place, and its reader finds afterwards that it is spoilt.
"""

import ctypes
import mmap
import platform
import signal
import weakref
from functools import cache

import numpy as np

_SA_SIGINFO, _MAP_FIXED = 4, 0x10
_ADDRESS_IN_SIGINFO = 2  # as the third word
_live: dict[int, "weakref.ref[Mapping]"] = {}  # by address. A handler can take no lock.


class Mapping:
    def __init__(self, descriptor: int, size: int) -> None:
        self.bytes = np.frombuffer(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ), np.uint8)
        self.is_spoilt = False
        address = self.bytes.ctypes.data
        _live[address] = weakref.ref(self, lambda _: _live.pop(address, None))


_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(ctypes.c_size_t), ctypes.c_void_p)


class _Action(ctypes.Structure):
    """`struct sigaction`, as Linux has it on x86-64 and ARM64."""

    _fields_ = (
        ("handler", _Handler),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


@cache
def survive_bus_errors() -> _Action | None:
    """Installs the handler, which the cache then keeps alive. Python's own run too late."""
    if platform.system() != "Linux" or platform.machine() not in ("x86_64", "aarch64"):
        return None
    libc, previous = ctypes.CDLL(None), _Action()
    libc.mmap.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_long]

    def handle(number: int, info: "ctypes._Pointer[ctypes.c_size_t]", _: int) -> None:
        for start, reference in _live.copy().items():
            if (own := reference()) and 0 <= info[_ADDRESS_IN_SIGINFO] - start < len(own.bytes):
                own.is_spoilt = True
                flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
                libc.mmap(start, len(own.bytes), mmap.PROT_READ, flags, -1, 0)
                return
        libc.sigaction(number, ctypes.byref(previous), None)  # The fault then comes again.

    action = _Action(handler=_Handler(handle), flags=_SA_SIGINFO)
    libc.sigaction(signal.SIGBUS, ctypes.byref(action), ctypes.byref(previous))
    return action
