"""The other ways to get the same rows into tf.data, and the ceilings on ours."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import grpc
import lance
import numpy as np
import tensorflow as tf

from benchmarks.servers import Server
from benchmarks.timing import MEASURED_SECONDS, Drain, Rate
from benchmarks.workloads import Workload, parse_batch, record_features

Dataset = tf.data.Dataset
AUTOTUNE = tf.data.AUTOTUNE
SHUFFLE_BUFFER_ROWS = 10_000


@dataclass(frozen=True)
class Records:
    """TFRecord pipelines with one choice of settings."""

    workload: Workload
    folder: Path
    parallel_reads: int | None = None
    buffer_bytes: int | None = None
    compression: str | None = None
    is_prebatched: bool = False

    def local(self, batch: int, shuffle: bool = False, epochs: int | None = None) -> Dataset:
        if self.is_prebatched:
            return self._prebatched(epochs)
        paths = self.workload.record_paths(self.folder)
        features = record_features(lance.dataset(self.workload.lance_path(self.folder)).schema)
        records = tf.data.TFRecordDataset(paths, None, self.buffer_bytes, self.parallel_reads)
        records = records.repeat(epochs)
        if shuffle:
            records = records.shuffle(SHUFFLE_BUFFER_ROWS)
        parsed = records.batch(batch).map(lambda r: tf.io.parse_example(r, features), AUTOTUNE)
        return parsed.prefetch(AUTOTUNE)

    def _prebatched(self, epochs: int | None) -> Dataset:
        paths = self.workload.batched_paths(self.folder)
        (example,) = lance.dataset(self.workload.lance_path(self.folder)).head(1).to_batches()
        records = tf.data.TFRecordDataset(paths, None, self.buffer_bytes, self.parallel_reads)
        return (
            records.repeat(epochs)
            .map(lambda r: parse_batch(r, example), AUTOTUNE)
            .prefetch(AUTOTUNE)
        )

    def served(self, dataset: Dataset, service: Server) -> Dataset:
        distribute = tf.data.experimental.service.distribute(
            "parallel_epochs", f"grpc://{service.address}", compression=self.compression
        )
        return dataset.apply(distribute).prefetch(AUTOTUNE)


def best_records(
    workload: Workload, folder: Path, service: Server | None, is_prebatched: bool = False
) -> Records:
    """Changes one setting at a time, and keeps each change that helps."""

    @functools.cache
    def speed(records: Records) -> float:
        local = records.local(workload.batch)
        return Drain(records.served(local, service) if service else local)().rows_per_second

    best = Records(workload, folder, is_prebatched=is_prebatched)
    changes = [{"compression": "AUTO"}] * bool(service)
    for change in [*changes, {"buffer_bytes": 8 << 20}, {"parallel_reads": 2}]:
        best = max(best, replace(best, **change), key=speed)
    return best


def cached(workload: Workload, folder: Path, service: Server) -> list[Dataset]:
    """One of the table's files, shuffled from the service's memory: as records, and as parsed rows.

    All of the parsed tabular rows would take over 15 GB there.
    """
    features = record_features(lance.dataset(workload.lance_path(folder)).schema)
    records = tf.data.TFRecordDataset(workload.record_paths(folder)[:1], None, 8 << 20)

    def parsed(rows: Dataset) -> Dataset:
        return rows.batch(workload.batch).map(lambda r: tf.io.parse_example(r, features), AUTOTUNE)

    def shuffled(rows: Dataset) -> Dataset:
        return rows.cache().repeat().shuffle(SHUFFLE_BUFFER_ROWS)

    ways = (
        parsed(shuffled(records)),
        shuffled(parsed(records).unbatch()).ragged_batch(workload.batch),
    )
    return [Records(workload, folder).served(way.prefetch(AUTOTUNE), service) for way in ways]


def lance_tensorflow(workload: Workload, folder: Path) -> Dataset:
    from lance_tensorflow import from_lance

    path = workload.lance_path(folder)
    signature = None
    if workload.name == "tokens":  # it needs a hand-written spec for ragged columns
        scalars = {"id": tf.TensorSpec([None], tf.int64), "label": tf.TensorSpec([None], tf.int32)}
        signature = scalars | {"x": tf.RaggedTensorSpec([None, None], tf.int32)}
    dataset = from_lance(str(path), batch_size=workload.batch, output_signature=signature)
    return dataset.prefetch(AUTOTUNE)


def bare_scan(workload: Workload, folder: Path) -> Callable[[], Rate]:
    """Lance alone, with both cores: the fastest of one long scan and one for each 8 or 16 MB."""
    dataset = lance.dataset(workload.lance_path(folder))
    batch_rows = int(4e6 // workload.row_bytes(folder))

    def scan(piece_rows: int) -> float:
        started = time.perf_counter()
        for offset in range(0, workload.rows, piece_rows):
            for _ in dataset.to_batches(offset=offset, limit=piece_rows, batch_size=batch_rows):
                pass
        return workload.rows / (time.perf_counter() - started)

    return lambda: Rate(max(map(scan, [workload.rows, 2 * batch_rows, 4 * batch_rows])))


def bare_stream(server: Server, row_bytes: float) -> Callable[[], Rate]:
    """grpcio alone: one constant message, over and over."""

    def run() -> Rate:
        with grpc.insecure_channel(server.address, [("SingleThreadedUnaryStream", 1)]) as channel:
            size, started = 0, time.perf_counter()
            for message in channel.unary_stream("/bare/Read")(b""):
                size += len(message)
                if (seconds := time.perf_counter() - started) > MEASURED_SECONDS:
                    break
        return Rate(size / row_bytes / seconds)

    return run


def checksum(dataset: Dataset) -> tuple[int, int]:
    """The rows, and a sum that depends on each row's id and values but not on their order."""

    def of_rows(values: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
        if values.dtype == tf.string:
            return tf.strings.to_hash_bucket_fast(values, 1 << 31)
        values = tf.bitcast(values, tf.int32) if values.dtype == tf.float32 else values
        return tf.reduce_sum(tf.cast(values, tf.int64), list(range(1, values.shape.rank)))

    def of_batch(batch: dict) -> tf.Tensor:
        total = tf.add_n([of_rows(values) for values in batch.values()]) * (batch["id"] + 1)
        return tf.stack([tf.size(total, tf.int64), tf.reduce_sum(total)])

    rows, total = np.sum(list(dataset.map(of_batch).as_numpy_iterator()), axis=0).tolist()
    return rows, total
