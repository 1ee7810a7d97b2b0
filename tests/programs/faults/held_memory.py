"""Pauses after one batch. Prints the MiB that it has come to hold, and then counts the rows."""

import json
import sys
import time

import psutil

import lancefeed

feed = lancefeed.Feed(sys.argv[1]).batch(50)
batches = feed.to_tf(sys.argv[2]) if sys.argv[2:] else feed
iterator, before = iter(batches), psutil.Process().memory_info().rss
rows = len(next(iterator)["id"])
time.sleep(2)
held = psutil.Process().memory_info().rss - before
print(json.dumps([held >> 20, rows + sum(len(batch["id"]) for batch in iterator)]))
