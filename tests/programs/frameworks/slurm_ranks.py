"""A training program for deploy/slurm, which notes its rows and what its job has given it."""

import json
import os
import sys
import time
from pathlib import Path

import torch.distributed

import lancefeed

ending = sys.argv[1]
torch.distributed.init_process_group("gloo")
rows = lancefeed.Feed("grpc:///rows").shuffle().batch(8)
seen = {"ids": [row for batch in rows.to_dataloader() for row in batch["id"].tolist()]}
seen["token"] = os.environ["LANCEFEED_TOKEN"]
try:
    lancefeed.Feed("grpc:///rows", token="another job's")
except PermissionError:
    seen["refuses others"] = True
Path(f"rank-{torch.distributed.get_rank()}.json").write_text(json.dumps(seen))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
if ending == "hang":
    time.sleep(600)
sys.exit(ending == "fail")
