"""The one position of a PyTorch dataset or loader, and its passes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.utils.data import get_worker_info

from lancefeed._adapters.keras_backup import as_backed_up
from lancefeed._adapters.numpy import FeedIterator, one_pass
from lancefeed._adapters.torch import trainers
from lancefeed._arguments import at_least
from lancefeed._chain.chain import Chain
from lancefeed._chain.earlier import in_step_with_opening
from lancefeed._passes import is_look
from lancefeed._reader.stats import Stats
from lancefeed._state.agreement import Agreement
from lancefeed._state.formats import as_one_text, opened
from lancefeed._state.position import Position
from lancefeed._state.resume import resumed
from lancefeed_core.order.repeat import ENDLESS_CYCLES
from lancefeed_core.order.slice import Slice

_MAX_WORKERS = 1024


class Leeway(NamedTuple):
    """How a chain may differ from a state that it loads, as for `resume`."""

    allow_changes: bool = False
    follow: bool = False


class _Mark(NamedTuple):
    """A position as numbers, which processes can share."""

    epoch: int
    step: int = 0
    is_loaded: int = False  # so it has the loaded state's own stages
    is_stated: int = False  # by `set_epoch`, since the last pass began


class _Shared:
    """What a DataLoader's workers have in common with the cursor that they copied."""

    _NEXT, _CURRENT, _NUMBERS = slice(0, 4), slice(4, 8), 8
    # The current pass and its readers, the last pass that was finished, and the states loaded.
    TOKEN, WORKERS, FINISHED, HOLDS_EPOCH, LOADS = range(_NUMBERS, _NUMBERS + 5)

    def __init__(self) -> None:
        self.numbers = torch.zeros(self.LOADS + 1, dtype=torch.int64).share_memory_()
        self.turns = torch.zeros(_MAX_WORKERS, dtype=torch.int64).share_memory_()  # as loaded

    def __getitem__(self, place: int) -> int:
        return int(self.numbers[place])

    def __setitem__(self, place: int, value: int) -> None:
        self.numbers[place] = value

    @property
    def is_finished(self) -> bool:
        """By token, since a worker may finish a pass after the loop has left it for another."""
        return 0 != self[self.TOKEN] == self[self.FINISHED]

    @property
    def next(self) -> _Mark:
        if self.is_finished:
            return _Mark(self.current.epoch + (not self[self.HOLDS_EPOCH]))
        return _Mark(*self.numbers[self._NEXT].tolist())

    @next.setter
    def next(self, mark: _Mark) -> None:
        self.numbers.numpy()[self._NEXT] = mark

    @property
    def current(self) -> _Mark:
        return _Mark(*self.numbers[self._CURRENT].tolist())

    @current.setter
    def current(self, mark: _Mark) -> None:
        self.numbers.numpy()[self._CURRENT] = mark


