"""A call of Keras's `fit`, which tells neither its data nor its callbacks where it is."""

import os
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from lancefeed_core.arrays import ceil_div


@dataclass(frozen=True)
class Fit:
    data: Any = None
    steps_per_epoch: int | None = None  # as Keras really takes them
    epoch: int | None = None  # None until it has begun
    initial_epoch: int = 0  # as it was called
    backup: str | None = None  # the folder of its BackupAndRestore
    call: Any = None  # an object that only this call has

    def position(self, epoch: int, steps: int | None, knows_length: bool) -> tuple[int, int]:
        """The pass and the step at which that epoch starts, over data of that many steps."""
        if not self.steps_per_epoch:
            return epoch, 0
        if not steps:
            return 0, epoch * self.steps_per_epoch
        if knows_length:  # Keras cuts the epoch short in which such data runs out
            number, within = divmod(epoch, ceil_div(steps, self.steps_per_epoch))
            return number, within * self.steps_per_epoch
        return divmod(epoch * self.steps_per_epoch, steps)


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def running_fit() -> Fit | None:
    """From any thread, since tf.data opens passes on its own."""
    if not sys.modules.keys() & {"keras", "tf_keras"}:
        return None
    tops = sys._current_frames()
    del tops[threading.get_ident()]  # this frame would hold itself, and its callers' iterators
    for top in (sys._getframe(1), *tops.values()):
        for frame in (each for each in frames_from(top) if each.f_code.co_name == "fit"):
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            if package in ("keras", "tf_keras"):
                names = frame.f_locals
                steps, epoch = names.get("steps_per_epoch"), names.get("epoch")
                if steps and package == "keras":  # which rounds an epoch up to whole executions
                    at_once = getattr(names["self"], "steps_per_execution", 1)
                    steps = ceil_div(steps, at_once) * at_once
                call = names.get("epoch_iterator", names.get("data_handler"))
                initial, backup = names.get("initial_epoch", 0), _backup(names.get("callbacks"))
                return Fit(names.get("x"), steps, epoch, initial, backup, call)
    return None


def _backup(callbacks: Any) -> str | None:
    listed = getattr(callbacks, "callbacks", callbacks) or ()
    for callback in listed if isinstance(listed, list | tuple) else [listed]:
        if any(kind.__name__ == "BackupAndRestore" for kind in type(callback).__mro__):
            return os.fspath(callback.backup_dir)
    return None
