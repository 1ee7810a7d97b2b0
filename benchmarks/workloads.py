"""Seeded tables of a little over 400 MB in memory, written as Lance and as TFRecord."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import tensorflow as tf

Columns = dict[str, pa.Array | np.ndarray]
FILES = 4


def offsets(rng: np.random.Generator, rows: int, low: int, high: int) -> np.ndarray:
    return np.append(0, np.cumsum(rng.integers(low, high + 1, rows))).astype(np.int32)


def tabular(rng: np.random.Generator, rows: int) -> Columns:
    dense = {f"f{i}": rng.random(rows, np.float32) for i in range(13)}
    return dense | {f"c{i}": rng.integers(0, 1 << 31, rows) for i in range(26)}


def embeddings(rng: np.random.Generator, rows: int) -> Columns:
    return {"x": pa.FixedSizeListArray.from_arrays(rng.random(rows * 768, np.float32), 768)}


def tokens(rng: np.random.Generator, rows: int) -> Columns:
    ends = offsets(rng, rows, 16, 496)
    return {"x": pa.ListArray.from_arrays(ends, rng.integers(0, 50_000, ends[-1], np.int32))}


def images(rng: np.random.Generator, rows: int) -> Columns:
    return {"x": pa.array([rng.bytes(size) for size in rng.integers(40_000, 120_000, rows)])}


def text(rng: np.random.Generator, rows: int) -> Columns:
    ends = offsets(rng, rows, 20, 200)
    letters = rng.integers(ord("a"), ord("z") + 1, ends[-1], np.uint8)
    return {"x": pa.StringArray.from_buffers(rows, pa.py_buffer(ends), pa.py_buffer(letters))}


def nested(rng: np.random.Generator, rows: int) -> Columns:
    outer = offsets(rng, rows, 1, 15)
    inner = offsets(rng, outer[-1], 4, 60)
    words = rng.integers(0, 50_000, inner[-1], np.int32)
    return {"x": pa.ListArray.from_arrays(outer, pa.ListArray.from_arrays(inner, words))}


@dataclass(frozen=True)
class Workload:
    name: str
    make: Callable[[np.random.Generator, int], Columns]
    rows: int
    batch: int

    def part(self, index: int) -> pa.Table:
        rng, rows = np.random.default_rng(index), self.rows // FILES
        ids = np.arange(rows) + index * rows
        labels = (ids * 100 // self.rows).astype(np.int32)  # sorted, the hard case for a shuffle
        return pa.table({"id": ids, "label": labels, **self.make(rng, rows)})

    def lance_path(self, folder: Path) -> Path:
        return folder / f"{self.name}.lance"

    def record_paths(self, folder: Path) -> list[str]:
        return [str(folder / f"{self.name}-{index}.tfrecord") for index in range(FILES)]

    def batched_paths(self, folder: Path) -> list[str]:
        return [str(folder / f"{self.name}-{index}.batches") for index in range(FILES)]

    def row_bytes(self, folder: Path) -> float:
        head = lance.dataset(self.lance_path(folder)).to_table(limit=self.rows // 20)
        return head.nbytes / len(head)

    def write_table(self, folder: Path) -> None:
        for index in range(FILES):
            mode = "append" if index else "overwrite"
            lance.write_dataset(
                self.part(index), self.lance_path(folder), mode=mode, enable_stable_row_ids=True
            )

    def write_records(self, folder: Path, index: int) -> None:
        part = self.part(index)
        write_records(part, self.record_paths(folder)[index])
        write_batches(part, self.batch, self.batched_paths(folder)[index])


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("tabular", tabular, 1_638_400, 4096),
        Workload("embeddings", embeddings, 143_360, 256),
        Workload("tokens", tokens, 409_600, 256),
        Workload("images", images, 5_376, 64),
        Workload("text", text, 3_407_872, 4096),
        Workload("nested", nested, 409_600, 256),
    ]
}
MAIN = ["tabular", "embeddings", "tokens", "images"]


def is_nested_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) and pa.types.is_list(kind.value_type)


def write_records(table: pa.Table, path: str) -> None:
    """One `tf.train.Example` for each row, with a feature for each column."""
    example = tf.train.Example()
    features = example.features.feature
    with tf.io.TFRecordWriter(path) as writer:
        for batch in table.to_batches(2048):
            targets, columns = [], []
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                kind = column.type
                if pa.types.is_string(kind) or pa.types.is_binary(kind):
                    targets.append(features[name].bytes_list.value)
                    columns.append([[value] for value in column.cast(pa.binary()).to_pylist()])
                    continue
                values = column.to_pylist()
                if is_nested_list(kind):
                    targets.append(features[f"{name}_lengths"].int64_list.value)
                    columns.append([list(map(len, row)) for row in values])
                    values = [[word for inner in row for word in inner] for row in values]
                is_float = pa.types.is_floating(getattr(kind, "value_type", kind))
                feature = features[name]
                targets.append(feature.float_list.value if is_float else feature.int64_list.value)
                columns.append(values if pa.types.is_nested(kind) else [[v] for v in values])
            for row in zip(*columns, strict=True):
                for target, value in zip(targets, row, strict=True):
                    target[:] = value
                writer.write(example.SerializeToString())


def components(column: pa.Array) -> list[np.ndarray]:
    """The values, and then the row splits of each ragged dimension, innermost first."""
    if pa.types.is_list(column.type):
        offsets = column.offsets.to_numpy().astype(np.int64)
        return [*components(column.flatten()), offsets - offsets[0]]
    if pa.types.is_fixed_size_list(column.type):
        return [column.flatten().to_numpy().reshape(len(column), -1)]
    return [column.to_numpy(zero_copy_only=False)]


def save_lists(column: pa.ChunkedArray, path: Path) -> Path:
    """As NumPy's values and offsets, for a peer whose environment has no Lance."""
    lists = column.combine_chunks().cast(pa.list_(column.type.value_type))
    np.savez(path, lists.values.to_numpy(), lists.offsets.to_numpy())
    return path


