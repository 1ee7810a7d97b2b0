import json
import os
import re
import subprocess

import pyarrow as pa
import pytest

import lancefeed
from support.arrays import ids
from support.interrupts import read_with_interrupts
from support.processes import free_port, python, run_with
from support.tables import numbered

ON_DEVICES = """
    import json, sys, jax, lancefeed
    from jax.sharding import Mesh, NamedSharding, PartitionSpec
    jax.config.update("jax_num_cpu_devices", 2)
    rows = lancefeed.Feed(sys.argv[1]).shuffle(seed=1).batch(4)
    feed = rows.select(["id", "tokens"]).pad({"tokens": 3}).epoch(1)
    sharding = NamedSharding(Mesh(jax.devices(), ["data"]), PartitionSpec("data"))
    iterator = iter(feed.to_jax(sharding))
    batch = next(iterator)
    assert [shard.data.shape for shard in batch["tokens"].addressable_shards] == [(2, 3)] * 2
    rest = list(feed.resume(iterator.state()).to_jax())
    assert isinstance(rest[0]["id"], jax.Array) and len(list(iterator)) == len(rest)
    print(json.dumps([each["id"].tolist() for each in [batch, *rest]]))
    with jax.default_device(jax.devices()[1]):
        assert next(iter(feed.to_jax()))["id"].devices() == {jax.devices()[1]}
    for column in ("text", "tokens", "large"):
        try:
            list(rows.select(column).to_jax())
        except ValueError as error:
            print(error)
    assert "tensorflow" not in sys.modules
"""


def test_batches_reach_the_devices_and_what_jax_cannot_hold_is_refused(write, worker):
    uri = f"{worker.url}/{write(numbered(20).append_column('large', pa.array([2**40] * 20)))}"
    found, *errors = run_with("jax", ON_DEVICES, uri).splitlines()
    assert json.loads(found) == ids(lancefeed.Feed(uri).shuffle(seed=1).batch(4).epoch(1))
    for error, part in zip(errors, ["no strings", "use pad", "jax_enable_x64"], strict=True):
        assert part in error


def test_two_processes_train_stop_and_resume_on_one(digits_uri, run_hosts, tmp_path):
    def train(processes, steps, name):
        flags = [digits_uri, tmp_path / name, "--steps", steps, "--hosts", processes]
        flags += ["--coordinator", f"127.0.0.1:{free_port()}"]
        hosts = [([*flags, "--host", host], os.environ) for host in range(processes)]
        found = re.search(r"loss (\S+), weights (\S+)", run_hosts("jax_hosts.py", hosts, "jax"))
        return list(map(float, found.groups()))

    train(2, 33, "parted")
    resumed, whole = train(1, 27, "parted"), train(1, 60, "whole")
    assert resumed == pytest.approx(whole, abs=2e-3) and whole[0] < 0.7


def test_ctrl_c_inside_next_loses_and_repeats_nothing(write, root):
    batches = iter(lancefeed.Feed(root / write(numbered(200)), columns=["id"]).batch(1).to_jax())
    found = read_with_interrupts(batches.__next__, 200)
    assert [int(batch["id"][0]) for batch in found] == list(range(200))


def test_hosts_that_interleave_each_fetch_their_part(write, worker):
    code = """
        import json, sys, jax, lancefeed, numpy as np, pytest
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        jax.config.update("jax_num_cpu_devices", 2)
        uri, address, host = *sys.argv[1:3], int(sys.argv[3])
        jax.distributed.initialize(address, 2, host, coordinator_bind_address=address)
        mesh = Mesh(np.array(jax.devices())[[0, 2, 1, 3]], ["data"])
        sharding = NamedSharding(mesh, PartitionSpec("data"))
        feed = lancefeed.Feed(uri, columns=["id"]).batch(8)
        (batch,) = feed.split(2, host).to_jax(sharding)
        with pytest.raises(ValueError, match=f"needs split.2, {host}., not split.4"):
            list(feed.split(4, host).to_jax(sharding))
        print(json.dumps({s.index[0].start: s.data.tolist() for s in batch["id"].addressable_shards}))
    """
    uri, address = f"{worker.url}/{write(numbered(8))}", f"127.0.0.1:{free_port()}"
    hosts = [python(code, uri, address, n, framework="jax", stdout=subprocess.PIPE) for n in (0, 1)]
    found = [json.loads(host.communicate()[0].splitlines()[-1]) for host in hosts]
    assert found == [{"0": [0, 1], "4": [2, 3]}, {"2": [4, 5], "6": [6, 7]}]
