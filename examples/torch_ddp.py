"""PyTorch on any number of processes, which can stop and go on with another number.

    torchrun --nproc-per-node 2 examples/torch_ddp.py grpc://data:7878/digits state.pt --steps 40
    torchrun --nproc-per-node 1 examples/torch_ddp.py grpc://data:7878/digits state.pt --steps 40

The dataset needs an 8 x 8 float column `pixels` and an integer column `label` from 0 to 9, as
examples/digits.py writes.
"""

import argparse
from pathlib import Path

import torch
from torch import distributed

import lancefeed

GLOBAL_BATCH = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("uri")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--steps", type=int, default=100, help="how many more to train for")
    args = parser.parse_args()

    distributed.init_process_group("gloo")
    loader = (
        lancefeed.Feed(args.uri)
        .shuffle(seed=0)
        .batch(GLOBAL_BATCH, drop_remainder=True)
        .repeat()
        .as_supervised("pixels", "label")
        .to_dataloader()
    )
    torch.manual_seed(0)
    model = torch.nn.Linear(64, 10)
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["data"])
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

    for _, (pixels, labels) in zip(range(args.steps), loader, strict=False):
        loss = torch.nn.functional.cross_entropy(parallel(pixels.flatten(1)), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if distributed.get_rank() == 0:
        torch.save({"model": model.state_dict(), "data": loader.state_dict()}, args.checkpoint)
        print(f"loss {loss.item():.4f}, weights {model.weight.abs().sum().item():.4f}")
    del parallel  # if it outlives the group, PyTorch can hang as it exits
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
