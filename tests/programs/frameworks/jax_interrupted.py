"""Reads 200 rows with Ctrl-C pressed inside `next`, and prints their ids."""

import sys

import lancefeed
from support.interrupts import read_with_interrupts

batches = iter(lancefeed.Feed(sys.argv[1], columns=["id"]).batch(1).to_jax())
print([int(batch["id"][0]) for batch in read_with_interrupts(batches.__next__, 200)])
