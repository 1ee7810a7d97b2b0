"""Compares a framework's batches with the model's and the Feed's. Prints the calls it tried."""

import sys
import tempfile
from itertools import islice

import lance
import pyarrow as pa

import lancefeed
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
with tempfile.TemporaryDirectory() as path:
    lance.write_dataset(pa.table({"id": range(5)}), path)
    if framework == "torch":
        import torch

        def halves(ids):
            return torch.tensor(ids / 2, dtype=torch.bfloat16, requires_grad=True).expand(2, -1).T
    else:
        import jax.numpy as jnp

        def halves(ids):
            return jnp.stack([ids / 2] * 2, 1).astype(jnp.bfloat16)

    lancefeed.Feed(path).batch(2).write_columns("y", lambda batch: halves(batch["id"]))
    assert lance.dataset(path).to_table()["y"].to_pylist() == [[n / 2] * 2 for n in range(5)]
print(*check_framework(*sys.argv[1:], range(sized(16, long=32))))
