"""Restores each checkpoint in a folder. Prints what follows each, and then the next pass."""

import json
import sys

import tensorflow as tf

import lancefeed

uri, transport, folder, *steps = sys.argv[1:]
dataset = lancefeed.from_lance(uri, transport=transport).shuffle(seed=1).batch(6).repeat(2)
found = []
for step in reversed(steps):
    iterator = iter(dataset)
    tf.train.Checkpoint(data=iterator).read(f"{folder}/{step}").assert_consumed()
    found.insert(0, [batch["id"].numpy().tolist() for batch in iterator])
print(json.dumps([found, [batch["id"].numpy().tolist() for batch in dataset]]))
