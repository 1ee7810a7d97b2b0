"""One of two PyTorch ranks, which agree on a table, and stop and resume a loader."""

import json
import sys
from itertools import islice

import torch

from support.agreement import RANK, agreement, batches, opened_around_an_append
from support.arrays import ids

feed = opened_around_an_append(sys.argv[1])
early = feed.to_dataloader()
torch.distributed.init_process_group("gloo")
if not RANK:
    next(iter(feed.to_dataloader()))  # a peek on one host
    len(early)
torch.distributed.barrier()
assert len(early) == 5
found = agreement(feed, torch.distributed.barrier)

stopped, resumed = (batches(sys.argv[1], version=1).to_dataloader() for _ in range(2))
steps = ids(islice(stopped, 2))
resumed.load_state_dict(stopped.state_dict())
print(json.dumps(found | {"steps": steps + ids(resumed)}))
