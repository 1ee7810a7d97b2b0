"""The calls that choose rows, beside a plain shuffle; and following a large table."""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

import lancefeed
from benchmarks import photos, servers
from benchmarks.timing import Rate, interleaved, looping
from benchmarks.workloads import FILES, WORKLOADS

_LARGE_ROWS, _CHANGES = 100_000_000, 10


def _passes(feed: lancefeed.Feed, worker: servers.Server, column: str = "id") -> Callable[[], Rate]:
    """One epoch again and again, since a followed run is ordinary after its first."""

    def batches() -> Iterator:
        while True:
            yield from feed.epoch(0)

    return looping(batches, lambda batch: len(batch[column]), worker)


def _followed(folder: Path, url: str, name: str) -> lancefeed.Feed:
    """A third of an epoch is given. Then a quarter is appended, and a hundredth deleted."""
    workload, path = WORKLOADS[name], folder / "changing"
    shutil.rmtree(path, ignore_errors=True)

    def feed() -> lancefeed.Feed:
        return lancefeed.Feed(f"{url}/changing").shuffle().batch(workload.batch)

    for index in range(FILES):
        state = feed().state(len(feed()) // 3) if index == FILES - 1 else None
        table = lance.write_dataset(
            workload.part(index), path, mode="append", enable_stable_row_ids=True
        )
    table.delete("id % 100 = 0")
    return feed().resume(state, follow=True)


def _rates(folder: Path, repeats: int) -> Iterator[tuple[str, dict]]:
    with servers.worker(folder, "--transforms", "benchmarks.functions") as worker:
        url = f"grpc://{worker.address}"

        def compared(feeds: dict, column: str = "id") -> dict:
            runs = {name: _passes(feed, worker, column) for name, feed in feeds.items()}
            return {name: asdict(rate) for name, rate in interleaved(runs, repeats).items()}

        for name in ("tabular", "tokens"):
            if not (workload := WORKLOADS[name]).lance_path(folder).exists():
                workload.write_table(folder)
            rows, size = lancefeed.Feed(f"{url}/{name}"), workload.batch
            tasks = rows.with_columns({"task": "id % 8"})
            feeds = {
                "plain": rows.shuffle().batch(size),
                "`follow=True`": _followed(folder, url, name),
                "`resample`, weights of 0.5 to 1.5": rows.resample("0.5 + id % 11 / 10.0")
                .shuffle()
                .batch(size),
                "`resample`, a tenth": rows.resample("0.1").shuffle().batch(size),
                "`group_by`, 100 groups in order": rows.shuffle().batch(size, group_by="label"),
                "`group_by`, 8 that alternate": tasks.shuffle().batch(size, group_by="task"),
            }
            if name == "tokens":
                boundaries = [round(16 * 1.2**power) for power in range(20)]
                feeds["`budget`"] = rows.shuffle().batch(
                    8, bucket_by="x", boundaries=boundaries, budget=256 * size
                )
            yield name, compared(feeds)
        shutil.rmtree(folder / "changing")
        both = {"plain": ("doubled", "raise"), '`on_error="mask"`': ("masked", "mask")}
        shuffled = rows.shuffle().batch(size)
        yield "a function", compared({k: shuffled.transform(f) for k, (f, _) in both.items()})
        packs = {k: rows.pack("x", 4096, on_error=way) for k, (_, way) in both.items()}
        yield "packs", compared({k: each.shuffle().batch(16) for k, each in packs.items()}, "x")
        photos.write(folder)
        images = lancefeed.Feed(f"{url}/photos").shuffle()
        sizes = {"plain": 224, "three sizes": [(224, 224), (192, 256), (176, 288)]}
        feeds = {k: images.decode_image("image", size).batch(64) for k, size in sizes.items()}
        yield "JPEG", compared(feeds)


def _large(folder: Path) -> list[float]:
    """After each change, the run takes a twentieth of an epoch. A new worker then follows the last:
    its seconds to the first batch, its peak memory and a plain shuffle's, and the state's size."""
    shutil.rmtree(path := folder / "large", ignore_errors=True)

    def append(first: int, rows: int) -> lance.LanceDataset:
        part = pa.table({"id": np.arange(first, first + rows, dtype=np.int32)})
        return lance.write_dataset(part, path, mode="append", enable_stable_row_ids=True)

    def feed(worker: servers.Server) -> lancefeed.Feed:
        return lancefeed.Feed(f"grpc://{worker.address}/large").shuffle().batch(4096)

    append(0, _LARGE_ROWS)
    with servers.worker(folder) as worker:
        next(iter(feed(worker)))
        state, plain = None, worker.peak_mib()
        for change in range(_CHANGES):
            state = feed(worker).resume(state, follow=True).state(_LARGE_ROWS // 4096 // 20)
            table = append(_LARGE_ROWS + change * 10**6, 10**6)
            if change % 2:
                table.delete(f"id % 100 = {change}")
    with servers.worker(folder) as worker:
        started = time.perf_counter()
        next(iter(resumed := feed(worker).resume(state, follow=True)))
        found = [time.perf_counter() - started, worker.peak_mib(), plain]
        return [*found, len(json.dumps(resumed.state(0)))]


def measure(folder: Path, repeats: int) -> dict:
    return {"rates": dict(_rates(folder, repeats)), "large": _large(folder)}
