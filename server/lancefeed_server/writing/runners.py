"""Runs a task for each part, on this machine's cores or on a Ray cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Protocol

import joblib
from tqdm import tqdm

from lancefeed_server.allocator import keep_freed_memory
from lancefeed_server.needs import needing


class Part(Protocol):
    @property
    def size(self) -> int:
        """Returns its size in the unit of the progress bar."""

    @property
    def label(self) -> str:
        """Says where it begins."""


OnRead = Callable[[int], object]
Task = Callable[[Any, OnRead], Any]  # It takes a part.

_POLL_SECONDS = 0.2
_SPAWN = multiprocessing.get_context("spawn")  # Lance does not survive a fork
_read_bytes: Any = None  # in a child: shared with the command


class InProcess:
    def map(self, task: Task, parts: Sequence[Part], progress: tqdm) -> Iterator[Any]:
        """Returns the results in order, so that the first failure is always the same one."""
        for part in parts:
            yield _counted(task, part, progress.update)

    def close(self) -> None:
        pass


class Processes(InProcess):
    def __init__(self, count: int) -> None:
        self._read_bytes = _SPAWN.Value("q")
        self._before = set(multiprocessing.active_children())
        self._pool = futures.ProcessPoolExecutor(count, _SPAWN, _start, (self._read_bytes,))

    def map(self, task: Task, parts: Sequence[Part], progress: tqdm) -> Iterator[Any]:
        self._read_bytes.value = progress.n
        for part, result in [(p, self._pool.submit(_in_child, task, p)) for p in parts]:
            while not futures.wait([result], _POLL_SECONDS).done:
                progress.update(self._read_bytes.value - progress.n)
            try:
                yield result.result()
            except BrokenProcessPool:
                raise RuntimeError(
                    f"a process died, perhaps for lack of memory, at or after "
                    f"{part.label}. The same command goes on from there, also "
                    "with fewer --processes"
                ) from None

    def close(self) -> None:
        for child in set(multiprocessing.active_children()) - self._before:
            child.kill()
        self._pool.shutdown(cancel_futures=True)


class Ray(InProcess):
    def __init__(self, address: str) -> None:
        self._ray = needing("ray", "ray", "--ray")
        self._ray.init(address, log_to_driver=False, logging_level="ERROR")

    def map(self, task: Task, parts: Sequence[Part], progress: tqdm) -> Iterator[Any]:
        """Yields each part's result, in order. Ray runs a task again if its node dies."""
        ray, shared = self._ray, self._ray.put(task)
        remote = ray.remote(_on_ray).options(scheduling_strategy="SPREAD")
        sizes = {remote.remote(shared, part): part.size for part in parts}
        pending = set(sizes)
        for result in sizes:
            while result in pending:
                done = ray.wait(list(pending))[0]
                pending.difference_update(done)
                progress.update(sum(map(sizes.__getitem__, done)))
            try:
                yield ray.get(result)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except ray.exceptions.RayError as error:
                raise RuntimeError(f"Ray failed, and the same command goes on: {error}") from None

    def close(self) -> None:
        self._ray.shutdown()


def runner(parts: int, processes: int | None, ray: str | None) -> InProcess:
    """Chooses where that many parts run. Without `processes`, there is one for each core."""
    if ray:
        return Ray(ray)
    count = min(parts, processes or joblib.cpu_count())
    return Processes(count) if count > 1 else InProcess()


def progress_bar(label: str, total: int, done: int = 0, unit: str = "B") -> tqdm:
    return tqdm(
        desc=label, total=total, initial=done, unit=unit, unit_scale=True, delay=1, leave=False
    )


def _counted(task: Task, part: Part, on_read: OnRead) -> Any:
    left = part.size

    def count(size: int) -> None:
        nonlocal left
        on_read(min(size, left))
        left -= min(size, left)

    result = task(part, count)
    count(left)
    return result


def _one_thread_each() -> None:
    os.environ.update(RAYON_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")


def _on_ray(task: Task, part: Part) -> Any:
    _one_thread_each()
    return task(part, int)


def _start(read_bytes: Any) -> None:
    global _read_bytes
    _read_bytes = read_bytes
    _one_thread_each()
    keep_freed_memory(128 << 20)
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _in_child(task: Task, part: Part) -> Any:
    def add(size: int) -> None:
        with _read_bytes.get_lock():
            _read_bytes.value += size

    return _counted(task, part, add)
