"""The count of a PyTorch dataset's passes, in memory that a DataLoader's workers share."""

from typing import Any, NamedTuple

import torch

_MAX_WORKERS = 1024


class Mark(NamedTuple):
    """A cursor as numbers."""

    epoch: int
    step: int = 0
    is_loaded: int = False  # so it is in the loaded state's own chain
    is_stated: int = False  # by `set_epoch`, since the last pass began


class _Number:
    def __init__(self, place: int) -> None:
        self._place = place

    def __get__(self, marks: Any, owner: type) -> int:
        return int(marks.numbers.numpy()[self._place])

    def __set__(self, marks: Any, value: int) -> None:
        marks.numbers.numpy()[self._place] = value


class SharedMarks:
    _NEXT, _CURRENT = slice(0, 4), slice(4, 8)
    current_id = _Number(8)  # of the pass that has begun, or 0
    workers = _Number(9)  # that read it
    finished_id = _Number(10)  # A worker may finish a pass after the loop has left it for another.
    holds_epoch = _Number(11)
    loads = _Number(12)  # of states

    def __init__(self) -> None:
        self.numbers = torch.zeros(13, dtype=torch.int64).share_memory_()
        self.turns = torch.zeros(_MAX_WORKERS, dtype=torch.int64).share_memory_()  # as loaded

    @property
    def has_begun(self) -> bool:
        return self.current_id != 0

    @property
    def is_finished(self) -> bool:
        return self.has_begun and self.current_id == self.finished_id

    @property
    def next(self) -> Mark:
        if self.is_finished:
            return Mark(self.current.epoch + (not self.holds_epoch))
        return Mark(*self.numbers[self._NEXT].tolist())

    @property
    def current(self) -> Mark:
        return Mark(*self.numbers[self._CURRENT].tolist())

    @property
    def start(self) -> Mark:
        """Returns the mark of the pass that has begun, or else of the next."""
        return self.current if self.has_begun else self.next

    def begin(self, mark: Mark, pass_id: int, workers: int) -> None:
        """Records that a pass has begun.

        Workers read these as they are written, so their order matters.
        """
        self.numbers.numpy()[self._NEXT] = mark
        self.finished_id = 0
        self.numbers.numpy()[self._CURRENT] = mark
        self.current_id, self.workers = pass_id, workers

    def move_on(self, mark: Mark) -> None:
        if not self.holds_epoch:
            self.numbers.numpy()[self._NEXT] = mark

    def restart(self, mark: Mark) -> None:
        self.numbers.numpy()[self._NEXT] = mark
        self.current_id = self.workers = self.finished_id = 0
