"""Reads three epochs with no loader workers, and with each given start method. Prints the ids."""

import json
import sys
import warnings
from itertools import islice

from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import lancefeed
from support.arrays import ids


def main():
    warnings.filterwarnings("error", message=".*writable.*")
    feed = lancefeed.Feed(sys.argv[1]).shuffle(seed=1).batch(8)
    found = {}
    for workers, context in [(0, None), *((2, each) for each in sys.argv[2:])]:
        dataset = feed.to_torch()
        loader = DataLoader(
            dataset,
            batch_size=None,
            num_workers=workers,
            multiprocessing_context=context,
            persistent_workers=bool(workers),
        )
        first = ids(loader)
        dataset.set_epoch(1)
        second = ids(islice(loader, 3))
        resumed = feed.to_torch()
        resumed.load_state_dict(dataset.state_dict(3) if workers else dataset.state_dict())
        resumed.set_epoch(1)
        second += ids(DataLoader(resumed, batch_size=None, num_workers=int(context == "fork") * 2))
        resumed.set_epoch(2)
        found[str(context)] = [first, second, ids(resumed)]
    try:
        dataset.state_dict()
    except ValueError as error:
        assert "state_dict(steps)" in str(error)

        def stateful():
            return StatefulDataLoader(feed.to_torch(), batch_size=None, num_workers=2)

        loader, later = stateful(), stateful()
        first = ids(islice(loader, 3))
        later.load_state_dict(loader.state_dict())
        first += ids(later)
        found["stateful"] = [first]
        for epoch in (1, 2):
            later.dataset.set_epoch(epoch)
            found["stateful"].append(ids(later))
    assert "tensorflow" not in sys.modules
    print(json.dumps(found))


if __name__ == "__main__":  # a spawned worker imports this file again
    main()
