"""Checks loaders under `torch.distributed.checkpoint`, Fabric and accelerate's parallelism."""

import sys
import types
from itertools import islice

import accelerate
import lightning
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import lancefeed
from support.arrays import ids

rows, folder = lancefeed.Feed(sys.argv[1], columns="id"), sys.argv[2]


def loader(**weights):
    sources = {name: rows.shuffle(seed=ord(name)) for name in weights}
    return lancefeed.mix(sources, weights).batch(4).to_dataloader(allow_changes=True)


running = loader(a=1, b=1)
for turn, weights in enumerate([{"a": 1, "b": 3}, {"a": 1, "b": 1, "c": 1}, {"c": 1}]):
    ids(islice(running, 5))
    dcp.save({"data": running}, checkpoint_id=f"{folder}/{turn}")
    (twin := loader(**weights)).load_state_dict(running.state_dict())
    dcp.load({"data": (running := loader(**weights))}, checkpoint_id=f"{folder}/{turn}")
    ids(islice(running, 5)), ids(islice(twin, 5))
    dcp.save({"data": twin}, checkpoint_id=f"{folder}/again{turn}")
    dcp.load({"data": (fresh := loader(**weights))}, checkpoint_id=f"{folder}/again{turn}")
    assert ids(islice(running, 9)) == ids(islice(twin, 9)) == ids(islice(fresh, 9))

feed = rows.shuffle(seed=1).batch(8)
dcp.save({"data": feed.epoch(1).state(2)}, checkpoint_id=f"{folder}/by_keys")
dcp_to_torch_save(f"{folder}/by_keys", f"{folder}/whole")
(loaded := feed.to_dataloader()).load_state_dict(torch.load(f"{folder}/whole")["data"])
fabric = lightning.Fabric(accelerator="cpu")
wrapped = fabric.setup_dataloaders(loaded)
assert ids(wrapped) == ids(feed.epoch(1))[2:] and ids(islice(wrapped, 3)) == ids(feed.epoch(2))[:3]
fabric.save(f"{folder}/fabric", {"data": wrapped})
later = fabric.setup_dataloaders(feed.to_dataloader())
later.load_state_dict(fabric.load(f"{folder}/fabric")["data"])
assert ids(later) == ids(feed.resume(wrapped.state_dict())) == ids(feed.epoch(2))[3:]

xla = types.SimpleNamespace(world_size=lambda: 4, global_ordinal=lambda: 3)
accelerator, ended = accelerate.Accelerator(cpu=True), []
sys.modules["torch_xla.runtime"] = xla
assert ids(feed.to_dataloader()) == ids(feed.epoch(0).split(4, 3))
accelerator.state.parallelism_config = types.SimpleNamespace(sp_size=1, tp_size=2, cp_size=1)
prepared = accelerator.prepare_data_loader(feed.to_dataloader())
assert ids(prepared) == ids(feed.epoch(0).split(2, 1)) and len(prepared) == 5
sys.modules["torch_xla"] = types.SimpleNamespace(sync=lambda: ended.append(True))
accelerate.utils.send_to_device = lambda batch, *_, **__: batch
accelerate.PartialState().device = types.SimpleNamespace(type="xla")
assert [len(ended) for _ in prepared] == list(range(5)) and len(ended) == 5
accelerator.state.parallelism_config = types.SimpleNamespace(sp_size=2)
with pytest.raises(ValueError, match="sequence parallelism"):
    ids(prepared)
