"""One of two JAX hosts whose devices interleave. They agree on a table, and stop and resume."""

import json
import os
import sys
from itertools import count, islice

import jax
import numpy as np
import pytest
from jax._src.distributed import global_state
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from support.agreement import RANK, agreement, batches, opened_around_an_append
from support.arrays import flat

jax.config.update("jax_num_cpu_devices", 2)
address, turns = f"127.0.0.1:{os.environ['MASTER_PORT']}", count()
jax.distributed.initialize(address, 2, RANK, coordinator_bind_address=address)
found = agreement(
    opened_around_an_append(sys.argv[1]),
    lambda: global_state.client.wait_at_barrier(str(next(turns)), 60_000),
)


def own_rows(batch):
    shards = {shard.index[0].start: shard.data.tolist() for shard in batch["id"].addressable_shards}
    assert sorted(shards) == [2 * RANK, 4 + 2 * RANK]
    return shards[2 * RANK] + shards[4 + 2 * RANK]


mesh = Mesh(np.array(jax.devices())[[0, 2, 1, 3]], ["data"])
sharding, feed = NamedSharding(mesh, PartitionSpec("data")), batches(sys.argv[1], version=1)
stopped = iter(feed.split(2, RANK).to_jax(sharding))
steps = list(islice(stopped, 2))
steps += feed.resume(stopped.state()).split(2, RANK).to_jax(sharding)
in_order = NamedSharding(Mesh(np.array(jax.devices()), ["data"]), PartitionSpec("data"))
shards = next(iter(feed.epoch(0).split(2, RANK).to_jax(in_order)))["id"].addressable_shards
assert flat(shard.data.tolist() for shard in shards) == own_rows(steps[0])
with pytest.raises(ValueError, match=f"needs split.2, {RANK}., not split.4"):
    list(feed.split(4, RANK).to_jax(sharding))
print(json.dumps(found | {"steps": list(map(own_rows, steps))}))
