"""Checks which epoch each pass over a loader reads."""

import sys
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader

import lancefeed
from support import loops
from support.arrays import ids
from support.tiers import sized

feed = lancefeed.Feed(sys.argv[1]).shuffle(seed=1).batch(8)
epochs = [ids(feed.epoch(epoch)) for epoch in range(4)]


def plain(feed, **options):
    return DataLoader(feed.to_torch(), batch_size=None, **options)


for make in (lancefeed.Feed.to_dataloader, plain):
    loader = make(feed)
    assert ids(islice(loader, 1)) == ids(islice(loader, 1)) == epochs[0][:1]
    assert [ids(islice(loader, 3)) for _ in range(2)] == [each[:3] for each in epochs[:2]]
    assert [ids(loader) for _ in range(2)] == epochs[2:]
    assert len({str(ids(islice(loader, 1))) for _ in range(6)}) == 4  # looks move on at last
    hosts = [make(feed.repeat().split(2, index)) for index in range(2)]
    next(iter(hosts[0]))
    passes = [[ids(islice(host, 3)) for host in hosts] for _ in range(2)]
    steps = [a + b for parts in passes for a, b in zip(*parts, strict=True)]
    assert steps == epochs[0][:6]

for options in ({}, {"persistent_workers": True}):
    loader = plain(feed, num_workers=2, **options)
    assert [ids(islice(loader, 3)), ids(loader), ids(loader)] == [epochs[0][:3], *epochs[1:3]]
loader = plain(feed.repeat(), num_workers=2)
assert ids(islice(loader, 3)) == epochs[0][:3] != ids(islice(loader, 3))
loader = plain(feed.repeat(9).split(2, 0), num_workers=2)
next(iter(loader))
with pytest.raises(ValueError, match="set_epoch"):
    next(iter(loader))
loader.dataset.set_epoch(1)
assert ids(islice(loader, 1)) == [epochs[1][0][:4]]

loader = feed.to_dataloader()
with iter(loader) as batches:
    ids(islice(batches, 3))
    next(iter(loader))
    assert loader.state_dict()["step"] == feed.state(3)["step"] == 3
    next(held := iter(loader))
    with pytest.raises(ValueError, match="two passes"):
        loader.state_dict()
    assert ids(batches) == epochs[0][3:]
with pytest.raises(ValueError, match="has been closed"):
    next(batches)
assert ids(loader) == epochs[1]
assert not any(
    loops.check_program(sys.argv[2], seed, ["loader"]) for seed in range(sized(25, long=200))
)

torch.distributed.init_process_group(
    "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
)
assert ids(feed.to_dataloader()) == epochs[0]  # a job of one process has nobody to agree with
assert ids(feed.epoch(1).split(2, 0))[0] == epochs[1][0][:4]
print("done")
