"""A batch that crosses to a function's process stays as it was while either side holds it."""

import os
import random
import socket

import numpy as np
import pyarrow as pa

from lancefeed_server.functions.line import Line, shared_memory


def test_held_batches_are_never_written_over():
    (one, other), memory, rng = socket.socketpair(), shared_memory(), random.Random(0)
    lines, held = [Line(one.detach(), memory), Line(other.detach(), os.dup(memory))], []
    for turn in range(80):
        sizes = rng.choices([1, 100_000, 300_000, 2_200_000], [2, 9, 9, 1], k=rng.randint(1, 2))
        lines[turn % 2].send([pa.record_batch({"x": np.full(size, turn)}) for size in sizes])
        held += [(turn, batch["x"].to_numpy()[-1:]) for batch in lines[1 - turn % 2].receive()]
        assert all(last[0] == when for when, last in held)
        held = [each for each in held if rng.random() < 0.85]
