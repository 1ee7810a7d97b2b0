"""lancefeed against itself: under an accelerator, on a long or slow link, with a slow worker."""

import math
import os
import statistics
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import joblib
import lance
import pyarrow as pa
import tensorflow as tf

import lancefeed
from benchmarks import functions, servers
from benchmarks.timing import Drain, interleaved
from benchmarks.workloads import Workload

_STEP_SECONDS = 0.02  # each step takes as many batches as half the peak rate gives in this time
_WARM_UP_SECONDS, _TRAINING_SECONDS = 0.8, 3.0
_GIGABIT = 125e6
_EPOCH_SECONDS = 10


def waiting_share(drain: Drain, batches: int, step_seconds: float, python_share: float) -> float:
    """The share of time lost to input, beyond what taking cached batches on an idle machine costs.

    So it counts waiting for a core, which the trainer shares with the worker, as well as for data.
    """

    def seconds_per_take(dataset: tf.data.Dataset, duration: float) -> float:
        iterator, count, waits = iter(dataset), tf.constant(batches), []
        started = time.perf_counter()
        while (before := time.perf_counter()) - started < duration + _WARM_UP_SECONDS:
            drain.take(iterator, count)
            now = time.perf_counter()
            if before - started > _WARM_UP_SECONDS:
                waits.append(now - before)
            while time.perf_counter() - now < step_seconds * python_share:
                pass
            time.sleep(max(0, now + step_seconds - time.perf_counter()))
        return statistics.mean(waits)

    cached = tf.data.Dataset.from_tensors(next(iter(drain.dataset))).repeat().prefetch(batches)
    ready = seconds_per_take(cached, 0.5)
    waited = max(0, seconds_per_take(drain.dataset.prefetch(batches), _TRAINING_SECONDS) - ready)
    return waited / (waited + ready + step_seconds)


def waiting(workload: Workload, folder: Path, repeats: int) -> dict:
    results = {}
    with servers.worker(folder) as worker:
        for transport, python_shares in [("stream", [0, 1]), ("graph", [1])]:
            rows = lancefeed.from_lance(
                f"grpc://{worker.address}/{workload.name}", transport=transport
            )
            drain = Drain(rows.shuffle().batch(workload.batch).repeat())
            batch_seconds = 2 * workload.batch / drain().rows_per_second
            batches = math.ceil(_STEP_SECONDS / batch_seconds)
            for share in python_shares:
                results[f"{transport}, Python for {share:.0%} of the step"] = statistics.median(
                    waiting_share(drain, batches, batches * batch_seconds, share)
                    for _ in range(repeats)
                )
    return results


def slow_worker(folder: Path, repeats: int) -> list[float]:
    """An epoch from the call on, with a third worker that is 15 times slower, over without."""

    def seconds(*slownesses: int) -> float:
        with ExitStack() as stack:
            envs = (os.environ | {"WORKER_SLOWNESS": str(each)} for each in slownesses)
            flags = "--transforms", "benchmarks.functions"
            workers = [stack.enter_context(servers.worker(folder, *flags, env=env)) for env in envs]
            rows = lancefeed.Feed(f"grpc://{','.join(each.address for each in workers)}/waiting")
            started = time.perf_counter()
            assert sum(len(each["id"]) for each in rows.transform("waits").batch(32)) == count
            return time.perf_counter() - started

    count = round(_EPOCH_SECONDS * 2 * joblib.cpu_count() / functions.ROW_SECONDS)
    lance.write_dataset(pa.table({"id": range(count)}), folder / "waiting", mode="overwrite")
    alone = seconds(1, 1)
    return [seconds(1, 1, 15) / alone for _ in range(repeats)]


def links(workload: Workload, folder: Path, repeats: int) -> dict:
    with (
        servers.worker(folder, data_port=False) as worker,  # it would go round the proxy
        servers.helper("proxy", worker.address, 0, "inf") as near,
        servers.helper("proxy", worker.address, 0.02, "inf") as far,
        servers.helper("proxy", worker.address, 0, _GIGABIT) as slow,
    ):

        def drain(server: servers.Server, compression: str | None = None) -> Drain:
            uri = f"grpc://{server.address}/{workload.name}"
            return Drain(
                lancefeed.from_lance(uri, compression=compression).batch(workload.batch).repeat()
            )

        runs = {"near": drain(near), "far": drain(far), "slow": drain(slow)}
        runs |= {"slow lz4": drain(slow, "lz4"), "slow zstd": drain(slow, "zstd")}
        runs["near zstd"] = drain(near, "zstd")
        return {name: asdict(rate) for name, rate in interleaved(runs, repeats).items()}
