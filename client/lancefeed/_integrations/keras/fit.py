"""A call of Keras's `fit`, which tells neither its data nor its callbacks where it is."""

import os
import sys
import threading
from dataclasses import dataclass
from types import FrameType
from typing import Any

from lancefeed._integrations.private import frames_from, gone, package_of
from lancefeed._position.run import Run
from lancefeed_core.arrays import ceil_div

_LOCAL_NAMES = ("x", "steps_per_epoch", "epoch", "initial_epoch", "callbacks")
_ITERATOR_NAMES = {"keras": "epoch_iterator", "tf_keras": "data_handler"}


@dataclass(frozen=True)
class Fit:
    data: Any = None
    steps_per_epoch: int | None = None  # as Keras really takes them
    epoch: int | None = None  # None until it has begun
    initial_epoch: int = 0  # as it was called
    backup: str | None = None  # the folder of its BackupAndRestore
    call: Any = None  # an object that only this call has

    def position(self, epoch: int, steps: int | None, knows_length: bool) -> tuple[int, int]:
        """Returns the pass and the step at which that epoch starts, over data of that many
        steps."""
        if not self.steps_per_epoch:
            return epoch, 0
        if not steps:
            return 0, epoch * self.steps_per_epoch
        if knows_length:  # Keras cuts the epoch short in which such data runs out
            number, within = divmod(epoch, ceil_div(steps, self.steps_per_epoch))
            return number, within * self.steps_per_epoch
        return divmod(epoch * self.steps_per_epoch, steps)


def steps_before(run: Run) -> int:
    """Counts the steps that Keras took before a run that follows its table was restored from a
    backup."""
    return run.start.change.steps_before if run.start.change and not run.is_resumed else 0


def running_fit() -> Fit | None:
    """Looks in all threads, since tf.data opens passes on its own."""
    if not sys.modules.keys() & _ITERATOR_NAMES:
        return None
    tops = sys._current_frames()
    del tops[threading.get_ident()]  # this frame would hold itself, and its callers' iterators
    for top in (sys._getframe(1), *tops.values()):
        for frame in (each for each in frames_from(top) if each.f_code.co_name == "fit"):
            package = package_of(frame)
            is_keras = package in _ITERATOR_NAMES
            if is_keras and isinstance(frame.f_locals.get("self"), sys.modules[package].Model):
                return _fit_in(frame, package)
    return None


def _fit_in(frame: FrameType, package: str) -> Fit:
    code, values = frame.f_code, frame.f_locals
    for name in (*_LOCAL_NAMES, _ITERATOR_NAMES[package]):
        if name not in (*code.co_varnames, *code.co_cellvars):
            raise gone(package, f"the variable {name} in Model.fit")
    steps = values["steps_per_epoch"]
    if steps and package == "keras":  # which rounds an epoch up to whole executions
        at_once = values["self"].steps_per_execution
        steps = ceil_div(steps, at_once) * at_once
    backup, call = _backup(values["callbacks"]), values.get(_ITERATOR_NAMES[package])
    return Fit(values["x"], steps, values.get("epoch"), values["initial_epoch"], backup, call)


def _backup(callbacks: Any) -> str | None:
    listed = getattr(callbacks, "callbacks", callbacks) or ()
    packages = sys.modules.keys() & _ITERATOR_NAMES
    kinds = tuple(sys.modules[package].callbacks.BackupAndRestore for package in packages)
    for callback in listed if isinstance(listed, list | tuple) else [listed]:
        if isinstance(callback, kinds):
            return os.fspath(callback.backup_dir)
    return None


def refuse_second_split() -> None:
    keras = sys.modules.get("keras")
    distribution = keras and keras.distribution.distribution()
    if distribution and distribution.auto_shard_dataset and distribution.num_data_shards > 1:
        raise ValueError(
            "keras.distribution would shard a dataset that is already split, and drop the rest of "
            "it: leave split() out, or pass auto_shard_dataset=False"
        )
