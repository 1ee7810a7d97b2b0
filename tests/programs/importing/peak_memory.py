"""Runs `lancefeed import`, and prints its peak memory in MiB."""

import ctypes
import resource
import sys

from lancefeed._cli import main
from lancefeed_server.allocator import _M_MMAP_THRESHOLD

ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 20)
main(["import", *sys.argv[1:]], standalone_mode=False)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
