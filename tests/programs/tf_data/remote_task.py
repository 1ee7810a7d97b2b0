"""A task of a TensorFlow cluster that never imports lancefeed."""

import json
import sys

import tensorflow as tf

server = tf.distribute.Server(json.loads(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
print("ready", flush=True)
server.join()
