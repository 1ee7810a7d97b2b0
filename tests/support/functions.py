"""Transforms that the tests' workers load."""

import os
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import lancefeed


@lancefeed.transform(version=os.environ.get("FUNCTIONS_VERSION", 1))
def letters(batch, seeds, column="text", offset=0):
    codes = [[ord(letter) + offset for letter in text] for text in batch[column].to_pylist()]
    return batch.append_column("letters", pa.array(codes))


@lancefeed.transform(version=1)
def seeded(batch, seeds):
    return batch.append_column("seed", pa.array(seeds))


@lancefeed.transform(version=1)
def faulty(batch, seeds, fault, at):
    if not pc.any(pc.equal(batch["id"], at)).as_py():
        return batch
    if fault == "raise":
        raise ConnectionError("its own trouble")
    return batch.slice(1) if fault == "rows" else batch.append_column("extra", batch["id"])


@lancefeed.transform(version=1)
def slow(batch, seeds, seconds):
    """Says when each call ran, and in which process."""
    started = time.time()
    time.sleep(seconds)
    values = {"process": os.getpid(), "started": started, "ended": time.time()}
    for name, value in values.items():
        batch = batch.append_column(name, pa.array(np.full(len(batch), value)))
    return batch


@lancefeed.transform(version=1)
def total(batch, seeds):
    return pa.record_batch({"total": sum(column.to_numpy() for column in batch.columns)})


@lancefeed.transform(version=1)
def clip(batch, seeds):
    return batch.set_column(1, "y", pc.min_element_wise(batch["y"], 5))


@lancefeed.transform(version=1, inputs=["x"])
def double_x(batch, seeds):
    given = np.full(len(batch), batch.num_columns)
    return pa.record_batch({"given": given, "x": pc.multiply(batch["x"], 2)})


@lancefeed.transform(version=1, inputs=["text"], reads=["text"])
def text_length(batch, seeds):
    return pa.record_batch({"length": pc.utf8_length(batch["text"])})
