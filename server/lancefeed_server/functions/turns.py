"""Deals the process slots on which functions run among the jobs that want them."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from lancefeed_core.arrays import ceil_div
from lancefeed_core.contexts import contextmanager
from lancefeed_server.request import callers
from lancefeed_server.request.callers import Caller
from lancefeed_server.request.cancellation import cancelled_when, check_cancelled, result_of
from lancefeed_server.request.timing import spent_on

_MAX_THREADS = 1 << 14
_SPARE_SLOT_SECONDS = 60.0


class Slot:
    """A process slot has room for one core's work. This one runs it on the caller's thread."""

    def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return work(*arguments)

    @contextmanager
    def alone(self) -> Iterator["Slot"]:
        """Gives a slot in which no other call can be to blame for a crash."""
        yield self

    def close(self) -> None:
        pass


@dataclass(eq=False)
class Task:
    work: Callable[[Slot], Any]
    label: str
    kind: Hashable  # one job's tasks of one kind may share a slot
    threads: int = 1  # that many at once
    caller: Caller = field(default_factory=callers.current)
    future: Future = field(default_factory=Future)
    is_wanted: bool = True

    def result(self) -> Any:
        with spent_on("transforms"):
            result = result_of(self.future)
        check_cancelled()
        return result


@dataclass(eq=False)
class _Taken:
    slot: Slot
    first: Task
    tasks: int = 0
    counted_at: float = field(default_factory=time.monotonic)


@dataclass
class _Job:
    used_seconds: float
    waiting: deque[Task] = field(default_factory=deque)
    slots: list[_Taken] = field(default_factory=list)


class Turns:
    """A free slot goes to the job that has had the least. A call cannot be paused, so a job that
    has less than its share of the cores gets a spare slot at once."""

    def __init__(self, cores: int, make_slot: Callable[[], Slot] = Slot) -> None:
        self.cores = cores
        self._make_slot = make_slot
        self._threads = ThreadPoolExecutor(_MAX_THREADS, "lancefeed-transform")
        self._lock = threading.Lock()
        self._jobs: dict[Caller, _Job] = {}
        self._idle: list[tuple[float, Slot]] = []  # with the time since when
        self._seconds: dict[tuple[Caller, str], float] = defaultdict(float)

    def submit(self, task: Task) -> Task:
        with self._lock:
            if task.caller not in self._jobs:
                least = min((job.used_seconds for job in self._jobs.values()), default=0)
                self._jobs[task.caller] = _Job(least)
            self._jobs[task.caller].waiting.append(task)
            self._deal()
        return task

    def run(self, task: Task) -> Any:
        try:
            return self.submit(task).result()
        finally:
            task.is_wanted = False

    def seconds_since(self) -> dict[tuple[Caller, str], float]:
        """Returns for how long each job's functions have held slots, since this was last called."""
        with self._lock:
            for job in self._jobs.values():
                for taken in job.slots:
                    self._count(job, taken)
            seconds, self._seconds = self._seconds, defaultdict(float)
        return seconds

    def close_spare_slots(self) -> None:
        with self._lock:
            while self._idle[self.cores :] and (
                time.monotonic() - self._idle[0][0] > _SPARE_SLOT_SECONDS
            ):
                self._idle.pop(0)[1].close()

    def _deal(self) -> None:
        while True:
            for caller, job in list(self._jobs.items()):
                while job.waiting and not job.waiting[0].is_wanted:
                    job.waiting.popleft()
                if not (job.waiting or job.slots):
                    del self._jobs[caller]
            wanting = [job for job in self._jobs.values() if job.waiting]
            for job in sorted(wanting, key=lambda job: (len(job.slots), job.used_seconds)):
                if taken := self._slot_for(job, job.waiting[0]):
                    taken.tasks += 1
                    self._threads.submit(self._run, job, taken, job.waiting.popleft())
                    break
            else:
                return

    def _slot_for(self, job: _Job, task: Task) -> _Taken | None:
        busy = sum(len(each.slots) for each in self._jobs.values())
        share = ceil_div(self.cores, len(self._jobs))
        if busy < self.cores or (len(job.slots) < share and busy < 2 * self.cores + 2):
            job.slots.append(_Taken(self._idle.pop()[1] if self._idle else self._make_slot(), task))
            return job.slots[-1]
        # Slots beyond its share must run empty, or others would never get them.
        shared = (each for each in job.slots[:share] if each.first.kind == task.kind)
        if any(other.waiting and not other.slots for other in self._jobs.values()):
            return None
        return next((each for each in shared if each.tasks < task.threads), None)

    def _run(self, job: _Job, taken: _Taken, task: Task) -> None:
        try:
            with cancelled_when(lambda: not task.is_wanted):
                task.future.set_result(task.work(taken.slot))
        except BaseException as error:
            task.future.set_exception(error)
        with self._lock:
            self._count(job, taken)
            taken.tasks -= 1
            if not taken.tasks:
                job.slots.remove(taken)
                self._idle.append((time.monotonic(), taken.slot))
            self._deal()

    def _count(self, job: _Job, taken: _Taken) -> None:
        seconds = time.monotonic() - taken.counted_at
        taken.counted_at += seconds
        job.used_seconds += seconds
        self._seconds[taken.first.caller, taken.first.label] += seconds
