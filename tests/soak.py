"""`make soak`: trainers read random chains while workers, links and storage fail at random.

Every batch is compared with the embedded reader's. It is seeded and bounded in time. It runs on
loopback, or with `--namespaces`, as root, over links with delay and loss to a network namespace.
"""

import argparse
import json
import multiprocessing
import random
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

import lance
import numpy as np
import pyarrow as pa

import lancefeed
import support.functions  # noqa: F401 (for the embedded reader)
from support import arrays
from support.namespaces import far_namespace
from support.processes import WorkerProcess
from support.proxy import CuttingProxy
from support.store import Store

ROWS, FRAGMENT_ROWS, WORKERS = 40_000, 4000, 3
ROUTES = ["feed", "feed", "stream", "graph"]


def table(rng):
    ends = np.append(0, np.cumsum(rng.integers(0, 200, ROWS))).astype(np.int32)
    sizes = np.where(rng.random(ROWS) < 0.001, 500_000, rng.integers(0, 100, ROWS))
    tokens = pa.ListArray.from_arrays(ends, rng.integers(0, 1000, ends[-1], np.int32))
    return pa.table({"id": range(ROWS), "tokens": tokens, "blob": list(map(rng.bytes, sizes))})


def random_chain(rng):
    """A function that builds it on any Feed."""
    calls = [("filter", f"id % {rng.randint(2, 9)} > 0")] if rng.random() < 0.5 else []
    if rng.random() < 0.7:
        calls.append(("shuffle", None, rng.randrange(100)))
    calls += [("transform", "seeded")] if rng.random() < 0.3 else []
    splits = rng.choice([1, 2, 8])
    calls += [("batch", splits * rng.choice([8, 64, 512])), ("repeat",)]
    calls += [("skip", rng.randrange(10**6)), ("epoch", rng.randrange(5))]
    calls += [("split", splits, rng.randrange(splits)), ("take", rng.choice([5, 50, 200]))]

    def build(feed):
        for method, *arguments in calls:
            feed = getattr(feed, method)(*arguments)
        return feed

    return build, calls


def train(seed, route, uri, local, seconds):
    rng, counts, deadline = random.Random(seed), Counter(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        build, calls = random_chain(rng)
        remote = build(lancefeed.Feed(uri, timeout=120))
        if route == "feed":
            found = map(arrays.plain, remote)
        else:
            from support import tensors

            found = map(tensors.plain, remote.to_tf(route))
        for ours, expected in zip(found, build(lancefeed.Feed(local)), strict=True):
            assert ours == arrays.plain(expected), (seed, route, calls)
            counts.update({"batches": 1, "rows": len(ours["id"])})
        counts["chains"] += 1
    return counts


def harm(seed, uri, seconds):
    """Another team's job, whose functions crash, hang or crawl. Only their own steps may fail."""
    rng, counts, deadline = random.Random(seed), Counter(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        fault = rng.choice(["segfault", "exit", "panic", "sleep", "spin", "slow"])
        first = rng.randrange(ROWS // 8 - 5)
        feed, at = lancefeed.Feed(uri, timeout=120, columns=["id"]), 8 * first + 20
        if fault == "slow":
            feed = feed.transform("waits", seconds=0.05)
        else:
            feed = feed.transform("deadly", fault=fault, at=at)
        steps = iter(feed.batch(8).skip(first).take(5))
        for step in range(first, first + 5):
            try:
                assert next(steps)["id"].tolist() == list(range(8 * step, 8 * step + 8))
                assert fault == "slow" or step != at // 8
            except ValueError as error:
                row_id = (at // FRAGMENT_ROWS << 32) + at % FRAGMENT_ROWS
                assert step == at // 8 and str(row_id) in str(error), error
        counts[f"functions: {fault}"] += 1
    return counts


def disturb(rng, start, workers, proxies, store):
    index = rng.randrange(WORKERS)
    fault = rng.choice(["kills", "drains", "freezes", "cuts", "storage errors", "slowdowns"])
    if fault in ("kills", "drains"):
        old = workers[index]
        if fault == "drains":
            old.signal(signal.SIGTERM)
            assert old.process.wait(30) == 0
        old.kill()
        workers[index] = start(old.port)
    elif fault == "freezes":
        workers[index].signal(signal.SIGSTOP)
        time.sleep(rng.uniform(1, 15))
        workers[index].signal(signal.SIGCONT)
    elif fault == "slowdowns":
        for _ in range(rng.randint(10, 40)):  # it runs a twentieth of the time
            workers[index].signal(signal.SIGSTOP)
            time.sleep(0.38)
            workers[index].signal(signal.SIGCONT)
            time.sleep(0.02)
    elif fault == "cuts":
        proxies[index].cuts_left = 3
    else:
        store.failure = rng.choice(["400 Bad Request", "429 Slow Down", "503 Busy", "cut"])
        store.failures_left = rng.randint(1, 40)
    return fault


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--namespaces", action="store_true")
    args = parser.parse_args()
    rng, store, counts, workers = random.Random(args.seed), Store(), Counter(), []
    rows = table(np.random.default_rng(args.seed))
    lance.write_dataset(
        rows, "s3://bucket/rows", max_rows_per_file=FRAGMENT_ROWS, storage_options=store.options
    )

    def start(port=0):
        has_data_port = rng.random() < 0.5  # the others' rows go through the proxies
        flags = ["--memory-mib", 256, *([] if has_data_port else ["--no-data-port"])]
        flags += ["--transforms", "support.functions", "--transform-seconds", 5, "--host", host]
        return WorkerProcess("s3://bucket", *flags, port=port, env=store.env)

    spawn = multiprocessing.get_context("spawn")
    with (
        far_namespace() if args.namespaces else nullcontext(("127.0.0.1", None)) as (host, enter),
        tempfile.TemporaryDirectory() as local,
        ProcessPoolExecutor(len(ROUTES) + 1, spawn, enter) as pool,
    ):
        lance.write_dataset(rows, local, max_rows_per_file=FRAGMENT_ROWS)
        try:
            workers += [start() for _ in range(WORKERS)]
            proxies = [CuttingProxy(worker.port, 100_000, 0, host, 0, host) for worker in workers]
            uri = f"grpc://{','.join(proxy.address for proxy in proxies)}/rows"
            trainers = [
                pool.submit(train, args.seed * 100 + index, route, uri, local, 60 * args.minutes)
                for index, route in enumerate(ROUTES)
            ]
            trainers.append(pool.submit(harm, args.seed, uri, 60 * args.minutes))
            while not all(trainer.done() for trainer in trainers):
                time.sleep(rng.uniform(1, 8))
                counts[disturb(rng, start, workers, proxies, store)] += 1
                for trainer in filter(lambda each: each.done() and each.exception(), trainers):
                    print(f"a trainer failed: {trainer.exception()!r}", flush=True)
                    trainer.result()
            for trainer in trainers:
                counts += trainer.result()
        finally:
            for worker in workers:
                worker.kill()
            for child in multiprocessing.active_children():
                child.kill()
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
