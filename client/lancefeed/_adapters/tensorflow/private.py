"""Every use of TensorFlow's private API, apart from the graph transport's RPC ops."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops, iterator_ops, map_op
from tensorflow.python.eager import context
from tensorflow.python.framework import ops

from lancefeed._adapters.closing import Closable
from lancefeed._adapters.tensorflow.interrupt import is_interrupt
from lancefeed._position.count import Progress


def global_seed() -> int | None:
    return context.global_seed()


def map_inline(
    dataset: tf.data.Dataset, function: Callable[..., Any], parallel_calls: int = 0
) -> tf.data.Dataset:
    """Maps a function whose ops run one by one on the calling thread.

    Handing small ops to the shared pool costs more than they do, and a fetch that waited there
    would hold up the model.
    """

    @tf.autograph.experimental.do_not_convert
    def traced(*arguments: Any) -> Any:
        # This keeps loops and branches in the form that the inline executor can run.
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            return function(*arguments)

    options = {"use_inter_op_parallelism": False, "preserve_cardinality": True}
    if not parallel_calls:
        return map_op._MapDataset(dataset, traced, force_synchronous=True, **options)
    return map_op._ParallelMapDataset(
        dataset, traced, parallel_calls, True, use_unbounded_threadpool=True, **options
    )


def traced_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """Traces a function once, for use under `map_inline`.

    All the pipelines that call it share one trace.
    """

    def inline(*arguments: Any) -> Any:
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            return function(*arguments)

    return tf.function(inline, autograph=False)


class StandIn(dataset_ops.DatasetV2):
    """A dataset that is whichever `_current` is at the time."""

    _options_attr: tf.data.Options

    def __init__(self, options: tf.data.Options, batch_rows: int | None = None) -> None:
        super().__init__(None)
        self._batch_rows = batch_rows
        self._options_attr = self._options_attr.merge(options)
        self._options_attr._set_mutable(False)

    @property
    def _current(self) -> tf.data.Dataset:
        raise NotImplementedError

    def _before_unseen_reader(self) -> None:
        """Runs before TensorFlow builds something on this dataset that we cannot observe."""

    @property
    def _variant_tensor(self) -> tf.Tensor:
        # Keras's automatic sharding looks for a Batch op, and checkpoints forbid adding one.
        if self._batch_rows and sys._getframe(1).f_code.co_name == "compute_batch_size":
            return tf.data.Dataset.range(0).batch(self._batch_rows)._variant_tensor
        self._before_unseen_reader()
        return self._current._variant_tensor

    @property
    def element_spec(self) -> Any:
        return self._current.element_spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return []


def options_of(dataset: tf.data.Dataset) -> tf.data.Options:
    return dataset._options_attr


def builder_here(is_portable: bool) -> Callable[[Callable[[], tf.data.Dataset]], tf.data.Dataset]:
    """Builds a pipeline later on. A portable one is built where we are now, which may be a remote
    host or a traced function. Any other is built eagerly, in this process."""
    graph = ops.get_default_graph() if is_portable and not tf.executing_eagerly() else None
    device = context.context().device_name if is_portable else None

    def built(build: Callable[[], tf.data.Dataset]) -> tf.data.Dataset:
        if graph:
            with graph.as_default():
                return build()
        with tf.init_scope(), tf.device(None), tf.device(device):
            return build()

    return built


class CountingIterator(iterator_ops.OwnedIterator):
    """Counts the elements that Python takes from it, until something else may have moved it. Its
    checkpoints can hold a note."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        with ops.colocate_with(dataset._variant_tensor):
            super().__init__(dataset)
        self._has_failed = self._is_reading = False

    _taken: int | None

    def _before_use(self) -> None:
        raise NotImplementedError

    def _end(self) -> None:
        raise NotImplementedError

    def _rest(self, taken: int) -> tf.data.Dataset | None:
        """Returns the elements after that many, if there is a way to them."""
        raise NotImplementedError

    def _note(self) -> str:
        raise NotImplementedError

    def _restore(self, note: str | None, load: Callable[[], Any]) -> Any:
        raise NotImplementedError

    def _read_instead(self, dataset: tf.data.Dataset) -> None:
        if dataset is not self._dataset:
            self._create_iterator(dataset)

    def _drop_pipeline(self) -> None:
        self._create_iterator(tf.data.Dataset.take(self._dataset, 0))

    def _next_internal(self) -> Any:
        self._before_use()
        if self._taken is None or not tf.executing_eagerly():
            self._taken = None
            return super()._next_internal()
        self._taken, self._has_failed = self._taken + self._has_failed, False
        if self._is_reading and (rest := self._rest(self._taken)) is not None:
            self._create_iterator(rest)  # Ctrl-C may have dropped an element on its way to us
        self._is_reading = True
        try:
            element = super()._next_internal()
        except tf.errors.OutOfRangeError:
            self._is_reading = False
            self._end()
            raise
        except tf.errors.OpError as error:
            self._is_reading = is_interrupt(error)
            self._has_failed = not self._is_reading
            raise
        self._taken, self._is_reading = self._taken + 1, False
        return element

    @property
    def _type_spec(self) -> Any:
        self._before_use()
        self._taken = None  # it is on its way into a tf.function
        return super()._type_spec

    def get_next_as_optional(self) -> Any:
        self._before_use()
        self._taken = None
        return super().get_next_as_optional()

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        """Saves the iterator together with a note of its pass.

        The note is one more part of the state, since a key of its own would fail older files.
        """
        state = super()._serialize_to_tensors()["_STATE"]
        if tf.executing_eagerly():
            with tf.device("CPU"):
                note = tf.raw_ops.OptionalFromValue(components=[self._note()])
                state = tf.stack([*tf.unstack(state), note])
        return {"_STATE": state}

    def _restore_from_tensors(self, restored_tensors: dict[str, tf.Tensor]) -> Any:
        state, note, load = restored_tensors["_STATE"], None, super()._restore_from_tensors
        if not tf.executing_eagerly():
            return load(restored_tensors)
        with tf.device("CPU"), suppress(tf.errors.InvalidArgumentError):
            *parts, last = tf.unstack(state)
            (text,) = tf.raw_ops.OptionalGetValue(
                optional=last, output_types=[tf.string], output_shapes=[[]]
            )
            state, note = tf.stack(parts), text.numpy().decode()
        return self._restore(note, lambda: load({"_STATE": state}))


