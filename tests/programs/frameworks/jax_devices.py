"""Reads onto two devices. Prints the ids, and what is said of columns that JAX cannot hold."""

import json
import sys

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import lancefeed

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
