"""Presses Ctrl-C from the trainer's own threads, right after one of their waits for the worker."""

import os
import signal
import sys

import lancefeed
from lancefeed._adapters.tensorflow.interrupt import Watch
from lancefeed._reader.read_ahead import Reader

dataset = lancefeed.from_lance(sys.argv[1], timeout=1000).batch(100).epoch(0)
list(dataset)
print("reading", flush=True)
sys.stdin.readline()
original, begin, wanted, presses = getattr(Reader, sys.argv[2]), Watch.begin, [], []


def beginning(*arguments):
    """A press counts only once a wait has begun. The other iterator's thread might come sooner."""
    is_wanted = bool(wanted)
    begin(*arguments)
    if is_wanted and wanted:
        presses.append(wanted.pop())


def pressing(*arguments):
    result = original(*arguments)
    if presses and result is not False:
        os.kill(os.getpid(), presses.pop())
    return result


setattr(Reader, sys.argv[2], pressing)
Watch.begin = beginning
iterators = [iter(dataset), iter(dataset)]
for iterator in iterators:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # as a notebook does for each cell
    try:
        wanted.append(signal.SIGINT)
        next(iterator)
    except BaseException as error:
        assert "KeyboardInterrupt" in repr([error, error.__context__]) and not wanted + presses
print("stopped twice", flush=True)
for iterator in iterators:
    assert [batch["id"].numpy()[0] for batch in iterator] == list(range(0, 1000, 100))
