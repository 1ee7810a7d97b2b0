"""Forks while another thread holds the lock of each cached property, and reads in the child."""

import functools
import gc
import os
import signal
import sys
import threading

import lancefeed


def read():
    feed = lancefeed.Feed(sys.argv[1]).filter("id < 7").shuffle(seed=1).batch(2)
    return [batch["id"].tolist() for batch in feed]


def hold_all():
    for each in gc.get_objects():
        if type(each) is functools.cached_property and "lancefeed" in each.func.__module__:
            getattr(each, "lock", threading.RLock()).acquire()  # Python 3.12 has none


gc.unfreeze()  # or, in a fork of the tests' parent, the properties would not be listed
expected, holder = read(), threading.Thread(target=hold_all)
holder.start(), holder.join()
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(read() != expected)
print(os.waitpid(child, 0)[1], flush=True)
os._exit(0)
