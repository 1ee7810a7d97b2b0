"""What all the hosts of a job make their workers read, over the bytes that they are given."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import lance
import numpy as np
import psutil
import pyarrow as pa

import lancefeed
from benchmarks import servers
from benchmarks.workloads import Workload

_ROWS, _COLUMNS, _BATCH = 3_000_000, 17, 4096
CHAINS = {
    "unshuffled, `split(64)`": (64, lambda feed, i: feed.batch(_BATCH).split(64, i)),
    "`shuffle()`, `split(64)`": (64, lambda feed, i: feed.shuffle().batch(_BATCH).split(64, i)),
    "`shuffle().take(90%)`, `split(64)`": (
        64,
        lambda feed, i: feed.shuffle().take(_ROWS * 9 // 10).batch(_BATCH).split(64, i),
    ),
    "one order for all epochs, `split(64)`": (
        64,
        lambda feed, i: feed.shuffle(reshuffle_each_iteration=False).batch(_BATCH).split(64, i),
    ),
    "`shuffle().shard(64, i)`": (
        64,
        lambda feed, i: feed.shuffle().shard(64, i).batch(_BATCH // 64),
    ),
    "`shuffle()`, `split(1024)`": (
        1024,
        lambda feed, i: feed.shuffle().batch(16 * _BATCH).split(1024, i),
    ),
}


def _read_bytes(workers: list[servers.Server]) -> np.ndarray:
    return np.array([each.process.io_counters().read_chars for each in workers])  # not of sockets


def _one_epoch(workers: list[servers.Server], hosts: int, build) -> list[float]:
    feed = lancefeed.Feed(f"grpc://{','.join(each.address for each in workers)}/numbers")
    before = _read_bytes(workers)
    with ThreadPoolExecutor(16) as pool:
        rows = sum(
            pool.map(lambda i: sum(len(b["c0"]) for b in build(feed, i).epoch(0)), range(hosts))
        )
    read = _read_bytes(workers) - before
    return [read.sum() / (rows * 8 * _COLUMNS), read.max() / read.sum()]


def alone(workload: Workload, folder: Path, _: int) -> list[float]:
    """What one host of 8 and one of 64 read from a path, over their share of the table."""
    feed, own, read = lancefeed.Feed(workload.lance_path(folder)), psutil.Process(), []
    splits = (feed.shuffle().batch(workload.batch).split(hosts, 1) for hosts in (8, 64))
    for batches in [feed.batch(workload.batch), *splits]:
        before = own.io_counters().read_chars
        deque(batches.to_arrow(), 0)
        read.append(own.io_counters().read_chars - before)
    return [8 * read[1] / read[0], 64 * read[2] / read[0]]


def measure(folder: Path, repeats: int) -> dict:
    """It counts bytes, which repeats would not change."""
    path, rng = folder / "numbers.lance", np.random.default_rng(0)
    if not path.exists():
        lance.write_dataset(
            pa.table({f"c{i}": rng.random(_ROWS) for i in range(_COLUMNS)}),
            path,
            enable_stable_row_ids=True,
        )
    results: dict = {name: [] for name in CHAINS}
    for count in (1, 4):
        with ExitStack() as stack:
            started = (servers.worker(folder, *servers.UNKEPT) for _ in range(count))
            workers = list(map(stack.enter_context, started))
            for name, (hosts, build) in CHAINS.items():
                results[name] += _one_epoch(workers, hosts, build)
    return results
