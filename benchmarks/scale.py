"""Start-up time, and speed and memory at ten times the rows."""

import multiprocessing
import shutil
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import lance
import psutil
import tensorflow as tf

import lancefeed
from benchmarks import servers
from benchmarks.timing import Drain
from benchmarks.workloads import Workload

_SECONDS = 5


def one_run(root: Path, name: str, batch: int) -> dict[str, float]:
    """In a new process, with a new worker, so that the peaks belong to this table alone."""
    with servers.worker(root, *servers.UNKEPT) as worker:
        rows = lancefeed.from_lance(f"grpc://{worker.address}/{name}")
        started = time.perf_counter()
        names = rows.schema.names
        rows.filter("label > 0").select(names).shuffle().batch(batch).repeat().take(9).element_spec  # noqa: B018
        found = {"chain seconds": time.perf_counter() - started}
        drain = Drain(rows.shuffle().batch(batch).repeat())
        for key, dataset in [("shuffled", drain.dataset), ("ordered", rows.batch(batch))]:
            iterator = iter(dataset)
            started = time.perf_counter()
            next(iterator)
            found[f"first {key} seconds"] = time.perf_counter() - started
            del iterator
        iterator, count, peaks = iter(drain.dataset), 0, [0, 0]
        batches = tf.constant(32)
        drain.take(iterator, batches)
        started = time.perf_counter()
        while (seconds := time.perf_counter() - started) < _SECONDS:
            count += int(drain.take(iterator, batches))
            sizes = [side.memory_info().rss for side in (psutil.Process(), worker.process)]
            peaks = list(map(max, peaks, sizes))
        del iterator  # or its read-ahead would outlive the worker
        return found | {
            "rows/s": count / seconds,
            "client bytes": peaks[0],
            "worker bytes": peaks[1],
        }


def measure(workload: Workload, folder: Path, repeats: int) -> dict:
    source, larger = lance.dataset(workload.lance_path(folder)), folder / "larger"
    shutil.rmtree(larger, ignore_errors=True)
    for _ in range(10):
        for fragment in source.get_fragments():
            lance.write_dataset(
                fragment.to_table(),
                larger / workload.name,
                mode="append",
                enable_stable_row_ids=True,
            )
    runs: dict[str, list] = {"1x": [], "10x": []}
    for _ in range(repeats):
        for size, root in zip(runs, (folder, larger), strict=True):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                runs[size].append(
                    pool.submit(one_run, root, workload.name, workload.batch).result()
                )
    shutil.rmtree(larger)
    return {
        size: {key: statistics.median(run[key] for run in found) for key in found[0]}
        for size, found in runs.items()
    }
