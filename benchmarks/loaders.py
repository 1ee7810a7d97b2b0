"""`Feed` beside Grain, Mosaic and LanceDB's loader: shuffled rows, and a language model's input."""

import itertools
from dataclasses import asdict
from pathlib import Path

import grain
import lance
import lancedb
import numpy as np
import pyarrow as pa
import torch
from array_record.python.array_record_module import ArrayRecordWriter
from lancedb.permutation import Permutation, permutation_builder
from lancedb.streaming import StreamingDataset

import lancefeed
from benchmarks import servers
from benchmarks.timing import MEASURED_SECONDS, WARM_UP_SECONDS, Rate, interleaved, looping
from benchmarks.workloads import Workload, save_lists

_LENGTH, _BATCH, _EOS, _WEIGHTS, _HOSTS = 4096, 64, 2, [7, 3], 8
_DOCUMENTS = 100_000


def _records(path: Path, lists: pa.ChunkedArray) -> grain.MapDataset:
    """Each record is a row's raw bytes, uncompressed, which is the least work for Grain."""
    if not path.exists():
        writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
        for row in lists:
            writer.write(row.values.to_numpy().tobytes())
        writer.close()
    return grain.MapDataset.source(grain.sources.ArrayRecordDataSource(str(path)))


def _best(settings: dict, count) -> tuple[str, object]:
    runs = {name: looping(make, count) for name, make in settings.items()}
    name = max(runs, key=lambda each: runs[each]().rows_per_second)
    return name, runs[name]


def _grain_settings(build) -> dict:
    """`build` takes read options, and gives an IterDataset."""
    alone, threaded = grain.ReadOptions(0, 0), grain.ReadOptions(2, 8)
    two = grain.MultiprocessingOptions(num_workers=2, per_worker_buffer_size=4)
    return {
        "no threads": lambda: build(alone),
        "two threads": lambda: build(threaded),
        "two processes": lambda: build(alone).mp_prefetch(two),
    }


def shuffled_rows(workload: Workload, folder: Path, repeats: int) -> dict:
    column, size = lance.dataset(workload.lance_path(folder)).to_table(["x"])["x"], workload.batch
    dtype = column.type.value_type.to_pandas_dtype()
    records = _records(folder / f"{workload.name}.array_record", column).shuffle(1).repeat()

    def joined(rows):
        return np.frombuffer(b"".join(rows), dtype), np.fromiter(map(len, rows), np.int64)

    table = lancedb.connect(folder).open_table(workload.name)

    def permuted(clump):
        order = permutation_builder(table).shuffle(seed=1, clump_size=clump).execute()
        reader = Permutation.from_tables(table, order).select_columns(["x"]).with_format("arrow")
        return lambda: (batch for _ in itertools.count() for batch in reader.iter(4 * size))

    def streamed():
        rows = StreamingDataset(table, columns=["x"], read_batch_size=size, shuffle_clump_size=size)
        return ([row] for _ in itertools.count() for row in rows)

    batches = records.batch(size, batch_fn=joined)
    grain_name, by_grain = _best(_grain_settings(batches.to_iter_dataset), lambda b: len(b[1]))
    settings = {
        "Permutation": permuted(None),
        "Permutation, clumps of 256": permuted(256),
        "StreamingDataset": streamed,
    }
    lancedb_name, by_lancedb = _best(settings, len)
    with servers.worker(folder, *servers.UNKEPT) as worker, servers.mosaic() as mosaic:
        if not (shards := folder / f"{workload.name}.mds").exists():
            arrays = save_lists(column, folder / "lists.npz")
            mosaic("write", arrays, shards, 64 << 20)
            arrays.unlink()

        def by_mosaic(workers):
            return Rate(mosaic("rate", shards, size, workers, WARM_UP_SECONDS, MEASURED_SECONDS))

        workers = max((0, 1, 2), key=lambda count: by_mosaic(count).rows_per_second)
        uri = f"grpc://{worker.address}/{workload.name}"
        feed = lancefeed.Feed(uri, columns=["x"]).shuffle(seed=1).batch(size).repeat()
        loader = torch.utils.data.DataLoader(feed.to_torch(), batch_size=None)
        runs = {
            "numpy": looping(lambda: feed, lambda batch: len(batch["x"]), worker),
            "torch": looping(lambda: loader, lambda batch: len(batch["x"]), worker),
            "grain": by_grain,
            "mosaic": lambda: by_mosaic(workers),
            "lancedb": by_lancedb,
        }
        rates = {name: asdict(rate) for name, rate in interleaved(runs, repeats).items()}
    return rates | {"settings": [grain_name, f"{workers} workers", lancedb_name]}


def _corpus(folder: Path, seed: int) -> tuple[Path, grain.MapDataset]:
    path, rng = folder / f"corpus{seed}.lance", np.random.default_rng(seed)
    lengths = rng.lognormal(6, 1, _DOCUMENTS).astype(np.int32) + 1
    ends = np.append(0, lengths.cumsum()).astype(np.int32)
    tokens = pa.ListArray.from_arrays(ends, rng.integers(3, 50_000, ends[-1], np.int32))
    if not path.exists():
        lance.write_dataset(
            pa.table({"tokens": tokens, "n": lengths}), path, enable_stable_row_ids=True
        )
    return path, _records(path.with_suffix(".array_record"), tokens)


def language(folder: Path, repeats: int) -> dict:
    corpora = [_corpus(folder, seed) for seed in range(2)]

    def with_eos(record):
        return {"tokens": np.append(np.frombuffer(record, np.int32), np.int32(_EOS))}

    def packed_by_grain(options):
        sources = [
            grain.experimental.ConcatThenSplitIterDataset(
                records.shuffle(1).repeat().map(with_eos).to_iter_dataset(options),
                length_struct={"tokens": _LENGTH},
            )
            for _, records in corpora
        ]
        return grain.IterDataset.mix(sources, _WEIGHTS).batch(_BATCH)

    def mixed(base):
        sources = [lancefeed.Feed(f"{base}/{path.name}") for path, _ in corpora]
        sources = [
            each.pack("tokens", _LENGTH, eos=_EOS, lengths="n").shuffle(seed=1) for each in sources
        ]
        return lancefeed.mix(sources, _WEIGHTS).batch(_BATCH)

    def tokens(batch):
        return batch["tokens"].size

    setting, by_grain = _best(_grain_settings(packed_by_grain), tokens)
    with servers.worker(folder) as worker:
        feed = mixed(f"grpc://{worker.address}")
        rates = interleaved(
            {"lancefeed": looping(lambda: feed, tokens, worker), "grain": by_grain}, repeats
        )
        own = feed.split(_HOSTS, 3).take(300)
        list(own.take(1))
        before = worker.process.io_counters().read_chars  # of files, not of sockets
        delivered = sum(map(tokens, own))
        read = worker.process.io_counters().read_chars - before
    stored = sum(file.stat().st_size for file in corpora[0][0].glob("data/*"))
    bytes_per_token = stored / lance.dataset(corpora[0][0]).to_table(["n"])["n"].to_numpy().sum()
    found = {name: asdict(rate) for name, rate in rates.items()}
    return found | {"settings": setting, "read over share": read / (delivered * bytes_per_token)}
