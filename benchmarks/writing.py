"""`write_columns` beside Lance's own `add_columns`, with a function that costs nothing."""

import multiprocessing
import resource
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

import lancefeed

_ROWS, _FRAGMENT_ROWS, _BATCH, _WIDTH = 300_000, 1 << 20, 4096, 768


def _run(way: str, path: Path) -> tuple[float, float]:
    """Gives the seconds, and the process's peak in MiB."""
    vectors = np.random.default_rng(0).random((_BATCH, _WIDTH), np.float32)
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), _WIDTH)
    feed, started = lancefeed.Feed(path).batch(_BATCH), time.perf_counter()
    if way == "add_columns":
        lance.dataset(path).add_columns(
            lambda batch: pa.record_batch({"vector": lists[: len(batch)]}), batch_size=_BATCH
        )
    else:
        feed.write_columns("vector", lambda batch: vectors[: len(batch["id"])])
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _measured(way: str, rows: int, path: Path) -> tuple[float, float]:
    table = pa.table({"id": np.arange(rows)})
    lance.write_dataset(table, path, max_rows_per_file=_FRAGMENT_ROWS, enable_stable_row_ids=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = pool.submit(_run, way, path).result()
    shutil.rmtree(path)
    return found


def measure(folder: Path, repeats: int) -> dict:
    ways, path = ("write_columns", "add_columns"), folder / "written"
    return {
        f"{rows:,} rows": [{way: _measured(way, rows, path) for way in ways} for _ in range(turns)]
        for rows, turns in ((_ROWS, repeats), (10 * _ROWS, 1))
    }