class Cursor:
    """A pass over a finite chain is followed by the next epoch, even if it was left early. One
    over an endless chain is followed by the rest. A look at the first element moves nothing."""

    def __init__(
        self, chain: Chain, stats: Stats, leeway: Leeway, is_shared_out: bool = True
    ) -> None:
        """`is_shared_out` if the processes all have this chain, and each will read a part of it."""
        self.chain, self.stats, self._leeway = chain, stats, leeway
        self.as_objects: tuple[str, ...] = ()
        self._agreement = Agreement(is_strict=is_shared_out or chain.split is not None)
        self._state: Mapping[str, Any] | None = None  # the last that was loaded
        self.shared = _Shared()
        self._pass: Pass | None = None
        self._fetcher: Any = None  # Lightning's, which holds a batch back
        self._once: Position | None = None
        self._loads = self.passes = self._looks = self._token = self._turn = self._refused = 0
        self._mark, self._is_split = _Mark(0), False  # of the pass that this process leads
        self.move_to(Position.of(chain))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pass": None, "_fetcher": None}

    @property
    def start(self) -> Position:
        """Of the pass that has begun, or else of the next."""
        return self._at(self.shared.current if self.has_begun else self.shared.next)

    @property
    def position(self) -> Position:
        """After the elements that this process has given."""
        if self._pass and (reached := self._pass.position):
            return reached.after(-len(self._fetcher.batches)) if self._fetcher else reached
        worker = get_worker_info()
        return self._once or self._at(self.shared.next).after(worker.id if worker else 0)

    @property
    def turn(self) -> int:
        """This worker's next step, also past the end. The lowest is of the one to be asked next."""
        return self._turn + self._pass.steps_on if self._pass else self._turn or self.position.step

    @property
    def holds_epoch(self) -> bool:
        return bool(self.shared[_Shared.HOLDS_EPOCH])

    @property
    def has_workers(self) -> bool:
        """Whether others read the current pass."""
        return bool(self.shared[_Shared.WORKERS]) and not get_worker_info()

    @property
    def has_begun(self) -> bool:
        return bool(self.shared[_Shared.TOKEN])

    def set_epoch(self, epoch: int, holds: bool = False) -> None:
        """With `holds`, later passes have it too. Without, an endless chain takes no notice."""
        shared, epoch = self.shared, at_least(0, "the epoch", epoch)
        if self._loaded.steps is None and not holds:
            return
        start = shared.current if self.has_begun else shared.next
        if start.epoch != epoch or shared.is_finished:
            start = _Mark(epoch)
        self._restart(start._replace(is_stated=True))
        shared[_Shared.HOLDS_EPOCH] = holds

    def load(self, state: Mapping[str, Any]) -> None:
        if self._leeway.follow:
            self.agree()
        self._state = state
        self.move_to(self._resumed(state))

    def state_dict(self) -> dict[str, Any]:
        return as_one_text(self.position.state())

    def agree(self) -> None:
        """With the other processes, as soon as they have a group."""
        if (chain := self._agreement.on(self.chain)) is not self.chain:
            self.chain = chain
            if self._state is None:
                self._loaded = Position.of(chain)
            elif self._leeway.follow:
                self._loaded = self._resumed(self._state)

    def settle(self, dataset: Any) -> None:
        """On the other processes' version, or on that in the backup of a Keras `fit` that is about
        to train on this cursor's dataset."""
        self.agree()
        fit = trainers.keras_fit(dataset)
        if not (fit and fit.backup) or fit.epoch is not None or get_worker_info():
            return
        if (chain := as_backed_up(self.chain, fit, self._leeway.follow)) is not self.chain:
            self.chain = chain
            self.move_to(Position.of(chain))

    def load_into_pass(self, state: Mapping[str, Any]) -> None:
        """A worker's own position, for the pass that is about to begin."""
        self._once = self._loaded = self._resumed(state)
        self._pass, self._turn = None, state.get("turn", self._once.step)
        if worker := get_worker_info():
            self.shared.turns[worker.id] = self._turn

    def move_to(self, position: Position) -> None:
        self._loaded = position
        self._restart(_Mark(position.epoch, position.step, is_loaded=True))
        self.shared[_Shared.HOLDS_EPOCH] = False
        self.shared[_Shared.LOADS] = self._loads = self._loads + 1

    def new_pass(
        self,
        own_part: Callable[[Chain], Chain],
        finish: Callable[[Any], Any],
        trainers_place: Callable[[], tuple[int, int] | None] = lambda: None,
    ) -> "Pass":
        if self._loads != self.shared[_Shared.LOADS]:
            raise RuntimeError("call load_state_dict() before the persistent workers start")
        worker = get_worker_info()
        self.passes += 1

        def begin() -> tuple[Position, FeedIterator]:
            start = self._begin(trainers_place())
            self._pass = elements
            self._fetcher = trainers.lightning_fetcher() if start.steps is None else None
            chain = own_part(start.chain).then(Slice(start.step, elements.stride))
            self._is_split = chain.split is not None
            return start, one_pass(chain, self.stats, self.as_objects)

        # A DataLoader takes one element from each worker in turn.
        elements = Pass(begin, finish, self._giving, worker.num_workers if worker else 1)
        return elements

    def _begin(self, told: tuple[int, int] | None) -> Position:
        """Worker 0 moves the marks. Another one may come before it or after, so it reads the next
        mark first, and takes the current one if that turns out to be of its own pass."""
        shared, worker, once, self._once = self.shared, get_worker_info(), self._once, None
        token = hash((worker.seed - worker.id if worker else 0, self.passes)) | 1
        mark, is_unsure = shared.next, shared[_Shared.WORKERS] and not shared.is_finished
        if worker and worker.id and shared[_Shared.TOKEN] == token:
            mark = shared.current
        elif told:
            is_same_epoch = told[0] == mark.epoch or self._loaded.steps is None
            mark = (
                mark._replace(step=told[1] - self.chain.steps_before)
                if is_same_epoch
                else _Mark(*told)
            )
        elif once and not mark.is_stated:
            mark = _Mark(once.epoch, is_loaded=True)
        elif self._is_over(mark) and not mark.is_stated:
            mark = _Mark(mark.epoch + 1)
        if not worker or worker.id == 0:
            if not (told or once or self.holds_epoch) and self.chain.varies_by_epoch:
                is_same = worker is not None and shared[_Shared.TOKEN] == token
                if is_same or (is_unsure and self.chain.split):
                    self._refused = token
            # Also when the worker is asked again, or it could undo a `set_epoch` that came since.
            _check_countable(self._refused == token)
            self._lead(mark, token, worker.num_workers if worker else 0)
        if once and once.epoch == mark.epoch:
            return once
        if not worker:
            return self._at(mark)
        # A loader that has loaded a state goes on with the worker whose turn it was.
        first = int(shared.turns[: worker.num_workers].argmin()) if once else 0
        self._turn = mark.step + (worker.id - first) % worker.num_workers
        return self._at(mark).after(self._turn - mark.step)

    def _is_over(self, mark: _Mark) -> bool:
        position = self._at(mark)
        return bool(mark.step or position.chain.change) and mark.step == position.steps

    def _lead(self, mark: _Mark, token: int, workers: int) -> None:
        shared, reached = self.shared, self._pass and self._pass.position
        self._looks = self._looks + 1 if reached and reached.step <= self._mark.step + 1 else 0
        self._mark, self._token = mark._replace(is_stated=False), token
        shared.next = mark = self._mark
        shared[_Shared.FINISHED], shared.current = 0, mark
        shared[_Shared.TOKEN], shared[_Shared.WORKERS] = token, workers
        if workers:  # they read ahead, so they cannot tell a look, nor how far the loop has come
            self._move_on(_Mark(mark.epoch + (1 if self._loaded.steps else ENDLESS_CYCLES)))

    def _giving(self, elements: "Pass", reached: Position) -> None:
        worker = get_worker_info()
        if elements is not self._pass or (worker and worker.id):
            return
        mark, given = self._mark, reached.step - self._mark.step
        if is_finished := reached.step == reached.steps:
            self.shared[_Shared.FINISHED] = self._token
        if worker or is_finished:
            return
        if reached.steps is None:
            # On one process a look takes its batch, as from any stream. Others would not follow.
            if not (self._is_split and is_look(given, None, self._looks)):
                held_back = 1 if self._fetcher else 0
                self._move_on(mark._replace(step=reached.step - held_back))
        elif given <= 2 and not is_look(given, reached.steps, self._looks):
            self._move_on(_Mark(mark.epoch + 1))

    def _move_on(self, mark: _Mark) -> None:
        if not self.holds_epoch:
            self.shared.next = mark

    def _restart(self, mark: _Mark) -> None:
        self.shared.next, self._pass, self._fetcher = mark, None, None
        for place in (_Shared.TOKEN, _Shared.WORKERS, _Shared.FINISHED):
            self.shared[place] = 0

    def _resumed(self, state: Mapping[str, Any]) -> Position:
        return Position.of(resumed(self.chain, opened(state), *self._leeway))

    def _at(self, mark: _Mark) -> Position:
        self._loaded = replace(self._loaded, chain=in_step_with_opening(self._loaded.chain))
        chain = self._loaded.chain
        chain = chain if mark.is_loaded else chain.whole
        return Position(chain.at_epoch(mark.epoch), mark.step)


