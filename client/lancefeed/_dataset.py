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
    """A Lance table as a `tf.data.Dataset`. `from_lance` and `Feed.to_tf` make one.

    lancefeed's methods return a new `LanceDataset`. The other methods of tf.data, such as `map` and
    `prefetch`, return a plain dataset, so call lancefeed's first.

    Example:
        >>> ds = lancefeed.from_lance("sample/reviews", columns=["stars"])
        >>> ds = ds.filter("stars > 3").batch(2)
        >>> [each.numpy() for each in ds.map(lambda batch: batch["stars"] * 2)]
        [array([10,  8]), array([10])]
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
        """Describes the chain of calls, the indexes that it uses and Lance's plan.

        Example:
            >>> "2 steps" in lancefeed.from_lance("sample/reviews").batch(4).explain()
            True
        """
        return explain(self._chain, self._run.stated_epoch, self._transport)

    def stats(self) -> dict[str, Any]:
        """Returns what `Feed.stats` does. On the graph transport, the figures are None.

        Example:
            >>> lancefeed.from_lance("sample/reviews").stats()["rows"]
            0
        """
        found = super().stats()
        return found if self._transport == "stream" else dict.fromkeys(found) | {"route": "graph"}

    def padded_batch(self, *arguments: Any, **options: Any) -> Dataset:
        """Batches and pads rows as tf.data does.

        Args:
            *arguments: Those of `tf.data.Dataset.padded_batch`.
            **options: Its keyword arguments.

        Example:
            >>> ds = lancefeed.from_lance("sample/reviews", columns=["tokens"]).padded_batch(2)
            >>> next(iter(ds))["tokens"].numpy().tolist()
            [[1, 2, 3], [4, 0, 0]]
        """
        return self._with_dense_lists().padded_batch(*arguments, **options)

    def bucket_by_sequence_length(self, *arguments: Any, **options: Any) -> Dataset:
        """Batches rows of similar length as tf.data does.

        Prefer `batch(bucket_by=...)`, after which `len`, `split` and `state` still work.

        Args:
            *arguments: Those of `tf.data.Dataset.bucket_by_sequence_length`.
            **options: Its keyword arguments.

        Example:
            >>> import tensorflow as tf
            >>> ds = lancefeed.from_lance("sample/reviews").as_supervised("tokens")
            >>> next(iter(ds.bucket_by_sequence_length(tf.size, [3], [2, 2]))).numpy().tolist()
            [[4, 0], [5, 6]]
        """
        return self._with_dense_lists().bucket_by_sequence_length(*arguments, **options)

    def cardinality(self) -> tf.Tensor:
        """Returns the exact number of elements, under a filter too.

        Example:
            >>> int(lancefeed.from_lance("sample/reviews").filter("stars > 3").cardinality())
            3
        """
        return tf.constant(pipeline.cardinality(self._start.for_length.rest), tf.int64)

    def keras_callback(self, *, follow: bool = False) -> Any:
        """Returns a callback with which Keras's epoch k reads epoch k, wherever `fit` starts.

        `fit` may be given this dataset, or a `map` of it.

        Args:
            follow: When `BackupAndRestore` restarts the run, it goes on with the table as it is
                now.

        Example:
            >>> import keras
            >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
            >>> model.compile("sgd", "mse")
            >>> ds = lancefeed.from_lance("sample/reviews").shuffle().batch(2)
            >>> ds = ds.as_supervised("id", "stars")
            >>> callbacks = [ds.keras_callback()]
            >>> model.fit(ds, epochs=2, shuffle=False, callbacks=callbacks, verbose=0).epoch
            [0, 1]
        """
        from lancefeed._integrations.keras.callback import epoch_callback  # here: it loads Keras

        self._start.follows_table = flag("follow", follow)
        return epoch_callback(self._start, self._source)

    def distribute(
        self,
        strategy: tf.distribute.Strategy,
        transform: Callable[[Dataset], Dataset] | None = None,
    ) -> tf.distribute.DistributedDataset:
        """Gives each replica of a `tf.distribute` strategy its part of every batch.

        Call `batch` first, with the global batch size. The result's iterators have `state()`.

        Args:
            strategy: Any strategy. Each host fetches only the rows of its own replicas.
            transform: A function that adds tf.data stages to each host's dataset.

        Example:
            >>> import tensorflow as tf
            >>> ds = lancefeed.from_lance("sample/reviews", columns=["stars"]).batch(2)
            >>> batches = iter(ds.distribute(tf.distribute.OneDeviceStrategy("cpu:0")))
            >>> next(batches)["stars"].numpy(), batches.state()["step"]
            (array([5, 3]), 1)
        """
        return distribute(self._run, self._transport, strategy, LanceDataset, FitStart, transform)

    def filter(
        self, predicate: str | pc.Expression | Callable[..., Any], name: str | None = None
    ) -> Dataset:
        """Keeps the rows that match a condition.

        Args:
            predicate: SQL or a `pyarrow.compute` expression, which runs in storage. A function runs
                on the trainer, as in tf.data.
            name: A name for the tf.data operation.

        Example:
            >>> len(lancefeed.from_lance("sample/reviews").filter("lang = 'en' AND stars > 3"))
            3
        """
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
        """Shuffles the rows over the whole table.

        Args:
            buffer_size: It is not needed, and changes nothing before `batch`. After `batch`, it
                shuffles whole batches, as in tf.data.
            seed: Must be the same on every host. The default is TensorFlow's global seed, or else
                0.
            reshuffle_each_iteration: Whether each epoch has an order of its own.
            name: A name for the tf.data operation.
            **options: `exact` and `spread`, as for `Feed.shuffle`.

        Example:
            >>> ds = lancefeed.from_lance("sample/reviews", columns=["id"]).shuffle(seed=7)
            >>> next(iter(ds.batch(6)))["id"].numpy()
            array([3, 1, 0, 5, 4, 2])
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
        """Groups rows into batches. A second `batch`, or one of a traced size, is tf.data's own.

        Args:
            batch_size: The rows in a batch, for all hosts together.
            drop_remainder: Leaves out a last batch that is short.
            num_parallel_calls: It is passed on to tf.data's own `batch`.
            deterministic: It is passed on too.
            name: A name for the tf.data operation.
            **options: The other arguments of `Feed.batch`.

        Example:
            >>> ds = lancefeed.from_lance("sample/reviews", columns=["stars"])
            >>> ds.batch(4, drop_remainder=True).element_spec["stars"].shape
            TensorShape([4])
        """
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
        parts, own = _known("count", _constant("count", count)), _constant("index", index)
        if own is not None:
            return super().split(parts, own)
        start = self._run.origin.on(self._chain.with_split(Split(parts)))
        return LanceDataset(self._run.derived(start), self._transport, index)

    def epoch(self, n: int) -> "LanceDataset":
        return super().epoch(_known("the epoch", _constant("the epoch", n)))

    def state(self, step: int) -> dict[str, Any]:
        return super().state(_known("step", _constant("step", step)))

    def _with_dense_lists(self) -> Dataset:
        """Returns the rows with their lists as dense tensors.

        tf.data cannot pad a row's list, whose spec is ragged, until a map has seen it.
        """
        return self.map(lambda *parts: parts if parts[1:] else parts[0])

    @property
    def _run(self) -> Run:
        return self._start.run

    def _with(self, run: Run) -> "LanceDataset":
        return LanceDataset(run, self._transport, self._traced_split_index)

    def _pushed(self, call: Callable[..., Dataset], *arguments: Any) -> Dataset | None:
        """Pushes the call down, or returns None if tf.data has to do it: with traced arguments, or
        past the protocol's limits."""
        numbers = [_constant("count", argument) for argument in arguments]
        # Inside `distribute` a step is an element for each local replica, and calls count those.
        if None not in numbers and (self._chain.order.split.width == 1 or call is Calls.repeat):
            with suppress(ValueError):
                return call(self, *numbers)
        return None


