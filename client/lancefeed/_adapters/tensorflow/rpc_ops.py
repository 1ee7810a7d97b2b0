"""TensorFlow's built-in RPC ops. All use of them is here."""

import hashlib
import os
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NamedTuple

import tensorflow as tf
from grpc import StatusCode

from lancefeed_wire import errors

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
    """Returns the handle of a variable that belongs to whichever process runs the graph."""
    name = _name(purpose, addresses)
    return tf.raw_ops.VarHandleOp(dtype=dtype, shape=shape, container=_CONTAINER, shared_name=name)


class Reply(NamedTuple):
    code: tf.Tensor
    is_final: tf.Tensor  # whether it is a failure that retrying could not help
    message: tf.Tensor
    values: tuple[tf.Tensor, ...]  # scalar strings


class Clients:
    """A client for each address, and how much it is doubted, made once in each process.

    Making a client destroys any other with its target, so each address has two targets in turn.
    """

    def __init__(self, addresses: Sequence[str]) -> None:
        _bypass_proxies(addresses)
        self._name = _name("clients", addresses)
        self._targets = [[f"dns:///{a}?slot={slot}" for slot in range(2)] for a in addresses]
        self._slots = shared_variable("slots", addresses, tf.int64, [len(addresses)])
        self._handles = shared_variable("clients", addresses, tf.resource, [len(addresses)])
        doubts = shared_variable("doubts", addresses, tf.int64, [len(addresses)])

        def create() -> tf.Tensor:
            made = tf.stack([self._create(first) for first, _ in self._targets])
            zeros = tf.zeros(len(addresses), tf.int64)
            with tf.control_dependencies([assign(self._handles, made), assign(self._slots, zeros)]):
                cleared = assign(doubts, zeros)
            with tf.control_dependencies([cleared]):
                return tf.constant(True)

        def unless_made(make: Callable[[], tf.Tensor]) -> tf.Tensor:
            return tf.cond(is_set(doubts), lambda: tf.constant(True), make)

        ready = unless_made(lambda: self._locked(lambda: unless_made(create)))
        with tf.control_dependencies([ready]):
            self._doubts = tf.identity(doubts)

    def doubt(self, worker: tf.Tensor) -> tf.Tensor:
        return read(self._doubts, tf.int64)[worker]

    def set_doubt(self, worker: tf.Tensor, doubt: tf.Tensor) -> tf.Operation:
        return tf.raw_ops.ResourceScatterUpdate(
            resource=self._doubts, indices=worker, updates=doubt
        )

    def lessen_doubt(self, worker: tf.Tensor) -> tf.Operation:
        one = tf.constant(1, tf.int64)
        return tf.raw_ops.ResourceScatterSub(resource=self._doubts, indices=worker, updates=one)

    def renew(self, worker: tf.Tensor) -> tf.Tensor:
        def create() -> tf.Tensor:
            is_own = tf.range(len(self._targets), dtype=tf.int64) == worker
            slots = (read(self._slots, tf.int64) + tf.cast(is_own, tf.int64)) % 2
            made = self._create(tf.gather(self._targets, worker)[slots[worker]])
            count = len(self._targets)
            choices = tf.stack([*tf.unstack(read(self._handles, tf.resource), count), made])
            handles = [
                choices[index] for index in tf.unstack(tf.where(is_own, count, tf.range(count)))
            ]
            done = [assign(self._slots, slots), assign(self._handles, tf.stack(handles))]
            with tf.control_dependencies(done):
                return tf.constant(True)

        return self._locked(create)

    def call(
        self,
        worker: tf.Tensor,
        method: str,
        arguments: list[tf.Tensor],
        results: int,
        seconds: float,
        raises: bool,
    ) -> Reply:
        """Calls one method of a worker. With `raises`, a final failure is an error of the op."""
        ops = load()
        client = read(self._handles, tf.resource)[worker]
        future, deleter = ops.rpc_call(client, method, arguments, int(seconds * 1000))
        code, message = ops.rpc_check_status(future)
        code, message = tf.reshape(code, []), tf.reshape(message, [])
        is_final = tf.cond(code == 0, lambda: tf.constant(False), lambda: _is_final(code, message))
        values = []
        if results:
            values = tf.cond(
                (code == 0) | (is_final & raises),
                lambda: [
                    tf.reshape(v, []) for v in ops.rpc_get_value(future, [tf.string] * results)
                ],
                lambda: [tf.constant(b"")] * results,
            )
        with tf.control_dependencies([code, *values]):
            deleted = ops.delete_rpc_future_resource(future, deleter)
        with tf.control_dependencies([deleted]):
            return Reply(tf.identity(code), is_final, message, tuple(values))

    def _create(self, target: tf.Tensor | str) -> tf.Tensor:
        return load().rpc_client(target, 0, shared_name=self._name)[0]

    def _locked(self, work: Callable[[], tf.Tensor]) -> tf.Tensor:
        mutex = tf.raw_ops.MutexV2(container=_CONTAINER, shared_name=self._name)
        lock = tf.raw_ops.MutexLock(mutex=mutex)
        with tf.control_dependencies([lock]):
            done = work()
        with tf.control_dependencies([done]):
            released = tf.raw_ops.ConsumeMutexLock(mutex_lock=tf.identity(lock))
        with tf.control_dependencies([released]):
            return tf.identity(done)


def _is_final(code: tf.Tensor, message: tf.Tensor) -> tf.Tensor:
    """Tells whether a failure is final, by the same rules as `errors.error_of`."""
    has_final_code = tf.reduce_any(code == [final.value[0] for final in errors.FINAL_CODES])
    is_broken, is_too_large = (
        tf.strings.regex_full_match(message, f"(?s).*({pattern}).*")
        for pattern in (errors.BROKEN_LINK, errors.REFUSED_ON_THE_WAY)
    )
    return is_too_large | (has_final_code & ~(is_broken & (code == StatusCode.INTERNAL.value[0])))


def _bypass_proxies(addresses: Sequence[str]) -> None:
    """Exempts the workers from the environment's proxies.

    The ops' channels obey the proxy variables, and only another variable can exempt a host.
    """
    if any(map(os.environ.get, ["grpc_proxy", "https_proxy", "http_proxy"])):
        exempt = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
        hosts = [address.rpartition(":")[0].strip("[]") for address in addresses]
        names = dict.fromkeys(filter(None, [*exempt.split(","), *hosts]))
        os.environ["no_grpc_proxy"] = ",".join(names)  # noqa: SIM112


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
