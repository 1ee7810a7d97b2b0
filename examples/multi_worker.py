"""Synchronous training on several hosts, each reading its own split of every global batch.

Run this on each host with TF_CONFIG set, or alone without it:

    python examples/multi_worker.py grpc://data:7878/digits --version 1

The dataset needs a float tensor column `pixels` and an integer column `label` from 0 to 9, as
examples/digits.py writes.
"""

import argparse

import numpy as np
import tensorflow as tf

import lancefeed

GLOBAL_BATCH = 64
LEARNING_RATE = 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("uri")
    parser.add_argument("--version", type=int, help="pin it, in case the dataset is being written")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--save", help="a .npy file for the final weights")
    args = parser.parse_args()

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    dataset = (
        lancefeed.from_lance(args.uri, version=args.version)
        .shuffle(seed=args.seed)
        .batch(GLOBAL_BATCH, pad_remainder=True)
        .as_supervised("pixels", "label", "_valid")
    )
    inputs = dataset.element_spec[0].shape[1:].num_elements()
    with strategy.scope():
        weights = tf.Variable(tf.zeros([inputs, 10]), aggregation=tf.VariableAggregation.SUM)

    def replica_step(pixels, labels, valid):
        with tf.GradientTape() as tape:
            scores = tf.reshape(pixels, [-1, inputs]) @ weights
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, scores)
            loss = tf.reduce_sum(tf.where(valid, losses, 0)) / GLOBAL_BATCH
        weights.assign_sub(LEARNING_RATE * tape.gradient(loss, weights))
        return loss

    @tf.function
    def step(batch):
        return strategy.reduce("SUM", strategy.run(replica_step, batch), None)

    for epoch in range(args.epochs):
        losses = [step(batch) for batch in dataset.epoch(epoch).distribute(strategy)]
        print(f"epoch {epoch}: {len(losses)} steps, loss {np.mean(losses):.4f}")
    if args.save:
        np.save(args.save, weights.numpy())


if __name__ == "__main__":
    main()
