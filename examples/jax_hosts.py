"""JAX on any number of hosts, which can stop and go on with another number.

    python examples/jax_hosts.py grpc://data:7878/digits state.json --hosts 2 --host 0 \\
        --coordinator host-0:1234

The dataset needs an 8 x 8 float column `pixels` and an integer column `label` from 0 to 9, as
examples/digits.py writes.
"""

import argparse
import json
from itertools import islice
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import lancefeed

GLOBAL_BATCH = 64


@jax.jit
def train_step(weights, pixels, labels):
    def mean_loss(weights):
        scores = jax.nn.log_softmax(pixels.reshape(-1, 64) @ weights)
        return -jnp.mean(jnp.sum(scores * jax.nn.one_hot(labels, 10), axis=1))

    loss, gradient = jax.value_and_grad(mean_loss)(weights)
    return weights - 0.5 * gradient, loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("uri")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--steps", type=int, default=100, help="how many more to train for")
    parser.add_argument("--hosts", type=int, default=1)
    parser.add_argument("--host", type=int, default=0)
    parser.add_argument("--coordinator", help="host 0's address")
    args = parser.parse_args()

    if args.hosts > 1:
        jax.distributed.initialize(
            args.coordinator, args.hosts, args.host, coordinator_bind_address=args.coordinator
        )
    saved = json.loads(args.checkpoint.read_text()) if args.checkpoint.exists() else {}
    feed = (
        lancefeed.Feed(args.uri)
        .shuffle(seed=0)
        .batch(GLOBAL_BATCH, drop_remainder=True)
        .repeat()
        .as_supervised("pixels", "label")
        .split(jax.process_count(), jax.process_index())
        .resume(saved.get("data"))
    )
    by_rows = NamedSharding(Mesh(jax.devices(), ["data"]), PartitionSpec("data"))
    batches = iter(feed.to_jax(by_rows))
    weights = np.array(saved.get("weights", np.zeros((64, 10))), np.float32)
    for pixels, labels in islice(batches, args.steps):
        weights, loss = jax.block_until_ready(train_step(weights, pixels, labels))
    if jax.process_index() == 0:
        args.checkpoint.write_text(
            json.dumps({"weights": weights.tolist(), "data": batches.state()})
        )
        print(f"loss {float(loss):.4f}, weights {np.abs(weights).sum():.4f}")


if __name__ == "__main__":
    main()
