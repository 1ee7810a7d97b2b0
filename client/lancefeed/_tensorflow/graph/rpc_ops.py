"""TensorFlow's built-in RPC ops. All use of them is here."""

import hashlib
from collections.abc import Sequence
from types import ModuleType

import tensorflow as tf

from lancefeed_wire.errors import FINAL_CODES

_CONTAINER = "lancefeed"


def load() -> ModuleType:
    try:
        from tensorflow.distribute.experimental.rpc.kernels import gen_rpc_ops
    except ImportError:
        raise ValueError(
            f'transport="graph" needs the RPC ops, which this TensorFlow ({tf.__version__}) '
            'lacks: install the standard tensorflow package, or use transport="stream"'
        ) from None
    return gen_rpc_ops


def shared_variable(
    purpose: str, addresses: Sequence[str], dtype: tf.DType, shape: Sequence[int]
) -> tf.Tensor:
    """The handle of a variable that belongs to whichever process runs the graph."""
    name = _name(purpose, addresses)
    return tf.raw_ops.VarHandleOp(dtype=dtype, shape=shape, container=_CONTAINER, shared_name=name)


def clients(addresses: Sequence[str]) -> tf.Tensor:
    """A client for each address, made once in each process.

    Making one again would destroy the first under its users, and each holds several threads.
    """
    variable = shared_variable("clients", addresses, tf.resource, [len(addresses)])
    name = _name("clients", addresses)

    def create() -> tf.Tensor:
        made = [load().rpc_client(f"dns:///{a}", 0, shared_name=name)[0] for a in addresses]
        with tf.control_dependencies([assign(variable, tf.stack(made))]):
            return tf.constant(True)

    def create_alone() -> tf.Tensor:
        mutex = tf.raw_ops.MutexV2(container=_CONTAINER, shared_name=name)
        lock = tf.raw_ops.MutexLock(mutex=mutex)
        with tf.control_dependencies([lock]):
            done = tf.cond(is_set(variable), lambda: tf.constant(True), create)
        with tf.control_dependencies([done]):
            released = tf.raw_ops.ConsumeMutexLock(mutex_lock=tf.identity(lock))
        with tf.control_dependencies([released]):
            return tf.identity(done)

    ready = tf.cond(is_set(variable), lambda: tf.constant(True), create_alone)
    with tf.control_dependencies([ready]):
        return read(variable, tf.resource)


def call(
    client: tf.Tensor, method: str, arguments: list[tf.Tensor], results: int, seconds: float
) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
    """The status code, its message, and scalar strings. Raises if retrying could not help."""
    ops = load()
    future, deleter = ops.rpc_call(client, method, arguments, int(seconds * 1000))
    code, message = ops.rpc_check_status(future)
    code, message = tf.reshape(code, []), tf.reshape(message, [])
    values = []
    if results:
        settled = tf.constant([0, *(final.value[0] for final in FINAL_CODES)], tf.int64)
        values = tf.cond(
            tf.reduce_any(settled == code),
            lambda: [tf.reshape(v, []) for v in ops.rpc_get_value(future, [tf.string] * results)],
            lambda: [tf.constant(b"")] * results,
        )
    with tf.control_dependencies([code, *values]):
        deleted = ops.delete_rpc_future_resource(future, deleter)
    with tf.control_dependencies([deleted]):
        return tf.identity(code), message, values


def sleep(seconds: tf.Tensor) -> tf.Tensor:
    one = tf.data.Dataset.range(1)
    variant = tf.raw_ops.SleepDataset(
        input_dataset=tf.data.experimental.to_variant(one),
        sleep_microseconds=tf.cast(seconds * 1e6, tf.int64),
        output_types=[tf.int64],
        output_shapes=[[]],
    )
    return tf.data.experimental.from_variant(variant, one.element_spec).get_single_element()


def is_set(variable: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.VarIsInitializedOp(resource=variable)


def read(variable: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.raw_ops.ReadVariableOp(resource=variable, dtype=dtype)


def assign(variable: tf.Tensor, value: tf.Tensor) -> tf.Operation:
    return tf.raw_ops.AssignVariableOp(resource=variable, value=value)


def _name(purpose: str, addresses: Sequence[str]) -> str:
    return f"{purpose}_{hashlib.blake2b(','.join(addresses).encode(), digest_size=8).hexdigest()}"