def _check_countable(is_in_doubt: bool) -> None:
    if is_in_doubt:
        raise ValueError(
            "a DataLoader's workers cannot tell which epoch this pass is, and the hosts may "
            "disagree: call dataset.set_epoch(epoch) before each pass, or use to_dataloader()"
        )


class Pass(Iterator[Any]):
    """It asks where to start only at its first element, since trainers make an iterator first and
    set the epoch after. It goes on after a step that fails, and after Ctrl-C."""

    def __init__(
        self,
        begin: Callable[[], tuple[Position, FeedIterator]],
        finish: Callable[[Any], Any],
        on_giving: Callable[["Pass", Position], None],
        stride: int,
    ) -> None:
        self._begin, self._finish, self._on_giving, self.stride = begin, finish, on_giving, stride
        self._begun: tuple[Position, FeedIterator] | None = None

    @property
    def position(self) -> Position | None:
        return self._begun and self._begun[0].after(self.steps_on)

    @property
    def steps_on(self) -> int:
        return self._begun[1].step * self.stride if self._begun else 0

    def __next__(self) -> Any:
        self._begun = self._begun or self._begin()
        start, arrays = self._begun
        try:
            element = self._finish(arrays.peek())
        except StopIteration:
            self._on_giving(self, start.after(arrays.step * self.stride))
            raise
        self._on_giving(self, start.after((arrays.step + 1) * self.stride))
        arrays.step += 1  # last, so that Ctrl-C at any earlier line loses nothing
        return element
