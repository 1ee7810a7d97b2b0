"""Every use of TensorFlow's private API, apart from the RPC ops in `_rpc_ops`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops, map_op
from tensorflow.python.eager import context


def global_seed() -> int | None:
    return context.global_seed()


def map_inline(
    dataset: tf.data.Dataset, function: Callable[..., Any], parallel_calls: int = 1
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
    if parallel_calls == 1:
        return map_op._MapDataset(dataset, traced, force_synchronous=True, **options)
    return map_op._ParallelMapDataset(
        dataset, traced, parallel_calls, True, use_unbounded_threadpool=True, **options
    )


class LazyDataset(dataset_ops.DatasetV2):
    """A dataset whose pipeline is traced when it is first needed, so that chains are cheap."""

    _options_attr: tf.data.Options

    def __init__(
        self, build: Callable[[], tf.data.Dataset], options: tf.data.Options, is_portable: bool
    ) -> None:
        """A portable pipeline is built where the dataset was made, which may be a remote host or
        a traced function. Any other is built eagerly, here, and keeps its count of epochs."""
        super().__init__(None)
        self._build_pipeline = build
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
        return self._pipeline._variant_tensor

    @property
    def element_spec(self) -> Any:
        return self._pipeline.element_spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return []
