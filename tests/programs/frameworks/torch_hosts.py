"""One of two ranks in one attempt of a job whose store lasts, as torchrun's does."""

import json
import os
import sys

import torch.distributed as dist

import lancefeed
from lancefeed._integrations.hosts import chains
from support.arrays import flat, ids

folder, port, seed = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
rank = int(os.environ["RANK"])
agents_store = dist.TCPStore("127.0.0.1", port)
# Only gloo's own keys are kept apart, since it cannot meet twice under the same ones.
dist.init_process_group(
    "gloo", store=dist.PrefixStore(str(seed), agents_store), rank=rank, world_size=2
)
dist.distributed_c10d._get_default_store = lambda: agents_store
chains._WAIT_SECONDS = 1


def batches(name):
    return lancefeed.Feed(f"{folder}/{name}", columns="id").shuffle(seed=seed).batch(8)


found = {"own table": len(flat(ids(batches(["en/train", "de/train"][rank]).to_torch())))}
for turn in range(2):  # Each rank in turn reads a sample alone, at the same line.
    if turn == rank:
        ids(batches("en/train").filter(f"id > {rank}").split(2, 0))
    dist.barrier()
found["shared"] = flat(ids(batches("de/train").to_dataloader()))
dist.barrier()
# As two subgroups would, each rank reads both parts of a fold of its own.
fold = batches("de/train").filter(f"id % 2 = {rank}")
found["fold"] = sorted(flat(flat(ids(fold.split(2, part))) for part in range(2)))
dist.barrier()
dist.get_backend = lambda: "mpi"
agents_store = None  # MPI's is a placeholder that raises.
found["without a store"] = len(flat(ids(batches("de/train").split(2, rank))))
print(json.dumps(found))