def watch(iterator: Any, progress: Progress) -> None:
    """Makes a strategy's iterator keep `progress` up to date."""
    iterator._progress, iterator.__class__ = progress, _watching(iterator.__class__)


@cache
def _watching(kind: Any) -> type:
    class Watched(kind, Closable):
        def get_next(self, name: str | None = None) -> Any:
            self._check_open()
            try:
                element = super().get_next(name)
            except tf.errors.OutOfRangeError:
                self._progress.end()
                raise
            given = self._progress.given if tf.executing_eagerly() else None
            self._progress.reach(None if given is None else given + 1)
            return element

        def get_next_as_optional(self) -> Any:
            self._check_open()
            self._progress.reach(None)
            return super().get_next_as_optional()

        @property
        def _type_spec(self) -> Any:
            self._check_open()
            self._progress.reach(None)
            return super()._type_spec

        def _release(self) -> None:
            self._progress.close()
            self._iterators: list[Any] = []

    return Watched


def sources(dataset: Any) -> Iterator[Any]:
    """Returns the dataset and all that it is made from, as far as tf.data keeps track."""
    if isinstance(dataset, tf.data.Dataset):
        yield dataset
        for each in [dataset._parent] if hasattr(dataset, "_parent") else dataset._inputs():
            yield from sources(each)
