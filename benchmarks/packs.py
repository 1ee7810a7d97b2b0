"""What a packing's index costs for very many documents, and a mix of very many sources."""

import re
import shutil
import time
import urllib.request
from itertools import islice, product
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

import lancefeed
from benchmarks import servers

_SOURCES, _PART = 1000, 5_000_000


def _write_documents(path: Path, count: int) -> None:
    """An index is made from the lengths alone, so the tokens are left out."""
    rng = np.random.default_rng(0)
    for _ in range(count // _PART):
        lengths = np.minimum(rng.lognormal(5, 1, _PART), 4000).astype(np.int32) + 1
        tokens = pa.ListArray.from_arrays(np.zeros(_PART + 1, np.int32), pa.array([], pa.int32()))
        lance.write_dataset(pa.table({"tokens": tokens, "n": lengths}), path, mode="append")


def _index(folder: Path, name: str, whole: bool, anew: bool) -> list[float]:
    """Its bytes as the worker keeps it; the seconds to plan at first and after a restart, and to
    find the documents of an epoch's first step; and the worker's memory."""
    cache, seconds, port = folder / "index-cache", [], servers.free_port()
    shutil.rmtree(cache, ignore_errors=True)
    steps, peaks = [], []
    for _ in range(2):
        with servers.worker(folder, "--cache-dir", cache, "--metrics-port", port) as worker:
            rows, started = lancefeed.Feed(f"grpc://{worker.address}/{name}"), time.perf_counter()
            rows = rows.shuffle() if anew else rows
            rows = rows.pack("tokens", 4096, eos=1, whole=whole, lengths="n")
            seconds.append(time.perf_counter() - started)
            started = time.perf_counter()
            (rows if anew else rows.shuffle()).batch(256).epoch(len(seconds)).origins(0)
            steps.append(time.perf_counter() - started)
            peaks.append(worker.peak_mib())
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
                size = re.search(rb'cache_bytes{cache="selections"} (\S+)', page.read())[1]
    return [float(size), *seconds, steps[0], peaks[0]]


def _many_sources(folder: Path) -> list[float]:
    for source in range(_SOURCES):
        if not (path := folder / f"sources/{source}").exists():
            lance.write_dataset(pa.table({"id": range(400), "x": np.random.rand(400)}), path)
    with servers.worker(folder / "sources") as worker:
        sources = [
            lancefeed.Feed(f"grpc://{worker.address}/{n}").shuffle() for n in range(_SOURCES)
        ]

        def cpu() -> float:
            return time.process_time() + worker.cpu_seconds()

        started, batches = cpu(), iter(lancefeed.mix(sources, [1] * _SOURCES).batch(256))
        next(batches)
        first = cpu() - started
        list(islice(batches, 9))
        tenth, until, steps = cpu(), time.perf_counter() + 20, 0
        while time.perf_counter() < until:
            steps += len([next(batches)])
        return [first, tenth - started, (cpu() - tenth) / steps]


def measure(folder: Path, _: int) -> dict:
    results = {}
    for millions in (10, 100):
        if not (path := folder / f"documents{millions}").exists():
            _write_documents(path, millions * 10**6)
        for anew, whole in product((False, True), repeat=2):
            size, *seconds = _index(folder, path.name, whole, anew)
            label = f"{millions}M documents{', whole' * whole}{', anew' * anew}"
            results[label] = [size * 1000 / millions / 2**20, *seconds]
    return {"packs": results, "sources": _many_sources(folder)}
