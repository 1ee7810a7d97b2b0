"""Where a dataset's next iterator starts: as Keras steers it, as stated, or as counted."""

import itertools
from dataclasses import dataclass, field

import tensorflow as tf

from lancefeed._adapters.keras_fit import Fit, running_fit
from lancefeed._adapters.tensorflow import rpc_ops
from lancefeed._adapters.tensorflow.private import sources
from lancefeed._chain.chain import Chain
from lancefeed._passes import Passes
from lancefeed_core.order.slice import Slice

_names = (f"steering {number}" for number in itertools.count())


def starts_in(fit: Fit) -> list["Start"]:
    found = (getattr(dataset, "_start", None) for dataset in sources(fit.data))
    return [start for start in found if isinstance(start, Start)]


@dataclass(eq=False)
class Steering:
    """A position from outside. A graph without Python reads it from a variable of this name."""

    name: str = field(default_factory=lambda: next(_names))
    position: tuple[int, int] | None = None  # the pass and the step
    moves_on: bool = False  # whether the iterator after the next one gets the next pass
    has_graph_readers: bool = False

    def steer(self, position: tuple[int, int] | None, moves_on: bool = False) -> None:
        self.position, self.moves_on = position, moves_on
        if self.has_graph_readers:
            for device in tf.config.list_logical_devices("CPU"):  # of every host in the cluster
                with tf.device(device.name):
                    value = tf.constant([*(position or (-1, 0)), moves_on], tf.int64)
                    rpc_ops.assign(self._variable(), value)

    def take(self) -> tuple[int, int] | None:
        position = self.position
        if position and self.moves_on:
            self.position = position[0] + 1, 0
        return position

    def take_in_graph(self, otherwise: tf.Tensor) -> tf.Tensor:
        variable = self._variable()

        def take() -> tf.Tensor:
            number, step, moves_on = tf.unstack(rpc_ops.read(variable, tf.int64), 3)
            following = tf.stack([number + moves_on, step * (1 - moves_on), moves_on])
            with tf.control_dependencies([rpc_ops.assign(variable, following)]):
                return tf.where(number < 0, otherwise, tf.stack([number, step]))

        return tf.cond(rpc_ops.is_set(variable), take, lambda: otherwise)

    def _variable(self) -> tf.Tensor:
        return rpc_ops.shared_variable(self.name, [], tf.int64, [3])


@dataclass(frozen=True, eq=False)
class Start:
    chain: Chain
    passes: Passes
    steering: Steering

    def position(self, number: int) -> tuple[int, int]:
        """The pass and the step for an iterator that would start pass `number`."""
        self.notice(number)
        return self.steering.take() or (number, 0)

    def position_in_graph(self, number: tf.Tensor) -> tf.Tensor:
        return self.steering.take_in_graph(tf.stack([number, 0]))

    def notice(self, number: int) -> None:
        """Warns if counting passes is about to mislead."""
        chain, fit = self.chain, running_fit()
        if fit is None or self not in starts_in(fit):
            self.passes.begin(number)
            return
        is_placed = chain.epoch is not None or any(
            isinstance(stage, Slice) and stage.start for stage in chain.stages
        )
        if is_placed or self.steering.position or fit.first_epoch is None:
            return
        if fit.first_epoch and (chain.varies_by_epoch or fit.steps_per_epoch):
            self.passes.family.warn(
                "fit() starts after its first epoch, but the dataset does not know that, and may "
                "repeat batches that were trained on. Add `callbacks=[ds.keras_callback()]`"
            )
        else:
            self.passes.begin(number)
