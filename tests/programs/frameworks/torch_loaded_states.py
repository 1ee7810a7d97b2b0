"""Checks which pass a state that a loader has loaded holds for."""

import pickle
import sys
import warnings
from itertools import islice

import torch
from torchdata.stateful_dataloader import StatefulDataLoader

import lancefeed
from support.arrays import ids
from support.tiers import sized

warnings.simplefilter("ignore")
feed = lancefeed.Feed(sys.argv[1]).shuffle(seed=1).batch(8)
epochs = [ids(feed.epoch(epoch)) for epoch in range(3)]


def loaded(make, epoch, steps):
    first, later = make(), make()
    (first if hasattr(first, "set_epoch") else first.dataset).set_epoch(epoch)
    list(islice(first, steps))
    later.load_state_dict(first.state_dict())
    return later


for workers in (0, 2):

    def make(workers=workers):
        return StatefulDataLoader(
            feed.to_torch(), batch_size=None, num_workers=workers, persistent_workers=bool(workers)
        )

    loader = loaded(make, 0, None)
    loader.dataset.set_epoch(1)
    assert ids(loader) == epochs[1]
    loader = loaded(make, 0, 3)
    assert [ids(loader) for _ in range(3)] == [epochs[0][3:], epochs[1], epochs[2]]
    assert len(loader) == 9
    loader = loaded(make, 1, 3)
    assert ids(islice(loader, 2)) == epochs[1][3:5]
    loader.dataset.set_epoch(2)
    assert ids(loader) == epochs[2]
    for steps in sized([3], long=[3, 9]):  # the loader goes on with its second worker
        loader = loaded(make, 1, steps)
        loader.dataset.set_epoch(2)
        assert ids(islice(loader, 4)) == epochs[2][:4]
        later = make()
        later.load_state_dict(loader.state_dict())
        assert ids(later) == epochs[2][4:]

loader = loaded(feed.to_dataloader, 1, 3)
assert next(iter(loader)) and len(loader) == 9 and ids(loader) == epochs[1][3:]
assert ids(pickle.loads(pickle.dumps(loader))) == ids(loader) == epochs[2]
assert ids(loaded(feed.to_dataloader, 1, None)) == epochs[2]
loader = feed.repeat().to_dataloader(collate_fn=lambda batch: batch["tokens"].to(torch.int8))
parts = [next(iter(loader)) for _ in range(2)]
assert [part.to_list() for part in parts] == [b["tokens"].to_list() for b in feed.take(2)]
assert (parts[0].values.dtype, parts[0].row_splits.dtype) == (torch.int8, torch.int64)
assert parts[0].to("meta").row_splits.is_meta
print("done")
