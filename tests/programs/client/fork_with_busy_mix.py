"""Forks while a mix's semaphore is used up, and reads on in the child."""

import gc
import os
import signal
import sys
import threading

import lancefeed

rows = lancefeed.Feed(sys.argv[1])
batches = iter(lancefeed.mix([rows, rows], [1, 1]).batch(5000))
next(batches)
for each in gc.get_objects():
    while type(each) is threading.Semaphore and each.acquire(timeout=1):
        pass
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(sum(len(next(batches)["id"]) for _ in range(20)) != 100_000)
print(os.waitpid(child, 0)[1], flush=True)
os._exit(0)
