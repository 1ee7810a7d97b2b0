"""Starts to read. After a line on its input, it waits for more rows or ends, as it is told."""

import sys

import lancefeed

dataset = lancefeed.from_lance(sys.argv[1], timeout=1000).batch(1000).repeat()
iterator = iter(dataset)
next(iterator)
print("reading", flush=True)
sys.stdin.readline()
if sys.argv[2] == "wait":
    for _ in iterator:
        pass
