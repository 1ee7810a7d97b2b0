"""A tf.data service worker that never imports lancefeed."""

import sys

import tensorflow as tf

service = tf.data.experimental.service
server = service.WorkerServer(service.WorkerConfig(sys.argv[1], "127.0.0.1:%port%"))
print("ready", flush=True)
server.join()
