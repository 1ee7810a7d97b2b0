"""Fills a disk cache under a limit on the size of files, and prints the blocks that it holds."""

import pathlib
import resource
import signal
import sys

from lancefeed_server.cache.disk import DiskCache


def allow(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
allow(0)
store = DiskCache(pathlib.Path(sys.argv[1]), 64 << 20)
store.put("table", {0: memoryview(bytes(50_000))})
allow(1 << 20)
for block, size in enumerate([50_000, 2 << 20, 2 << 20, 50_000], 1):
    store.put("table", {block: memoryview(bytes(size))})
print(*store.held("table", range(5)))
