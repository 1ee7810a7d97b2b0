"""Reads a mapped file of the disk cache after another program has emptied it."""

import os
import pathlib
import sys

from lancefeed_server.cache.on_disk import DiskStore
from lancefeed_server.cache.table_file import Block, Damaged

store = DiskStore(folder := pathlib.Path(sys.argv[1]), 64 << 20)
store.put(table := store.table("table", 1), [Block(0, memoryview(b"x" * 800_000))])
checked = table.checked()
os.truncate(*folder.rglob("*.rows"), 0)
print(checked.mapping.bytes.sum())
try:
    table.confirm(checked, checked.mapping)
except Damaged:
    print("Damaged", table.read(0))
