"""Tells a pipeline the pass and the step at which its next iterator starts.

An iterator that is not told, such as one inside a `tf.function` or a `zip`, takes the next pass.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from cachetools import LRUCache

from lancefeed._adapters.tensorflow import rpc_ops
from lancefeed._adapters.tensorflow.start import Start

_names = (f"steering {number}" for number in itertools.count())
_NONE = -1
_REMEMBERED_PASSES = 4096


class Steering:
    """Tells a pipeline of the stream transport where its next pass starts."""

    def __init__(self, start: Start) -> None:
        self.start = start
        self._told: tuple[int, int] | None = None
        self._restored: tuple[int, int] | None = None  # an offset and a step
        self._offset = 0
        self._given: LRUCache[int, tuple[int, int]] = LRUCache(_REMEMBERED_PASSES)

    def steer(self, position: tuple[int, int]) -> None:
        self._told = position

    def prepare(self) -> None:
        """Sets the position for a reader that Python cannot observe."""

    def catch_up(self) -> None:
        """Counts the passes that such readers have begun."""

    @property
    def offset(self) -> int:
        """Returns how far the latest pass is from the pipeline's own count, which is what a
        checkpoint holds."""
        return self._offset

    @contextmanager
    def restoring(self, offset: int, step: int) -> Iterator[None]:
        self._told, self._restored = None, (offset, step)
        try:
            yield
        finally:
            self._restored = None

    def position(self, counted: tf.Tensor) -> tf.Tensor:
        """Returns the pass and the step, where the pipeline has counted up to that pass."""
        return tf.numpy_function(self._position, [counted], tf.int64, stateful=False)

    def _position(self, count: np.ndarray) -> np.ndarray:
        counted, run = int(count), self.start.run
        found, self._told = self._told, None
        if self._restored:
            found = counted + self._restored[0], self._restored[1]
        elif not found and run.passes_differ and counted in self._given:
            found = self._given[counted]  # a checkpoint of an iterator that is not ours
        elif not found:
            if not run.count.latest:  # such a checkpoint, in a new process
                run.catch_up(counted - 1)
            own, step = self.start.begin(is_seen=False)
            own.progress.lose_sight()
            found = own.start.pass_number, step
            run.check_hosts(own.start.whole_chain)
        run.catch_up(found[0])
        self._given[counted], self._offset = found, found[0] - counted
        return np.array(found, np.int64)


class _Values(NamedTuple):
    told: int = _NONE  # the next iterator's pass
    step: int = 0  # and its first step
    offset: int = 0
    opened: int = _NONE  # the latest pass


class GraphSteering(Steering):
    """A graph without Python reads a variable of this name, where its host has one. The pass is its
    own count plus an offset, so that the tasks of a tf.data service agree."""

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        self._name, self._is_set = next(_names), False

    def steer(self, position: tuple[int, int]) -> None:
        self._write(_Values(*position))

    def prepare(self) -> None:
        run, first = self.start.run, self.start.first_of_trainer()
        if self._read().told != _NONE and not first:
            return
        index, step = first or (run.upcoming, 0)
        if index or step or self._is_set:
            self.steer((run.pass_at(index).pass_number, step))
        else:
            self._write(_Values(), is_local=True)

    def catch_up(self) -> None:
        if (opened := self._read().opened) != _NONE:
            self.start.run.catch_up(opened)

    @property
    def offset(self) -> int:
        return self._read().offset

    @contextmanager
    def restoring(self, offset: int, step: int) -> Iterator[None]:
        self._write(_Values(step=step, offset=offset))
        yield
        self._write(self._read()._replace(step=0))

    def position(self, counted: tf.Tensor) -> tf.Tensor:
        variable = self._variable()

        def steered() -> tf.Tensor:
            told, step, offset, _ = tf.unstack(rpc_ops.read(variable, tf.int64), 4)
            offset = tf.where(told == _NONE, offset, told - counted)
            following = tf.stack([_NONE, 0, offset, counted + offset])
            with tf.control_dependencies([rpc_ops.assign(variable, following)]):
                return tf.stack([counted + offset, step])

        return tf.cond(rpc_ops.is_set(variable), steered, lambda: tf.stack([counted, 0]))

    def _read(self) -> _Values:
        if not self._is_set:
            return _Values()
        with tf.init_scope(), tf.device(None), tf.device("CPU"):
            return _Values(*rpc_ops.read(self._variable(), tf.int64).numpy().tolist())

    def _write(self, values: _Values, is_local: bool = False) -> None:
        """Writes the position, by default on every host of the cluster."""
        self._is_set = True
        others = [] if is_local else [each.name for each in tf.config.list_logical_devices("CPU")]
        for device in ("CPU", *others):
            with tf.init_scope(), tf.device(None), tf.device(device):
                rpc_ops.assign(self._variable(), tf.constant(values, tf.int64))

    def _variable(self) -> tf.Tensor:
        return rpc_ops.shared_variable(self._name, [], tf.int64, [len(_Values._fields)])
