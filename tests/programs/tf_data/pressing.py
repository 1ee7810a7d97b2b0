"""Presses Ctrl-C from the trainer's own threads, right after one of their waits for the worker."""

import os
import signal
import sys

import lancefeed
from lancefeed._reader.read_ahead import Reader

dataset = lancefeed.from_lance(sys.argv[1], timeout=1000).batch(100).epoch(0)
list(dataset)
print("reading", flush=True)
sys.stdin.readline()
original, presses = getattr(Reader, sys.argv[2]), []


def pressing(*arguments):
    result = original(*arguments)
    if presses and result is not False:
        os.kill(os.getpid(), presses.pop())
    return result


setattr(Reader, sys.argv[2], pressing)
iterators = [iter(dataset), iter(dataset)]
for iterator in iterators:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # as a notebook does for each cell
    try:
        presses.append(signal.SIGINT)
        next(iterator)
    except BaseException as error:
        assert "KeyboardInterrupt" in repr([error, error.__context__]) and not presses
print("stopped twice", flush=True)
for iterator in iterators:
    assert [batch["id"].numpy()[0] for batch in iterator] == list(range(0, 1000, 100))
