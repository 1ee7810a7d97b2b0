"""Where a `LanceDataset`'s next pass starts while Keras's `fit` is running."""

import weakref
from collections.abc import Callable
from typing import Any

from lancefeed._adapters.tensorflow.private import sources
from lancefeed._adapters.tensorflow.start import Start
from lancefeed._integrations.keras.backup import as_backed_up, backed_up_epoch
from lancefeed._integrations.keras.fit import Fit, running_fit, steps_before
from lancefeed._position.count import Progress
from lancefeed._position.passes import Pass
from lancefeed._position.run import Run
from lancefeed_core.order.slice import Slice


def starts_in(fit: Fit) -> list["FitStart"]:
    found = (getattr(each, "_start", None) for each in (fit.data, *sources(fit.data)))
    return list(dict.fromkeys(start for start in found if isinstance(start, FitStart)))


class FitStart(Start):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.follows_keras = False  # also where `fit` starts at epoch 0 for a second time
        self.follows_table = False
        self._fit_call: Callable[[], Any] = lambda: None
        self._epochs_ahead = 0  # of that fit's
        self._backup: str | None = None

    @property
    def is_deferred(self) -> bool:
        return running_fit() is not None

    @property
    def is_trained_on(self) -> bool:
        return self._own_fit() is not None

    def settle(self) -> None:
        fit = running_fit()
        if not (fit and fit.backup):
            self._backup = None
        elif fit.backup != self._backup and fit.epoch is None and self in starts_in(fit):
            self._backup = fit.backup
            self.run = as_backed_up(self.run, fit, self.follows_table)

    def begin(self, is_seen: bool = True) -> tuple[Pass, int]:
        run, fit = self.run, running_fit()
        if fit is None:
            return run.begin(), 0
        if self not in starts_in(fit):
            return run.begin(run.upcoming), 0  # Keras leaves passes alike on all hosts.
        if fit.epoch is None:  # It is looking at the shapes.
            return Pass(run.pass_at(run.upcoming), Progress(None)), 0
        index, step = run.upcoming, 0
        if fit.call is not self._fit_call():
            self._fit_call = weakref.ref(fit.call)
            index, step = self.first_under(fit, fit.epoch)
            self._epochs_ahead = index - fit.epoch
        elif not fit.steps_per_epoch and not is_seen and not self._is_being_read:
            index = fit.epoch + self._epochs_ahead
        if self.follows_keras and not fit.steps_per_epoch and is_seen:
            index = fit.epoch
        if self.follows_keras and run.is_stated:
            return run.begin_at(run.origin.at_epoch(0).passes_later(index)), step
        return run.begin(index), step

    def first_of_trainer(self) -> tuple[int, int] | None:
        fit = self._own_fit()
        if not fit or fit.epoch is not None:
            return None
        return self.first_under(fit, backed_up_epoch(fit.backup) if fit.backup else 0)

    def first_under(self, fit: Fit, epoch: int) -> tuple[int, int]:
        """Returns the index of the pass and the step at which that epoch of `fit` starts."""
        chain, epoch = self.run.origin.rest, epoch or fit.initial_epoch
        is_skipping = any(isinstance(stage, Slice) and stage.start for stage in chain.stages[-1:])
        is_placed = self.run.stated_epoch is not None or is_skipping
        if not self.follows_keras and (is_placed or not epoch):
            return self.run.upcoming, 0
        if fit.steps_per_epoch and not chain.order.batch:
            raise ValueError(
                "with steps_per_epoch, the dataset must count batches to start at a later epoch: "
                "call batch() on the LanceDataset, before any map()"
            )
        steps, cardinality = chain.order.steps, getattr(fit.data, "cardinality", None)
        known = cardinality() if callable(cardinality) else cardinality
        number, step = fit.position(epoch, steps, knows_length=bool(steps) and known == steps)
        return number, step - steps_before(self.run)

    def _own_fit(self) -> Fit | None:
        fit = running_fit()
        return fit if fit and self in starts_in(fit) else None

    @property
    def _is_being_read(self) -> bool:
        """Tells whether a pass is open.

        Then a pass that opens unseen is the next cycle of tf.data's own `repeat`.
        """
        latest = self.run.count.latest
        return bool(latest and latest.is_open)