def check_is_no_tensor(uri: Any) -> None:
    """Raises for the habit of `Dataset.list_files(...).interleave(from_lance)`."""
    if tf.is_tensor(uri):
        raise ValueError(
            "from_lance() opens its table at once, so it cannot take a tensor, as inside "
            "interleave() or map(). One table reads all its files in parallel by itself. To draw "
            "on several, write lancefeed.mix([lancefeed.from_lance(uri) for uri in uris], weights)"
        )


def check_transport(transport: str, uri: Uri) -> None:
    if transport not in ("stream", "graph"):
        raise ValueError(f"transport is 'stream' or 'graph', not {transport!r}")
    if transport == "graph":
        _refuse_graph(obstacle_in_uri(uri))


def _refuse_graph(reason: str | None) -> None:
    if reason:
        raise ValueError(f'transport="graph" cannot be used here: {reason}')


def _constant(name: str, value: Any) -> int | None:
    """Returns an integer argument; None if it is a tensor that has no value until the graph
    runs."""
    is_traced = tf.is_tensor(value) and not tf.executing_eagerly()
    if is_traced and (value := tf.get_static_value(value)) is None:
        return None
    return integer(name, value)


def _known(name: str, value: int | None) -> int:
    if value is None:
        raise ValueError(f"{name} must be a constant, not a traced tensor")
    return value
