"""`LanceDataset`: what tf.data means by each call, over the rules that it shares with `Feed`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import pyarrow.compute as pc
import tensorflow as tf

from lancefeed._adapters.tensorflow import pipeline, rpc_ops
from lancefeed._adapters.tensorflow.distribute import distribute
from lancefeed._adapters.tensorflow.followed import Followed
from lancefeed._adapters.tensorflow.graph.transport import obstacle, obstacle_in_uri
from lancefeed._adapters.tensorflow.private import global_seed
from lancefeed._adapters.tensorflow.source import Source
from lancefeed._arguments import flag, integer
from lancefeed._calls.calls import Calls
from lancefeed._chain.explain import explain
from lancefeed._integrations.keras.start import FitStart
from lancefeed._position.run import Run
from lancefeed._reader.uri import Uri
from lancefeed_core.order.split import Split

Dataset: TypeAlias = tf.data.Dataset


class LanceDataset(Calls, Followed):
    """A pinned snapshot of a Lance dataset, as a `tf.data.Dataset`. `from_lance` makes one.

    It is immutable. The methods here give a new `LanceDataset`. Any other tf.data method gives a
    plain dataset, so call these first.
    """

    def __init__(
        self,
        run: Run,
        transport: str = "stream",
        traced_split_index: tf.Tensor | None = None,  # replaces the chain's when the graph runs
    ) -> None:
        chain, in_graph = run.start.chain, transport == "graph"
        check_transport(transport, chain.tables[0].connection.uri)
        if in_graph:
            _refuse_graph(obstacle(chain))
            rpc_ops.load()
        elif traced_split_index is not None:
            raise ValueError('a split index that is a traced tensor needs transport="graph"')
        batch = chain.order.batch
        Followed.__init__(
            self,
            pipeline.options(chain, in_graph),
            batch.rows // chain.order.split.count if batch and not batch.budget_items else None,
        )
        self._start = FitStart(run)
        self._source = Source(self._start, in_graph, traced_split_index)
        self._transport, self._traced_split_index = transport, traced_split_index

    def __reduce__(self) -> tuple[Any, ...]:
        return LanceDataset, (self._run, self._transport)

    def explain(self) -> str:
        """What was pushed down, and Lance's plan for it."""
        return explain(self._chain, self._run.stated_epoch, self._transport)

    def stats(self) -> dict[str, Any]:
        """As `Feed.stats`. The graph transport runs no Python, so its figures are None."""
        found = super().stats()
        return found if self._transport == "stream" else dict.fromkeys(found) | {"route": "graph"}

    def padded_batch(self, *arguments: Any, **options: Any) -> Dataset:
        """As in tf.data."""
        return self._with_dense_lists().padded_batch(*arguments, **options)

    def bucket_by_sequence_length(self, *arguments: Any, **options: Any) -> Dataset:
        """As in tf.data. `batch(bucket_by=...)` also keeps `len`, `split` and `state`."""
        return self._with_dense_lists().bucket_by_sequence_length(*arguments, **options)

    def cardinality(self) -> tf.Tensor:
        return tf.constant(pipeline.cardinality(self._start.for_length.rest), tf.int64)

    def keras_callback(self, *, follow: bool = False) -> Any:
        """A callback for `fit`, with which Keras's epoch k reads epoch k, wherever `fit` starts.

        With `steps_per_epoch`, epoch k starts at k times that step. `fit` may be given this
        dataset, or a `map` of it.

        Args:
            follow: A run that `BackupAndRestore` restores goes on with this dataset's own version
                and filters, as for `resume`.
        """
        from lancefeed._integrations.keras.callback import epoch_callback  # here: it loads Keras

        self._start.follows_table = flag("follow", follow)
        return epoch_callback(self._start, self._source)

    def distribute(
        self,
        strategy: tf.distribute.Strategy,
        transform: Callable[[Dataset], Dataset] | None = None,
    ) -> tf.distribute.DistributedDataset:
        """After `batch`: each replica gets its split. `transform` adds stages to each pipeline.

        Its iterators have `state()`.
        """
        return distribute(self._run, self._transport, strategy, LanceDataset, FitStart, transform)

    def filter(
        self, predicate: str | pc.Expression | Callable[..., Any], name: str | None = None
    ) -> Dataset:
        """Keeps the rows that match Lance SQL. A function filters as in tf.data."""
        if callable(predicate):
            return Followed.filter(self, predicate, name)
        return super().filter(predicate)

    def shuffle(
        self,
        buffer_size: int | None = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
        **options: Any,
    ) -> Dataset:
        """As `Feed.shuffle`, but the default seed is TensorFlow's global seed, or else 0.

        After `batch`, a `buffer_size` shuffles whole batches, as in tf.data.
        """
        if not tf.is_tensor(reshuffle_each_iteration):
            flag("reshuffle_each_iteration", reshuffle_each_iteration)
        known_seed = _constant("seed", (global_seed() or 0) if seed is None else seed)
        try:
            known_seed = _known("seed", known_seed)
            return super().shuffle(
                None, known_seed, reshuffle_each_iteration, buffer_size=buffer_size, **options
            )
        except ValueError:
            if buffer_size is None or any(options.values()):
                raise
        return Followed.shuffle(self, buffer_size, seed, reshuffle_each_iteration, name)

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        **options: Any,
    ) -> Dataset:
        """As `Feed.batch`. A second one, or one of a traced size, is tf.data's own."""
        rows, drop = _constant("batch_size", batch_size), tf.get_static_value(drop_remainder)
        if rows is not None and drop is not None and not self._chain.order.batch:
            return super().batch(rows, drop, **options)
        flag("drop_remainder", drop)
        if given := [
            option for option, value in options.items() if value is not None and value is not False
        ]:
            raise ValueError(f"{given[0]} works on the first batch(), with a constant size")
        return Followed.batch(
            self, batch_size, drop_remainder, num_parallel_calls, deterministic, name
        )

    batch_size = batch

    def take(self, count: int, name: str | None = None) -> Dataset:
        return self._pushed(Calls.take, count) or Followed.take(self, count, name)

    def skip(self, count: int, name: str | None = None) -> Dataset:
        return self._pushed(Calls.skip, count) or Followed.skip(self, count, name)

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        pushed = self._pushed(Calls.repeat, -1 if count is None else count)
        return pushed or Followed.repeat(self, count, name)

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Dataset:
        shards, own = _constant("num_shards", num_shards), _constant("index", index)
        if shards is None or own is None or shards == tf.data.experimental.SHARD_HINT:
            return Followed.shard(self, num_shards, index, name)
        if not 0 <= own < shards:
            return super().shard(shards, own)  # for its message
        return self._pushed(Calls.shard, shards, own) or Followed.shard(self, shards, own, name)

    def split(self, count: int, index: int) -> "LanceDataset":
        """After `batch`: part `index` of every global batch, cut into `count` equal parts."""
        parts, own = _known("count", _constant("count", count)), _constant("index", index)
        if own is not None:
            return super().split(parts, own)
        start = self._run.origin.on(self._chain.with_split(Split(parts)))
        return LanceDataset(self._run.derived(start), self._transport, index)

    def epoch(self, n: int) -> "LanceDataset":
        """Starts every iterator at epoch `n`, from 0. `repeat` goes on with n + 1."""
        return super().epoch(_known("the epoch", _constant("the epoch", n)))

    def state(self, step: int) -> dict[str, Any]:
        """A JSON-ready dict for the position after `step` elements of the current pass."""
        return super().state(_known("step", _constant("step", step)))

    def _with_dense_lists(self) -> Dataset:
        """tf.data cannot pad a row's list, whose spec is ragged, until a map has seen it."""
        return self.map(lambda *parts: parts if parts[1:] else parts[0])

    @property
    def _run(self) -> Run:
        return self._start.run

    def _with(self, run: Run) -> "LanceDataset":
        return LanceDataset(run, self._transport, self._traced_split_index)

    def _pushed(self, call: Callable[..., Dataset], *arguments: Any) -> Dataset | None:
        """None if tf.data has to do it: with traced arguments, or past the protocol's limits."""
        numbers = [_constant("count", argument) for argument in arguments]
        # Inside `distribute` a step is an element for each local replica, and calls count those.
        if None not in numbers and (self._chain.order.split.width == 1 or call is Calls.repeat):
            with suppress(ValueError):
                return call(self, *numbers)
        return None


def check_transport(transport: str, uri: Uri) -> None:
    if transport not in ("stream", "graph"):
        raise ValueError(f"transport is 'stream' or 'graph', not {transport!r}")
    if transport == "graph":
        _refuse_graph(obstacle_in_uri(uri))


def _refuse_graph(reason: str | None) -> None:
    if reason:
        raise ValueError(f'transport="graph" cannot be used here: {reason}')


def _constant(name: str, value: Any) -> int | None:
    """An integer argument; None if it is a tensor that has no value until the graph runs."""
    is_traced = tf.is_tensor(value) and not tf.executing_eagerly()
    if is_traced and (value := tf.get_static_value(value)) is None:
        return None
    return integer(name, value)


def _known(name: str, value: int | None) -> int:
    if value is None:
        raise ValueError(f"{name} must be a constant, not a traced tensor")
    return value