def write_batches(table: pa.Table, rows: int, path: str) -> None:
    """One record for each whole batch, of serialized tensors, so there is next to no parsing."""
    with tf.io.TFRecordWriter(path) as writer:
        for batch in table.combine_chunks().to_batches(rows):
            parts = [
                tf.io.serialize_tensor(p) for column in batch.columns for p in components(column)
            ]
            writer.write(tf.io.serialize_tensor(tf.stack(parts)).numpy())


@tf.autograph.experimental.do_not_convert  # it cannot rewrite pyarrow, and says so at length
def parse_batch(record: tf.Tensor, example: pa.RecordBatch) -> dict:
    parts, batch = tf.io.parse_tensor(record, tf.string), {}
    positions = itertools.count()
    for name, column in zip(example.schema.names, example.columns, strict=True):
        values, *splits = (
            tf.ensure_shape(
                tf.io.parse_tensor(parts[next(positions)], tf.as_dtype(part.dtype)),
                [None, *part.shape[1:]],
            )
            for part in components(column)
        )
        batch[name] = tf.RaggedTensor.from_nested_row_splits(values, splits[::-1], validate=False)
    return batch


def record_features(schema: pa.Schema) -> dict:
    def feature(name: str, kind: pa.DataType) -> object:
        if pa.types.is_list(kind):
            inner = [tf.io.RaggedFeature.RowLengths(f"{name}_lengths")] * is_nested_list(kind)
            return tf.io.RaggedFeature(tf.int64, partitions=inner, row_splits_dtype=tf.int64)
        if pa.types.is_fixed_size_list(kind):
            return tf.io.FixedLenFeature([kind.list_size], tf.float32)
        if pa.types.is_integer(kind):
            return tf.io.FixedLenFeature([], tf.int64)
        return tf.io.FixedLenFeature([], tf.float32 if pa.types.is_floating(kind) else tf.string)

    return {field.name: feature(field.name, field.type) for field in schema}
