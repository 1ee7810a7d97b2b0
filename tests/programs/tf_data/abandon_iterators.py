"""Prints its threads, files and memory after a few abandoned iterators, and after many."""

import json
import sys
import threading
import time

import psutil

import lancefeed

uri, transport, passes = sys.argv[1:]
dataset = lancefeed.from_lance(uri, transport=transport).shuffle().batch(100)


def after(count):
    for _ in range(count):
        next(iter(dataset))
    while any(thread.name == "lancefeed-fetch" for thread in threading.enumerate()):
        time.sleep(0.05)
    me = psutil.Process()
    return me.num_threads(), me.num_fds(), me.memory_info().rss >> 20


print(json.dumps([after(6), after(int(passes))]))
