"""`LanceDataset`: tf.data's methods, pushed down where they can be, and our own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import pyarrow as pa
import tensorflow as tf

from lancefeed import _form_calls, _state
from lancefeed._chain import Chain
from lancefeed._explain import explain
from lancefeed._tensorflow import pipeline
from lancefeed._tensorflow.distribute import distribute
from lancefeed._tensorflow.graph import rpc_ops
from lancefeed._tensorflow.private import LazyDataset, global_seed
from lancefeed_core.order.stages import Batch, Repeat, Slice, Split, Stage
from lancefeed_wire.v1 import lancefeed_pb2 as pb

Dataset: TypeAlias = tf.data.Dataset
Columns = str | Sequence[str]


class LanceDataset(LazyDataset):
    """A pinned snapshot of a Lance dataset, as a `tf.data.Dataset`. `from_lance` makes one.

    It is immutable. The methods here give a new `LanceDataset`. Any other tf.data method gives a
    plain dataset, so call these first.
    """

    def __init__(self, chain: Chain) -> None:
        in_graph = chain.transport == "graph"
        if in_graph:
            rpc_ops.load()
        super().__init__(lambda: pipeline.build(chain), pipeline.options(chain), in_graph)
        self._chain = chain

    def __repr__(self) -> str:
        uri, columns = str(self._chain.connection.uri), self._chain.storage_schema.names
        return f"<LanceDataset {uri!r} version={self.version} columns={columns}>"

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema of the selected columns."""
        return pa.ipc.read_schema(pa.py_buffer(self._chain.plan.schema))

    @property
    def version(self) -> int:
        """The pinned version."""
        return self._chain.plan.version

    @property
    def num_rows(self) -> int:
        """The rows that match the filters."""
        return self._chain.plan.rows

    @property
    def fingerprint(self) -> str:
        """Equal for datasets with the same rows in the same order, whatever their split."""
        return _state.fingerprint(self._chain)

    def explain(self) -> str:
        """What was pushed down, and Lance's plan for it."""
        return explain(self._chain)

    def cardinality(self) -> tf.Tensor:
        return tf.constant(pipeline.cardinality(self._chain), tf.int64)

    def filter(self, predicate: str | Callable[..., Any], name: str | None = None) -> Dataset:
        """Keeps the rows that match Lance SQL. A function filters as in tf.data."""
        if callable(predicate):
            return super().filter(predicate, name)
        return LanceDataset(self._chain.filter(predicate))

    def select(self, columns: Columns | Mapping[str, str]) -> "LanceDataset":
        """Keeps these columns ("a.b" for a nested field), or makes {name: SQL expression}."""
        return LanceDataset(self._chain.select(columns))

    def shuffle(
        self,
        buffer_size: int | None = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
        *,
        exact: bool = False,
    ) -> Dataset:
        """Shuffles rows over the whole dataset, whatever `buffer_size` is.

        After `batch`, a `buffer_size` shuffles whole batches, as in tf.data. `exact` is uniform at
        any size, and reads at random. The default seed is TensorFlow's global seed, or else 0.
        """
        reshuffle = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        known_seed = _constant("seed", (global_seed() or 0) if seed is None else seed)
        if buffer_size is None or exact or not (self._chain.order.batch or known_seed is None):
            try:
                chain = self._chain.shuffle(_known("seed", known_seed), reshuffle, bool(exact))
                return LanceDataset(chain)
            except ValueError:
                if buffer_size is None or exact:
                    raise
        return super().shuffle(buffer_size, seed, reshuffle, name)

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        pad_remainder: bool = False,
    ) -> Dataset:
        """Batches of exactly `batch_size` rows. `pad_remainder` fills the last, with `_valid`."""
        rows, drop = _constant("batch_size", batch_size), tf.get_static_value(drop_remainder)
        if rows is None or drop is None or self._chain.order.batch:
            if pad_remainder:
                raise ValueError("pad_remainder works on the first batch(), with a constant size")
            return super().batch(
                batch_size, drop_remainder, num_parallel_calls, deterministic, name
            )
        if drop and pad_remainder:
            raise ValueError("give drop_remainder or pad_remainder, not both")
        remainder = pb.Batch.DROP if drop else pb.Batch.PAD if pad_remainder else pb.Batch.KEEP
        return LanceDataset(self._chain.then(Batch(rows, remainder)))

    batch_size = batch

    def take(self, count: int, name: str | None = None) -> Dataset:
        number = _constant("count", count)
        if number is None or number < -1:
            return super().take(count, name)
        return self._push(Slice(count=None if number == -1 else number), Dataset.take, count, name)

    def skip(self, count: int, name: str | None = None) -> Dataset:
        number = _constant("count", count)
        if number == -1:
            number = self._chain.order.steps
        if number is None or number < 0:
            return super().skip(count, name)
        return self._push(Slice(number), Dataset.skip, count, name)

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Dataset:
        shards, own = _constant("num_shards", num_shards), _constant("index", index)
        if shards is None or own is None or shards == tf.data.experimental.SHARD_HINT:
            return super().shard(num_shards, index, name)
        if not 0 <= own < shards:
            raise ValueError(f"shard() needs 0 <= index < num_shards, not index {own} of {shards}")
        return self._push(Slice(own, shards), Dataset.shard, num_shards, index, name)

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        number = -1 if count is None else _constant("count", count)
        if number is None or number < -1:
            return super().repeat(count, name)
        return self._push(Repeat(None if number == -1 else number), Dataset.repeat, count, name)

    def split(self, count: int, index: int) -> "LanceDataset":
        """After `batch`: part `index` of every global batch, cut into `count` equal parts."""
        parts, own = _known("count", _constant("count", count)), _constant("index", index)
        traced = index if own is None else None
        return LanceDataset(self._chain.with_split(Split(parts, own or 0), traced))

    def distribute(
        self,
        strategy: tf.distribute.Strategy,
        transform: Callable[[Dataset], Dataset] | None = None,
    ) -> tf.distribute.DistributedDataset:
        """After `batch`: each replica gets its split. `transform` adds stages to each pipeline."""
        return distribute(self._chain, strategy, LanceDataset, transform)

    def fill_null(self, value: Any, *, mask: bool = False) -> "LanceDataset":
        """Replaces nulls, by {column: value} or with one value in every column of its kind."""
        return LanceDataset(_form_calls.fill_null(self._chain, value, bool(mask)))

    def pad(
        self,
        sizes: Mapping[str, int | Sequence[int | None] | None],
        *,
        value: Any = 0,
        truncate: bool = False,
        mask: bool = False,
    ) -> "LanceDataset":
        """Makes ragged columns dense, at a given size or, for None, the batch's longest."""
        return LanceDataset(_form_calls.pad(self._chain, sizes, value, bool(truncate), bool(mask)))

    def to_sparse(self, columns: Columns) -> "LanceDataset":
        """Makes ragged columns `SparseTensor`s."""
        return LanceDataset(_form_calls.to_sparse(self._chain, columns))

    def as_supervised(
        self,
        features: Columns,
        labels: Columns,
        weights: Columns | None = None,
        *,
        yield_fn: Callable[..., Any] | None = None,
        output_signature: Any = None,
    ) -> "LanceDataset":
        """Gives `(x, y[, w])` and reads only those columns. A name gives a tensor, a list a dict.

        `yield_fn(x, y[, w])` reshapes each finished element. It is traced, or run as Python on
        NumPy arrays if `output_signature` says what it returns.
        """
        parts = [features, labels] if weights is None else [features, labels, weights]
        return LanceDataset(
            _form_calls.as_supervised(self._chain, parts, yield_fn, output_signature)
        )

    def state(self, step: int) -> dict[str, Any]:
        """A JSON-ready dict for the position after `step` elements of this dataset."""
        return _state.state(self._chain, _known("step", _constant("step", step)))

    def resume(self, state: Mapping[str, Any]) -> "LanceDataset":
        """This dataset from that position on, at the version that the state was taken on."""
        return LanceDataset(_state.resume(self._chain, state))

    def _push(self, stage: Stage, stock: Callable[..., Dataset], *arguments: Any) -> Dataset:
        # Inside `distribute` a step is an element for each local replica, and calls count those.
        if self._chain.order.split.width == 1 or isinstance(stage, Repeat):
            try:
                return LanceDataset(self._chain.then(stage))
            except ValueError:
                pass  # past the protocol's limits
        return stock(self, *arguments)


def _constant(name: str, value: Any) -> int | None:
    """An integer argument; None if it is a tensor that has no value until the graph runs."""
    if hasattr(value, "numpy") and tf.executing_eagerly():  # such as an optimizer's iterations
        value = value.numpy()
    elif tf.is_tensor(value) and (value := tf.get_static_value(value)) is None:
        return None
    if getattr(value, "shape", None) == ():
        value = value.item()
    if not isinstance(value, int | float) or value % 1 or not -(1 << 63) <= value < 1 << 63:
        raise ValueError(f"{name} must be a 64-bit integer, not {value!r}")
    return int(value)


def _known(name: str, value: int | None) -> int:
    if value is None:
        raise ValueError(f"{name} must be a constant, not a traced tensor")
    return value
