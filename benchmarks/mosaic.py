"""Mosaic Streaming, in an environment of its own. Each line of input is a call, as JSON."""

import itertools
import tempfile
import time

import numpy as np
import streaming
from torch.utils.data import DataLoader

from benchmarks.remote import answer_calls


def write(arrays: str, out: str, shard_bytes: int) -> None:
    """Each sample is a row's raw bytes, uncompressed, which is the least work for it."""
    values, offsets = np.load(arrays).values()
    with streaming.MDSWriter(out=out, columns={"x": "bytes"}, size_limit=shard_bytes) as writer:
        for start, stop in itertools.pairwise(offsets):
            writer.write({"x": values[start:stop].tobytes()})


def _joined(samples: list[dict]) -> tuple:
    rows = [sample["x"] for sample in samples]
    return np.frombuffer(b"".join(rows), np.uint8), np.fromiter(map(len, rows), np.int64)


def _loader(batch: int, workers: int, **options) -> DataLoader:
    streaming.base.util.clean_stale_shared_memory()
    dataset = streaming.StreamingDataset(batch_size=batch, **options)
    return DataLoader(dataset, batch, num_workers=workers, collate_fn=_joined)


def rate(local: str, batch: int, workers: int, warm_up: float, seconds: float) -> float:
    batches = iter(_loader(batch, workers, local=local, shuffle=True))

    def rows_per_second(duration: float) -> float:
        started, rows = time.perf_counter(), 0
        for _, sizes in batches:
            rows += len(sizes)
            if time.perf_counter() - started > duration:
                break
        return rows / (time.perf_counter() - started)

    next(batches)
    rows_per_second(warm_up)
    return rows_per_second(seconds)


def epochs(remote: str, batch: int, workers: int, shuffle: bool) -> list[float]:
    """Seconds to the first batch, and for each of two epochs, with an empty local cache."""
    with tempfile.TemporaryDirectory() as local:
        started, ends = time.perf_counter(), []
        loader = _loader(batch, workers, remote=remote, local=local, shuffle=shuffle)
        for _ in range(2):
            ends += [[time.perf_counter() for _ in loader]]
        return [ends[0][0] - started, ends[0][-1] - started, ends[1][-1] - ends[0][-1]]


if __name__ == "__main__":
    answer_calls(globals())
