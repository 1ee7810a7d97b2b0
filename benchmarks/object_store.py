"""Whole epochs from an S3 server that is 30 ms away, of a table in 400 small fragments."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import lance

import lancefeed
from benchmarks import servers
from benchmarks.workloads import FILES, WORKLOADS, save_lists

_ROWS, _FRAGMENTS, _BATCH, _ROUND_TRIP_SECONDS = 34_000, 400, 256, 0.03
_KEY, _SECRET = "bench-key", "bench-secret"
_MOSAIC_SHARD_BYTES = 8 << 20


def _options(server: servers.Server) -> dict[str, str]:
    return {
        "AWS_ENDPOINT": f"http://{server.address}",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": _KEY,
        "AWS_SECRET_ACCESS_KEY": _SECRET,
        "AWS_ALLOW_HTTP": "true",
    }


def _env(server: servers.Server) -> dict[str, str]:
    for_boto = {"S3_ENDPOINT_URL": f"http://{server.address}", "AWS_DEFAULT_REGION": "us-east-1"}
    return os.environ | _options(server) | for_boto


def measure(folder: Path, repeats: int) -> dict:
    table = replace(WORKLOADS["embeddings"], rows=_ROWS * FILES).part(0)
    with (
        tempfile.NamedTemporaryFile() as tally,
        servers.minio(folder, _KEY, _SECRET) as store,
        servers.helper("proxy", store.address, _ROUND_TRIP_SECONDS, "inf", tally.name) as far,
        servers.mosaic(_env(store)) as near_mosaic,
        servers.mosaic(_env(far)) as mosaic,
    ):
        uri, rows_per_file = "s3://bench/rows.lance", _ROWS // _FRAGMENTS
        lance.write_dataset(
            table, uri, max_rows_per_file=rows_per_file, storage_options=_options(store)
        )
        lance.write_dataset(
            table, folder / "small.lance", mode="overwrite", max_rows_per_file=rows_per_file
        )
        arrays = save_lists(table["x"], folder / "lists.npz")
        near_mosaic("write", arrays, "s3://bench/mds", _MOSAIC_SHARD_BYTES)

        def count() -> int:
            return os.path.getsize(tally.name)

        def epochs(open_rows: Callable[[], Callable[[int], Iterable]]) -> list[float]:
            """Seconds to the first batch; then the seconds and the requests of two epochs."""
            before, started, found = count(), time.perf_counter(), []
            batches_of = open_rows()
            for epoch in range(2):
                times = [time.perf_counter() - started for _ in batches_of(epoch)]
                found += [*times[: 1 - epoch], times[-1], count() - before]
                before, started = count(), time.perf_counter()
            return found

        def by_lance() -> list[float]:
            def open_rows():
                dataset = lance.dataset(uri, storage_options=_options(far))
                return lambda _: dataset.to_batches(fragment_readahead=64)

            return epochs(open_rows)

        def by_lancefeed(
            shuffle: bool, cache: bool = False, root: str | Path = "s3://bench", name: str = "rows"
        ) -> list[float]:
            with (
                tempfile.TemporaryDirectory() as disk,
                servers.worker(root, *["--cache-dir", disk] * cache, env=_env(far)) as worker,
            ):

                def open_rows():
                    feed = lancefeed.Feed(f"grpc://{worker.address}/{name}.lance")
                    return (feed.shuffle() if shuffle else feed).batch(_BATCH).epoch

                return epochs(open_rows)

        def by_mosaic(workers: int) -> list[float]:
            before = count()
            first, *seconds = mosaic("epochs", "s3://bench/mds", _BATCH, workers, True)
            # The second epoch's requests are counted with the first's.
            return [first, seconds[0], count() - before, seconds[1], float("nan")]

        workers = min((0, 2), key=lambda each: by_mosaic(each)[1])
        runs = {
            "plain Lance, ordered": by_lance,
            "lancefeed, ordered": lambda: by_lancefeed(False),
            "lancefeed, shuffled": lambda: by_lancefeed(True),
            "the same, with `--cache-dir`": lambda: by_lancefeed(True, True),
            "the same, from local files": lambda: by_lancefeed(True, False, folder, "small"),
            "Mosaic, shuffled, in 8 MiB shards": lambda: by_mosaic(workers),
        }
        rounds = [{name: run() for name, run in runs.items()} for _ in range(repeats)]
    return {
        name: list(map(statistics.median, zip(*(r[name] for r in rounds), strict=True)))
        for name in runs
    }
