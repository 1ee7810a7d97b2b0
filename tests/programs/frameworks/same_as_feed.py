"""Compares a framework's batches with the model's and the Feed's. Prints the calls it tried."""

import sys
from itertools import islice

from support.arrays import ids
from support.model import check_framework
from support.stored import one_run_of_each_format
from support.tiers import sized

framework = sys.argv[1]
for feed, state in one_run_of_each_format():
    if framework == "torch":
        resumed = feed.to_dataloader()
        resumed.load_state_dict(state)
    else:
        resumed = feed.resume(state).to_jax()
    assert ids(islice(resumed, 3)) == ids(feed.resume(state).take(3)) != ids(feed.epoch(0).take(3))
print(*check_framework(*sys.argv[1:], range(sized(16, long=32))))
