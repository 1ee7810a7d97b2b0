import json
import os
import re

import pyarrow as pa
import pytest

import lancefeed
from support.arrays import ids
from support.column_cases import CASES, table_of
from support.processes import free_port, run_with
from support.tables import numbered

LOADING = """
    import json, sys, warnings, lancefeed, torch
    from itertools import islice
    from torch.utils.data import DataLoader
    from torchdata.stateful_dataloader import StatefulDataLoader
    warnings.filterwarnings("error", message=".*writable.*")
    feed = lancefeed.Feed(sys.argv[1]).shuffle(seed=1).batch(8)
    ids = lambda batches: [batch["id"].tolist() for batch in batches]
    found = {}
    for workers, context in [(0, None), (2, "fork"), (2, "spawn")]:
        dataset = feed.to_torch()
        loader = DataLoader(dataset, batch_size=None, num_workers=workers,
                            multiprocessing_context=context, persistent_workers=bool(workers))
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
        stateful = lambda: StatefulDataLoader(feed.to_torch(), batch_size=None, num_workers=2)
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
"""


def test_a_data_loader_keeps_the_order_with_any_workers(write, worker):
    uri = f"{worker.url}/{write(numbered(70))}"
    feed = lancefeed.Feed(uri).shuffle(seed=1).batch(8)
    expected = [ids(feed.epoch(epoch)) for epoch in range(3)]
    found = json.loads(run_with("torch", LOADING, uri))
    assert found == dict.fromkeys(["None", "fork", "spawn", "stateful"], expected)


def test_every_type_crosses_from_a_forked_worker_that_reads_a_path(write, root):
    code = """
        import sys, warnings, lancefeed, numpy as np, torch
        warnings.filterwarnings("error", message=".*writable.*")
        feed = lancefeed.Feed(sys.argv[1]).batch(2)
        loader = torch.utils.data.DataLoader(feed.to_torch(), batch_size=None, num_workers=2)

        def plain(value):
            if isinstance(value, dict):
                return {key: plain(each) for key, each in value.items()}
            return value.to_list() if isinstance(value, lancefeed.Ragged) else value.tolist()

        batches = list(loader)
        np.testing.assert_equal(list(map(plain, batches)), list(map(plain, feed)))
        first = batches[0]
        print(first["bfloat16"].dtype, first["uint64"].dtype, first["list"].values.dtype)
        dataset = lancefeed.Feed(sys.argv[1]).shuffle().to_torch()
        print(list(dataset)[0]["id"].shape, len(list(dataset)))
    """
    table = table_of(CASES).append_column("id", pa.array(range(3)))
    types, rows = run_with(
        "torch", code, root / write(table, data_storage_version="2.2")
    ).splitlines()
    assert types == "torch.bfloat16 torch.uint64 torch.int64"
    assert rows == "torch.Size([]) 3"


def test_two_processes_train_stop_and_resume_on_one(digits_uri, run_hosts, tmp_path):
    def train(processes, steps, name):
        env = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        env |= {"WORLD_SIZE": str(processes), "GLOO_SOCKET_IFNAME": "lo"}
        flags = [digits_uri, tmp_path / name, "--steps", steps]
        hosts = [(flags, env | {"RANK": str(rank)}) for rank in range(processes)]
        found = re.search(r"loss (\S+), weights (\S+)", run_hosts("torch_ddp.py", hosts, "torch"))
        return list(map(float, found.groups()))

    train(2, 33, "parted")
    resumed, whole = train(1, 27, "parted"), train(1, 60, "whole")
    assert resumed == pytest.approx(whole, abs=2e-3) and whole[0] < 0.7


STATEFUL = """
    import sys, warnings, lancefeed, pickle, torch
    from itertools import islice
    from torchdata.stateful_dataloader import StatefulDataLoader
    warnings.simplefilter("ignore")
    feed = lancefeed.Feed(sys.argv[1]).shuffle(seed=1).batch(8)
    ids = lambda batches: [batch["id"].tolist() for batch in batches]
    epochs = [ids(feed.epoch(epoch)) for epoch in range(3)]

    def loaded(make, epoch, steps):
        first, later = make(), make()
        (first if hasattr(first, "set_epoch") else first.dataset).set_epoch(epoch)
        list(islice(first, steps))
        later.load_state_dict(first.state_dict())
        return later

    for workers in (0, 2):
        make = lambda: StatefulDataLoader(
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
        for steps in (3, 9):  # the loader goes on with its second worker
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
"""


def test_a_loaded_state_holds_for_its_own_pass_alone(write, worker):
    assert run_with("torch", STATEFUL, f"{worker.url}/{write(numbered(70))}") == "done\n"


COUNTING = """
    import sys, lancefeed, pytest
    from itertools import islice
    from torch.utils.data import DataLoader
    feed = lancefeed.Feed(sys.argv[1]).shuffle(seed=1).batch(8)
    ids = lambda batches: [batch["id"].tolist() for batch in batches]
    epochs = [ids(feed.epoch(epoch)) for epoch in range(4)]
    plain = lambda feed, **options: DataLoader(feed.to_torch(), batch_size=None, **options)

    for make in (lancefeed.Feed.to_dataloader, plain):
        loader = make(feed)
        assert ids(islice(loader, 1)) == ids(islice(loader, 1)) == epochs[0][:1]
        assert [ids(islice(loader, 3)) for _ in range(2)] == [each[:3] for each in epochs[:2]]
        assert [ids(loader) for _ in range(2)] == epochs[2:]
        assert len({str(ids(islice(loader, 1))) for _ in range(6)}) == 4  # looks move on at last
        hosts = [make(feed.repeat().split(2, index)) for index in range(2)]
        next(iter(hosts[0]))
        steps = [a + b for _ in range(2) for a, b in zip(*(ids(islice(h, 3)) for h in hosts))]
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
    print("done")
"""


def test_each_pass_is_the_next_epoch_and_a_look_is_none(write, worker):
    assert run_with("torch", COUNTING, f"{worker.url}/{write(numbered(70))}") == "done\n"
