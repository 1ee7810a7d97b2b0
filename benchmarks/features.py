"""`join` and `with_history` beside the same values stored in the table; and the statistics."""

import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import lancefeed
from benchmarks import servers
from benchmarks.timing import Rate, interleaved, looping

_CLICKS, _MANY_CLICKS, _ITEMS, _USERS, _BATCH = 5_000_000, 50_000_000, 1_000_000, 1_000_000, 4096
_SMALL_MEMORY_MIB, _IMAGE_BYTES = 256, 80_000


def _write(batches: Iterator[pa.RecordBatch], path: Path) -> None:
    first = next(batches)
    reader = pa.RecordBatchReader.from_batches(first.schema, chain([first], batches))
    lance.write_dataset(reader, path, enable_stable_row_ids=True)


def _names(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def _clicks(rows: int) -> Iterator[pa.RecordBatch]:
    """Items are drawn evenly, which is the worst for a cache. Clicks arrive up to an hour late."""
    rng = np.random.default_rng(0)
    for first in range(0, rows, 10**6):
        ids, items = np.arange(first, first + 10**6), rng.integers(0, _ITEMS, 10**6)
        columns = {"id": ids, "user": _names("user-", rng.integers(0, _USERS, 10**6))}
        columns |= {"item": items, "sku": _names("sku-", items)}
        columns |= {"time": ids // 100 - rng.integers(0, 3600, 10**6)}
        yield pa.record_batch(columns | {f"x{n}": rng.random(10**6, np.float32) for n in range(4)})


def _items() -> Iterator[pa.RecordBatch]:
    rng = np.random.default_rng(1)
    keys, vectors = rng.permutation(_ITEMS), rng.random(16 * _ITEMS, np.float32)
    columns = {"item": keys, "sku": _names("sku-", keys), "price": rng.random(_ITEMS, np.float32)}
    columns |= {"genre": rng.integers(0, 50, _ITEMS)}
    yield pa.record_batch(columns | {"vector": pa.FixedSizeListArray.from_arrays(vectors, 16)})


def _photos(count: int) -> Iterator[pa.RecordBatch]:
    rng = np.random.default_rng(2)
    for keys in np.array_split(np.arange(count), count // 500):
        yield pa.record_batch({"photo": keys, "image": [rng.bytes(_IMAGE_BYTES) for _ in keys]})


def _rate(feed: lancefeed.Feed, worker: servers.Server, size: int = _BATCH) -> Callable[[], Rate]:
    batches = feed.shuffle().batch(size).repeat()
    return looping(lambda: batches, lambda batch: len(batch["id"]), worker)


def _seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def _with_history(feed: lancefeed.Feed) -> lancefeed.Feed:
    return feed.with_history("item", 20, by="user", order_by="time")


def _rates(folder: Path, repeats: int) -> dict:
    with servers.worker(folder) as worker:
        url, own = f"grpc://{worker.address}", ["id", "time", *(f"x{n}" for n in range(4))]
        clicks, items = (lancefeed.Feed(f"{url}/{name}") for name in ("clicks", "items"))
        added, found = ["price", "genre", "vector"], {}
        # Five clicks for each user would leave most histories short.
        regulars = clicks.with_columns({"user": "id % 10000"})
        for name, feed in {
            "`join`, integer keys": clicks.join(items.select(["item", *added]), "item"),
            "`join`, text keys": clicks.join(items.select(["sku", *added]), "sku"),
            "`with_history`, 20 items": _with_history(regulars),
        }.items():
            feed = feed.select([*own, *feed.schema.names[len(clicks.schema) :]])
            _write(iter(feed.batch(1 << 16).to_arrow()), folder / "stored")
            runs = {"made": feed, "stored": lancefeed.Feed(f"{url}/stored")}
            rates = interleaved({key: _rate(each, worker) for key, each in runs.items()}, repeats)
            found[name] = {key: asdict(rate) for key, rate in rates.items()}
            shutil.rmtree(folder / "stored")
    return found


def _images(folder: Path) -> list[float]:
    """Gives the rows per second, and the worker's peak without the join and with it."""
    count = 10 * (_SMALL_MEMORY_MIB << 20) // _IMAGE_BYTES
    _write(_photos(count), folder / "images")
    with servers.worker(folder, "--memory-mib", _SMALL_MEMORY_MIB) as worker:
        url = f"grpc://{worker.address}"
        clicks = lancefeed.Feed(f"{url}/clicks", columns={"id": "id", "photo": f"item % {count}"})
        _rate(clicks, worker)()
        alone, rate = worker.peak_mib(), _rate(clicks.join(f"{url}/images", "photo"), worker, 64)()
        found = [rate.rows_per_second, alone, worker.peak_mib()]
    shutil.rmtree(folder / "images")
    return found


def _planning(folder: Path, name: str) -> dict[str, float]:
    with servers.worker(folder, "--cache-dir", cache := folder / f"{name}.cache") as worker:
        feed = lancefeed.Feed(f"grpc://{worker.address}/{name}")
        found = {"`with_history`, s": _seconds(lambda: _with_history(feed))}
        kept = sum(file.stat().st_size for file in cache.rglob("*.val"))
        found |= {"its index, bytes a row": kept / len(feed), "peak, MiB": worker.peak_mib()}
    with servers.worker(folder) as worker:
        feed = lancefeed.Feed(f"grpc://{worker.address}/{name}")
        return found | {
            "`head`, s": _seconds(feed.head),
            "`summary` of four floats, s": _seconds(lambda: feed.summary(feed.schema.names[-4:])),
            "`value_counts` of the users, s": _seconds(lambda: feed.value_counts("user")),
            "`resample(by=)` the users, s": _seconds(lambda: feed.resample(by="user")),
        }


def measure(folder: Path, repeats: int) -> dict:
    _write(_clicks(_CLICKS), folder / "clicks")
    _write(_items(), folder / "items")
    found = {"rates": _rates(folder, repeats), "images": _images(folder)}
    _write(_clicks(_MANY_CLICKS), folder / "many")
    return found | {
        "planning": {"5M": _planning(folder, "clicks"), "50M": _planning(folder, "many")}
    }
