"""Functions for the benchmarks' workers to run."""

import os
import time

import numpy as np
import pyarrow as pa

import lancefeed

ROW_SECONDS = 0.004


@lancefeed.transform(version=1, inputs=["id"])
def doubled(batch: pa.RecordBatch, _: np.ndarray) -> pa.RecordBatch:
    return pa.record_batch({"twice": batch["id"].to_numpy() * 2})


@lancefeed.transform(version=1, inputs=["id"], on_error="mask")
def masked(batch: pa.RecordBatch, _: np.ndarray) -> pa.RecordBatch:
    return pa.record_batch({"twice": batch["id"].to_numpy() * 2})


@lancefeed.transform(version=1)
def waits(batch: pa.RecordBatch, _: np.ndarray) -> pa.RecordBatch:
    """It sleeps, so that workers on one machine do not slow each other."""
    time.sleep(len(batch) * ROW_SECONDS * float(os.environ.get("WORKER_SLOWNESS", 1)))
    return batch
