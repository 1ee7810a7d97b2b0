"""Where a dataset's next pass starts: as it is stated or counted, or as Keras's `fit` needs it."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lancefeed._adapters.keras_backup import as_backed_up, backed_up_epoch
from lancefeed._adapters.keras_fit import Fit, running_fit
from lancefeed._adapters.tensorflow.private import sources
from lancefeed._passes import Pass, Passes
from lancefeed_core.order.slice import Slice


def starts_in(fit: Fit) -> list["Start"]:
    found = (getattr(each, "_start", None) for each in (fit.data, *sources(fit.data)))
    return list(dict.fromkeys(start for start in found if isinstance(start, Start)))


class Start:
    def __init__(self, passes: Passes) -> None:
        self.passes = passes
        self.follows_keras = False  # also where `fit` starts at epoch 0 for a second time
        self.follows_table = False
        self._fit_call: Callable[[], Any] = lambda: None
        self._epochs_ahead = 0  # of that fit's
        self._backup: str | None = None

    def own_fit(self) -> Fit | None:
        """The one that trains on this dataset."""
        fit = running_fit()
        return fit if fit and self in starts_in(fit) else None

    def keep_to_backup(self) -> None:
        fit = running_fit()
        if not (fit and fit.backup):
            self._backup = None
        elif fit.backup != self._backup and fit.epoch is None and self in starts_in(fit):
            self._backup = fit.backup
            self.passes.chain = as_backed_up(self.passes.chain, fit, self.follows_table)

    def begin(self, is_seen: bool = True) -> tuple[Pass, int]:
        """The pass, and the step in it. One that Python does not see may never be read."""
        passes, fit = self.passes, running_fit()
        if fit is None:
            return passes.begin(), 0
        if self not in starts_in(fit):
            return passes.begin(passes.upcoming), 0  # Keras leaves passes alike on all hosts
        if fit.epoch is None:  # it is looking at the shapes
            return Pass(passes.chain.at_pass(passes.upcoming), None), 0
        index, step = passes.upcoming, 0
        if fit.call is not self._fit_call():
            self._fit_call = weakref.ref(fit.call)
            index, step = self.first_under(fit, fit.epoch)
            self._epochs_ahead = index - fit.epoch
        elif not fit.steps_per_epoch and not is_seen and not self._is_being_read:
            index = fit.epoch + self._epochs_ahead
        if self.follows_keras and not fit.steps_per_epoch and is_seen:
            index = fit.epoch
        if self.follows_keras and not passes.chain.counts_epochs and passes.chain.epoch is not None:
            return Pass(replace(passes.chain, epoch=None).at_pass(index), None), step
        return passes.begin(index), step

    def first_under(self, fit: Fit, epoch: int | None = None) -> tuple[int, int]:
        """The pass and the step for the epoch at which `fit` starts."""
        if epoch is None:
            epoch = (backed_up_epoch(fit.backup) if fit.backup else 0) or fit.initial_epoch
        chain = self.passes.chain
        is_placed = chain.epoch is not None or any(
            isinstance(stage, Slice) and stage.start for stage in chain.stages[-1:]
        )
        if not self.follows_keras and (is_placed or not epoch):
            return self.passes.upcoming, 0
        if fit.steps_per_epoch and not chain.order.batch:
            raise ValueError(
                "with steps_per_epoch, the dataset must count batches to start at a later epoch: "
                "call batch() on the LanceDataset, before any map()"
            )
        steps, cardinality = chain.order.steps, getattr(fit.data, "cardinality", None)
        known = cardinality() if callable(cardinality) else cardinality
        number, step = fit.position(epoch, steps, knows_length=bool(steps) and known == steps)
        return number, step - chain.steps_before

    @property
    def _is_being_read(self) -> bool:
        """Then a pass that opens unseen is the next cycle of tf.data's own `repeat`."""
        return bool(self.passes.latest and self.passes.latest.is_open)
