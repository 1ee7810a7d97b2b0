"""Keeps a dataset's position in step with Keras's epoch."""

import sys
from typing import Any

import keras

from lancefeed._adapters.keras_fit import Fit, running_fit
from lancefeed._adapters.tensorflow.start import Start, starts_in


def epoch_callback(start: Start) -> Any:
    """Keras 3 takes a callback of Keras 2, `tf_keras`, but not the other way round."""
    base = sys.modules.get("tf_keras", keras).callbacks.Callback
    return type("EpochCallback", (_Steers, base), {})(start)


class _Steers:
    def __init__(self, start: Start) -> None:
        super().__init__()
        self._own = start
        self._starts = [start]
        self._fit = Fit()
        self._has_begun = False
        _check(start)

    def on_train_begin(self, logs: Any = None) -> None:
        self._fit, self._has_begun = running_fit() or self._fit, False
        found = starts_in(self._fit)  # `fit` may have been given a split of ours, for one
        self._starts = found if found and self._own not in found else [self._own]
        distribution = keras.distribution.distribution()
        is_sharding = (
            distribution and distribution.auto_shard_dataset and distribution._is_multi_process
        )
        for start in self._starts:
            _check(start)
            if is_sharding and start.chain.split:
                raise ValueError(
                    "keras.distribution would shard a dataset that is already split, and drop the "
                    "rest of it: leave split() out, or pass auto_shard_dataset=False"
                )
            if self._fit.steps_per_epoch and not start.chain.order.batch:
                raise ValueError(
                    "with steps_per_epoch, keras_callback() counts batches: call batch() on the "
                    "LanceDataset, before any map()"
                )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        for start in self._starts:
            if not self._fit.steps_per_epoch:
                start.steering.steer((epoch, 0))
            elif not self._has_begun:  # Keras keeps its iterator from epoch to epoch
                start.steering.steer(self._position(start, epoch), moves_on=True)
        self._has_begun = True

    def on_train_end(self, logs: Any = None) -> None:
        for start in self._starts:
            start.steering.steer(None)

    def _position(self, start: Start, epoch: int) -> tuple[int, int]:
        steps, data = start.chain.order.steps, self._fit.data
        knows_length = bool(steps) and hasattr(data, "cardinality") and data.cardinality() == steps
        return self._fit.position(epoch, steps, knows_length)


def _check(start: Start) -> None:
    chain = start.chain
    if chain.stages_before_resume is not None or chain.order.first_epoch:
        raise ValueError(
            "keras_callback() sets the position itself: leave resume() and epoch() out"
        )
