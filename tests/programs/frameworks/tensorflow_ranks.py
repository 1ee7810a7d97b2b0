"""One of two TensorFlow workers, which agree on a table, and stop and resume `distribute`."""

import json
import os
import sys
from itertools import islice

import pytest
import tensorflow as tf

import lancefeed
from support.agreement import RANK, agreement, batches, opened_around_an_append
from support.tensors import ids

cluster = {"worker": [f"127.0.0.1:{port}" for port in (os.environ["MASTER_PORT"], sys.argv[2])]}
task = {"type": "worker", "index": RANK}
os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
strategy = tf.distribute.MultiWorkerMirroredStrategy()
found = agreement(
    opened_around_an_append(sys.argv[1]),
    lambda: strategy.gather(strategy.run(lambda: tf.ones(1)), 0).numpy(),
)

dataset = batches(sys.argv[1], version=1).to_tf()
stopped = iter(dataset.distribute(strategy))
steps = list(islice(stopped, 2))
steps += dataset.resume(stopped.state()).distribute(strategy)
own = [strategy.experimental_local_results(step)[0] for step in steps]
with pytest.raises(ValueError, match="they differ in seed"):
    lancefeed.from_lance(sys.argv[1], version=1).shuffle(seed=RANK).batch(8).distribute(strategy)
print(json.dumps(found | {"steps": ids(own)}))
