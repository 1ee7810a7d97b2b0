"""Keeps a dataset's position in step with Keras's epoch."""

import sys
from typing import Any

import keras

from lancefeed._adapters.keras_fit import Fit, running_fit
from lancefeed._adapters.tensorflow.source import Source
from lancefeed._adapters.tensorflow.start import Start, starts_in


def epoch_callback(source: Source) -> Any:
    """Keras 3 takes a callback of Keras 2, `tf_keras`, but not the other way round."""
    base = sys.modules.get("tf_keras", keras).callbacks.Callback
    return type("EpochCallback", (_Steers, base), {})(source)


class _Steers:
    def __init__(self, source: Source) -> None:
        super().__init__()
        self._own, self._starts = source, [source.start]
        self._fit = Fit()
        self._has_begun = False
        _check(source.start)

    def on_train_begin(self, logs: Any = None) -> None:
        self._fit, self._has_begun = running_fit() or self._fit, False
        found = starts_in(self._fit)  # `fit` may have been given a split of ours, for one
        self._starts = found if found and self._own.start not in found else [self._own.start]
        distribution = keras.distribution.distribution()
        is_sharding = (
            distribution and distribution.auto_shard_dataset and distribution._is_multi_process
        )
        for start in self._starts:
            _check(start)
            if is_sharding and start.passes.chain.split:
                raise ValueError(
                    "keras.distribution would shard a dataset that is already split, and drop the "
                    "rest of it: leave split() out, or pass auto_shard_dataset=False"
                )
            start.follows_keras = True

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """A graph that a strategy reads cannot ask for Keras's epoch, so it is told."""
        own, fit = self._own, self._fit
        keeps_iterator = fit.steps_per_epoch and self._has_begun
        if own.in_graph and own.start in self._starts and not keeps_iterator:
            own.steering_of(own.passes.chain).steer(own.start.first_under(fit, epoch))
        self._has_begun = True

    def on_train_end(self, logs: Any = None) -> None:
        for start in self._starts:
            start.follows_keras = False


def _check(start: Start) -> None:
    chain = start.passes.chain
    if chain.stages_before_resume is not None or chain.order.first_epoch:
        raise ValueError(
            "keras_callback() sets the position itself: leave resume() and epoch() out"
        )
