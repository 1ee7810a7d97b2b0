"""Keeps the cursor of a PyTorch dataset or loader, also across a DataLoader's workers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from lancefeed._adapters.numpy import one_pass
from lancefeed._adapters.torch.iterator import Begun
from lancefeed._adapters.torch.marks import Mark, SharedMarks
from lancefeed._arguments import at_least
from lancefeed._position.count import Progress
from lancefeed._position.cursor import Cursor
from lancefeed._position.formats import opened
from lancefeed._position.resume import resumed
from lancefeed._position.run import Run
from lancefeed_core.order.repeat import ENDLESS_CYCLES
from lancefeed_core.order.slice import Slice


class Leeway(NamedTuple):
    """How a chain may differ from a state that it loads, as for `resume`."""

    allow_changes: bool = False
    follow: bool = False


class Reader(NamedTuple):
    """How one pass is read."""

    own_part: Callable[[Run], Run]  # gives this process its split
    told: Mark | None = None  # where a trainer needs it to start
    held_back: list[Any] | None = None  # the batches that a trainer fetches before it uses them
    as_objects: tuple[str, ...] = ()


@dataclass(eq=False)
class _Pass:
    mark: Mark
    id: int
    start: Cursor  # A worker's is at its own first step.
    stride: int  # A DataLoader takes one element from each worker in turn.
    progress: Progress
    held_back: list[Any] | None

    @property
    def steps_on(self) -> int:
        return (self.progress.given or 0) * self.stride


class Tracker:
    """A pass over a finite chain is followed by the next epoch, even if it was left early. One
    over an endless chain is followed by the rest. A peek at the first element moves nothing."""

    def __init__(self, run: Run, leeway: Leeway) -> None:
        self.run, self.leeway, self.marks = run, leeway, SharedMarks()
        self.passes = 0  # that this process has been asked for
        self._state: Mapping[str, Any] | None = None  # the last that was loaded
        self._loaded: Cursor | None = None
        self._is_loaded_for_pass = False
        self._pass: _Pass | None = None
        self._outer: _Pass | None = None  # which was under way when `_pass` began
        self._loads = self._turn = self._refused_id = 0
        self._move_to_origin()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pass": None, "_outer": None}

    @property
    def start(self) -> Cursor:
        """Returns the start of the pass that has begun, or else of the next."""
        self._forget_peek()
        return self._at(self.marks.start)

    @property
    def cursor(self) -> Cursor:
        """Returns the position after the elements that this process has given."""
        self._forget_peek()
        if self._outer and self._outer.progress.is_going and self._is_peeking:
            raise ValueError(
                "two passes over this loader are open, so it has two positions: close() one of them"
            )
        if self._pass:
            reached = self._pass.start.after(self._pass.steps_on)
            return reached.after(-len(self._pass.held_back or ()))
        if self._is_loaded_for_pass:
            return self._origin
        worker = get_worker_info()
        return self._at(self.marks.next).after(worker.id if worker else 0)

    @property
    def turn(self) -> int:
        """Returns this worker's next step, also past the end.

        The lowest is of the one to be asked next.
        """
        return self._turn + self._pass.steps_on if self._pass else self._turn or self.cursor.step

    def set_epoch(self, epoch: int, holds: bool = False) -> None:
        """Sets the epoch of the next pass.

        With `holds`, later passes have it too. Without, an endless chain takes no notice.
        """
        epoch = at_least(0, "the epoch", epoch)
        if self._origin.steps is None and not holds:
            return
        self._forget_peek()
        start = self.marks.start
        if start.epoch != epoch or self.marks.is_finished:
            start = Mark(epoch)
        self.restart(start._replace(is_stated=True))
        self.marks.holds_epoch = holds

    def restart(self, mark: Mark) -> None:
        self.marks.restart(mark)
        self._pass = self._outer = None

    def load(self, state: Mapping[str, Any]) -> None:
        self._state, self._loaded = state, self._resumed(state)
        self._move_to_origin()

    def load_for_pass(self, state: Mapping[str, Any]) -> None:
        """Takes a worker's own position, for the pass that is about to begin."""
        self._loaded, self._is_loaded_for_pass = self._resumed(state), True
        self._pass, self._outer, self._turn = None, None, state.get("turn", self._loaded.step)
        if worker := get_worker_info():
            self.marks.turns[worker.id] = self._turn

    def rebase(self, run: Run) -> None:
        """Moves the run to other versions. A loaded state keeps its own, unless it follows."""
        self.run = run
        if self._state is not None and self.leeway.follow:
            self._loaded = self._resumed(self._state)

    def replace_run(self, run: Run) -> None:
        self.run, self._state, self._loaded = run, None, None
        self._move_to_origin()

    def expect_pass(self) -> None:
        if self._loads != self.marks.loads:
            raise RuntimeError("call load_state_dict() before the persistent workers start")
        self.passes += 1

    def begin(self, reader: Reader) -> Begun:
        self._forget_peek()
        worker = get_worker_info()
        is_loaded, self._is_loaded_for_pass = self._is_loaded_for_pass, False
        pass_id = hash((worker.seed - worker.id if worker else 0, self.passes)) | 1
        mark = self._mark_of(pass_id, reader.told, is_loaded)._replace(is_stated=False)
        if not worker or worker.id == 0:
            self._check_countable(pass_id, is_told=bool(reader.told) or is_loaded)
            self._lead(mark, pass_id)
        start, stride = self._own_start(mark, is_loaded), worker.num_workers if worker else 1
        own = reader.own_part(self.run.only(start))
        progress = self.run.begin_at(own.start).progress
        if before := self._pass:
            progress.peeks_before = before.progress.peeks_before + 1 if self._is_peeking else 0
            self._outer = before if before.progress.is_open else self._outer
        self._pass = _Pass(mark, pass_id, start, stride, progress, reader.held_back)
        arrays = one_pass(own, own.start.then(Slice(0, stride)), reader.as_objects)
        return arrays, progress, partial(self._giving, self._pass)

    @property
    def _origin(self) -> Cursor:
        return self._loaded or self.run.origin

    @property
    def _is_peeking(self) -> bool:
        given = self._pass.progress.given if self._pass else None
        return given is not None and given <= 1

    def _mark_of(self, pass_id: int, told: Mark | None, is_loaded: bool) -> Mark:
        """Returns the mark at which this pass starts.

        Worker 0 moves the marks. Another one may come before it or after, so it reads the next mark
        first, and takes the current one if that turns out to be of its own pass.
        """
        mark, worker = self.marks.next, get_worker_info()
        if worker and worker.id and self.marks.current_id == pass_id:
            return self.marks.current
        if told:
            is_same_epoch = told.epoch == mark.epoch or self._origin.steps is None
            return mark._replace(step=told.step) if is_same_epoch else told
        if mark.is_stated:
            return mark
        if is_loaded:
            return Mark(self._origin.epoch, is_loaded=True)
        start = self._at(mark)
        is_over = bool(mark.step or start.change) and mark.step == start.steps
        return Mark(mark.epoch + 1) if is_over else mark

    def _own_start(self, mark: Mark, is_loaded: bool) -> Cursor:
        if is_loaded and self._origin.epoch == mark.epoch:
            return self._origin
        if not (worker := get_worker_info()):
            return self._at(mark)
        # A loader that has loaded a state goes on with the worker whose turn it was.
        first = int(self.marks.turns[: worker.num_workers].argmin()) if is_loaded else 0
        self._turn = mark.step + (worker.id - first) % worker.num_workers
        return self._at(mark).after(self._turn - mark.step)

    def _check_countable(self, pass_id: int, is_told: bool) -> None:
        marks, chain, last = self.marks, self.run.start.chain, self._pass
        is_counted = not (is_told or marks.holds_epoch)
        is_asked_again = get_worker_info() is not None and marks.current_id == pass_id
        is_unsure = marks.workers and not marks.is_finished and chain.split
        if is_counted and chain.varies_by_epoch and (is_asked_again or is_unsure):
            self._refused_id = pass_id
        # A worker that is asked again raises again, or it could undo a `set_epoch` since.
        if self._refused_id == pass_id:
            raise ValueError(
                "a DataLoader's workers cannot tell which epoch this pass is, and the hosts may "
                "disagree: call dataset.set_epoch(epoch) before each pass, or use to_dataloader()"
            )
        if not (is_counted and last and last.progress.is_one_peek_too_many) or marks.workers:
            return
        if last.start.steps is not None and (last.start.is_midway or last.progress.is_split):
            raise ValueError(
                "a third peek in a row counts as a pass, so this process would leave out the rest "
                "of an epoch: call set_epoch(epoch) before each pass"
            )

    def _lead(self, mark: Mark, pass_id: int) -> None:
        worker = get_worker_info()
        self.marks.begin(mark, pass_id, worker.num_workers if worker else 0)
        if worker:  # They read ahead, so they cannot tell a peek, nor how far the loop has come.
            self.marks.move_on(Mark(mark.epoch + (1 if self._origin.steps else ENDLESS_CYCLES)))

    def _giving(self, own: _Pass, given: int) -> None:
        progress, worker = own.progress, get_worker_info()
        progress.reach(given)
        if own is self._outer and self._is_peeking:
            self._return_to_outer()
        if own is not self._pass or (worker and worker.id):
            return
        reached, steps = own.start.step + own.steps_on, own.start.steps
        if steps is not None and reached >= steps:
            self.marks.finished_id = own.id
        elif worker or not given:
            return
        elif steps is None:
            # On one process a peek takes its batch, as from any stream. Others would not follow.
            if not (progress.is_split and progress.is_peek):
                is_prefetched = own.held_back is not None
                self.marks.move_on(own.mark._replace(step=reached - is_prefetched))
        elif not progress.is_peek:
            self.marks.move_on(Mark(own.mark.epoch + 1))

    def _forget_peek(self) -> None:
        """Makes the outer pass the current one again, after a peek in its middle."""
        is_dropped = self._pass is not None and not self._pass.progress.is_open
        if is_dropped and self._is_peeking and self._outer and self._outer.progress.is_open:
            self._return_to_outer()

    def _return_to_outer(self) -> None:
        outer, self._pass, self._outer = self._outer, self._outer, None
        assert outer
        self._lead(outer.mark, outer.id)
        self._giving(outer, outer.progress.given or 0)

    def _move_to_origin(self) -> None:
        self.restart(Mark(self._origin.epoch, self._origin.step, is_loaded=True))
        self.marks.holds_epoch = False
        self.marks.loads = self._loads = self._loads + 1

    def _resumed(self, state: Mapping[str, Any]) -> Cursor:
        return resumed(self.run.origin, opened(state), *self.leeway)

    def _at(self, mark: Mark) -> Cursor:
        origin = self._origin if mark.is_loaded else self._origin.passes_later(0)
        return replace(origin.at_epoch(mark.epoch), step=mark.step)
