"""Fills a disk cache under a limit on the size of files, and prints the blocks that it holds."""

import pathlib
import resource
import signal
import sys

from lancefeed_server.cache.on_disk import DiskStore
from lancefeed_server.cache.table_file import Block


def allow(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
allow(0)
store = DiskStore(pathlib.Path(sys.argv[1]), 64 << 20)
assert store.table("table", 5) is None
allow(1 << 20)
table = store.table("table", 5)
for block, size in enumerate([50_000, 2 << 20, 50_000], 1):
    store.put(table, [Block(block, memoryview(bytes(size)))])
print(*(block for block in range(5) if table.read(block)))
