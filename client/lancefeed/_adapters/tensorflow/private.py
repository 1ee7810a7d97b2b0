"""Every use of TensorFlow's private API, apart from the graph transport's RPC ops."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops, iterator_ops, map_op
from tensorflow.python.eager import context
from tensorflow.python.framework import ops


def global_seed() -> int | None:
    return context.global_seed()


def map_inline(
    dataset: tf.data.Dataset, function: Callable[..., Any], parallel_calls: int = 0
) -> tf.data.Dataset:
    """`map`, with the function's ops run one by one on the calling thread.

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
    """For use under `map_inline`. All the pipelines that call it share one trace."""

    def inline(*arguments: Any) -> Any:
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            return function(*arguments)

    return tf.function(inline, autograph=False)


class LazyDataset(dataset_ops.DatasetV2):
    """A dataset whose pipeline is traced when it is first needed, so that chains are cheap."""

    _options_attr: tf.data.Options

    def __init__(
        self,
        build: Callable[[], tf.data.Dataset],
        options: tf.data.Options,
        is_portable: bool,
        batch_rows: int | None,
    ) -> None:
        """A portable pipeline is built where the dataset was made, which may be a remote host or
        a traced function. Any other is built eagerly, here, and keeps its count of epochs."""
        super().__init__(None)
        self._build_pipeline = build
        self._batch_rows = batch_rows
        self._is_iterating = False
        self._has_other_readers = False  # such as a `map` of it, whose iterators we do not see
        self._is_traced = is_portable and not tf.executing_eagerly()
        self._device = context.context().device_name if is_portable else None
        self._options_attr = self._options_attr.merge(options)
        self._options_attr._set_mutable(False)

    @cached_property
    def _pipeline(self) -> tf.data.Dataset:
        if self._is_traced:
            with self._graph.as_default():
                return self._build_pipeline()
        with tf.init_scope(), tf.device(None), tf.device(self._device):
            return self._build_pipeline()

    @property
    def _variant_tensor(self) -> tf.Tensor:
        # Keras's automatic sharding looks for a Batch op, and checkpoints forbid adding one.
        if self._batch_rows and sys._getframe(1).f_code.co_name == "compute_batch_size":
            return tf.data.Dataset.range(0).batch(self._batch_rows)._variant_tensor
        self._has_other_readers |= not self._is_iterating
        return self._pipeline._variant_tensor

    @contextmanager
    def _iterating(self) -> Iterator[None]:
        self._is_iterating = True
        try:
            with ops.colocate_with(self._variant_tensor):
                yield
        finally:
            self._is_iterating = False

    @property
    def element_spec(self) -> Any:
        return self._pipeline.element_spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return []


class CountingIterator(iterator_ops.OwnedIterator):
    """Counts the elements that Python takes from it, until something else may have moved it."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        super().__init__(dataset)
        self._taken: int | None = 0
        self._has_failed = self._is_reading = False

    def _rest(self, taken: int) -> tf.data.Dataset | None:
        """The elements after that many, if there is a way to them."""
        return None

    def _next_internal(self) -> Any:
        if self._taken is None or not tf.executing_eagerly():
            self._taken = None
            return super()._next_internal()
        self._taken, self._has_failed = self._taken + self._has_failed, False
        if self._is_reading and (rest := self._rest(self._taken)) is not None:
            self._create_iterator(rest)  # Ctrl-C may have dropped an element on its way to us
        self._is_reading = True
        try:
            element = super()._next_internal()
        except tf.errors.OpError as error:
            self._is_reading = "Ctrl-C" in error.message
            self._has_failed = not (
                self._is_reading or isinstance(error, tf.errors.OutOfRangeError)
            )
            raise
        self._taken, self._is_reading = self._taken + 1, False
        return element

    @property
    def _type_spec(self) -> Any:
        self._taken = None  # it is on its way into a tf.function
        return super()._type_spec

    def get_next_as_optional(self) -> Any:
        self._taken = None
        return super().get_next_as_optional()

    def _restore_from_tensors(self, restored_tensors: Any) -> Any:
        self._taken = None
        self._dataset._has_other_readers = True  # a checkpoint holds the count of passes
        return super()._restore_from_tensors(restored_tensors)


def sources(dataset: Any) -> Iterator[Any]:
    """The dataset and all that it is made from, as far as tf.data keeps track."""
    if isinstance(dataset, tf.data.Dataset):
        yield dataset
        for each in dataset._inputs():
            yield from sources(each)
