"""Forks children while a thread reads, and prints each child's exit status."""

import itertools
import os
import sys
import threading

import lancefeed

feed = lancefeed.Feed(sys.argv[1]).select("id").batch(500).repeat()
reading = iter(lancefeed.Feed(sys.argv[1]).batch(100).repeat())
threading.Thread(target=lambda: all(reading), daemon=True).start()
inherited = iter(feed)
next(inherited)
for _ in range(3):
    children = []
    for _ in range(int(sys.argv[2])):
        if not (child := os.fork()):
            firsts = [int(batch["id"][0]) for batch in itertools.islice(inherited, 2)]
            os._exit(firsts != [500, 1000] or feed.filter("id < 7").num_rows != 7)
        children.append(child)
    print(*(os.waitpid(child, 0)[1] for child in children), flush=True)
os._exit(int(next(inherited)["id"][0]) != 500)
