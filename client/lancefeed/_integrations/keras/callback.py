"""Keeps a dataset's position in step with Keras's epoch."""

import sys
from typing import Any

import keras

from lancefeed._adapters.tensorflow.source import Source
from lancefeed._integrations.keras.fit import Fit, refuse_second_split, running_fit
from lancefeed._integrations.keras.start import FitStart, starts_in
from lancefeed._position.run import Run


def epoch_callback(start: FitStart, source: Source) -> Any:
    """Keras 3 takes a callback of Keras 2, `tf_keras`, but not the other way round."""
    base = sys.modules.get("tf_keras", keras).callbacks.Callback
    return type("EpochCallback", (_Steers, base), {})(start, source)


class _Steers:
    def __init__(self, start: FitStart, source: Source) -> None:
        super().__init__()
        self._own, self._source, self._starts = start, source, [start]
        self._fit = Fit()
        self._has_begun = False
        _check(start.run)

    def on_train_begin(self, logs: Any = None) -> None:
        self._fit, self._has_begun = running_fit() or self._fit, False
        found = starts_in(self._fit)  # `fit` may have been given a split of ours, for one
        self._starts = found if found and self._own not in found else [self._own]
        for start in self._starts:
            _check(start.run)
            if start.run.start.chain.split:
                refuse_second_split()
            start.follows_keras = True

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Tells the dataset the epoch that begins.

        A graph that a strategy reads cannot ask for Keras's epoch, so it is told.
        """
        own, fit = self._own, self._fit
        keeps_iterator = fit.steps_per_epoch and self._has_begun
        if self._source.in_graph and own in self._starts and not keeps_iterator:
            self._source.steering_of(own.run.origin).steer(own.first_under(fit, epoch))
        self._has_begun = True

    def on_train_end(self, logs: Any = None) -> None:
        for start in self._starts:
            start.follows_keras = False


def _check(run: Run) -> None:
    if run.is_resumed or run.start.order.first_epoch:
        raise ValueError(
            "keras_callback() sets the position itself: leave resume() and epoch() out"
        )
