"""The CPU that a row of 2,000 columns costs, beside plain Lance."""

import itertools
from dataclasses import asdict
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

import lancefeed
from benchmarks import servers
from benchmarks.timing import Drain, interleaved, looping

_COLUMNS, _ROWS, _BATCH = 2000, 49_152, 1024


def measure(folder: Path, repeats: int) -> dict:
    path, rng = folder / "wide.lance", np.random.default_rng(0)
    if not path.exists():
        columns = {f"f{index}": rng.random(_ROWS, np.float32) for index in range(_COLUMNS - 1)}
        lance.write_dataset(
            pa.table({"id": np.arange(_ROWS), **columns}), path, enable_stable_row_ids=True
        )
    stored = lance.dataset(path)

    def epochs():
        """Whole ones, since Lance reads far ahead of a batch that it gives."""
        return (sum(map(len, stored.to_batches(batch_size=_BATCH))) for _ in itertools.count())

    with servers.worker(folder) as worker:
        feed = lancefeed.Feed(f"grpc://{worker.address}/wide").batch(_BATCH).repeat()
        runs = {
            "numpy": looping(lambda: feed, lambda batch: len(batch["id"]), worker),
            "tf.data": Drain(feed.to_tf(), worker),
            "lance": looping(epochs, int),
        }
        return {name: asdict(rate) for name, rate in interleaved(runs, repeats).items()}
