"""Feeds remote tasks eagerly, and then as a parameter server's. Prints the ids of each way."""

import json
import sys

import tensorflow as tf

import lancefeed

cluster = tf.train.ClusterSpec(json.loads(sys.argv[2]))
resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, rpc_layer="grpc")
strategy = tf.distribute.experimental.ParameterServerStrategy(resolver)
dataset = lancefeed.from_lance(sys.argv[1], columns=["id"]).shuffle(seed=1).batch(8)

# A pipeline that is built eagerly on a remote host, as TPUStrategy builds them on a pod.
remote = tf.distribute.OneDeviceStrategy("/job:worker/replica:0/task:1/device:CPU:0")
print(json.dumps([step["id"].numpy().tolist() for step in dataset.take(3).distribute(remote)]))

coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
distributed = dataset.repeat().distribute(strategy)
iterator = iter(coordinator.create_per_worker_dataset(distributed))


@tf.function
def drain(iterator):
    rows = tf.concat([next(iterator)["id"] for _ in range(3)], 0)
    return tf.distribute.coordinator.experimental_get_current_worker_index(), rows


found = {}
while len(found) < 2:
    scheduled = [coordinator.schedule(drain, [iterator]) for _ in range(2)]
    for worker, rows in coordinator.fetch(scheduled):
        found.setdefault(int(worker), rows.tolist())
print(json.dumps([found[0], found[1]]))
