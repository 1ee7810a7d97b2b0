"""Steady-state rates, from interleaved repeats."""

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from benchmarks.servers import Server

WARM_UP_SECONDS = 0.7
MEASURED_SECONDS = 1.5
_SETTLE_SECONDS = 0.3  # for the read-ahead of the iterator before to stop


@dataclass(frozen=True)
class Rate:
    rows_per_second: float
    client_cpu_per_row: float = 0
    server_cpu_per_row: float = 0
    repeats: tuple[float, ...] = ()  # the rows per second of each, in order


def clocks(server: Server | None) -> tuple[float, float, float]:
    return time.perf_counter(), time.process_time(), server.cpu_seconds() if server else 0


def steady_rate(take: Callable[[], int], server: Server | None = None) -> Rate:
    """`take` takes some rows, and says how many."""
    take()
    started = time.perf_counter()
    while time.perf_counter() - started < WARM_UP_SECONDS:
        take()
    start, rows = clocks(server), 0
    while time.perf_counter() - start[0] < MEASURED_SECONDS:
        rows += take()
    seconds, client, served = (b - a for a, b in zip(start, clocks(server), strict=True))
    return Rate(rows / seconds, client / rows, served / rows)


def looping(
    batches: Callable[[], Iterable], count: Callable[[Any], int], server: Server | None = None
) -> Callable[[], Rate]:
    """Times a Python loop over endless batches."""

    def run() -> Rate:
        iterator = iter(batches())
        rate = steady_rate(lambda: count(next(iterator)), server)
        getattr(iterator, "close", lambda: None)()
        iterator = iter(())
        time.sleep(_SETTLE_SECONDS)
        return rate

    return run


def best_of_pytorch(
    peer: Callable, loader: str, files: object, ways: list, seconds: float = MEASURED_SECONDS
) -> Callable[[], Rate]:
    """One of pytorch_peers.py's loaders, in the fastest of these ways. Each turn tries them all,
    or one noisy trial could leave a peer with its slower way."""

    def run(way: object) -> Rate:
        return Rate(*peer("rate", loader, files, way, WARM_UP_SECONDS, seconds))

    return lambda: max(map(run, ways), key=lambda rate: rate.rows_per_second)


class Drain:
    """Takes batches from an endless dataset inside a `tf.function`, as a training step does."""

    def __init__(
        self, dataset: tf.data.Dataset, server: Server | None = None, first_rows: int = 0
    ) -> None:
        """The `first_rows` are taken before the warm-up, to fill a cache."""
        self.dataset, self.server, self.first_rows = dataset, server, first_rows

        @tf.function
        def take(iterator, batches):
            rows = tf.constant(0)
            for _ in tf.range(batches):
                rows += tf.size(next(iterator)["id"])
            return rows

        self.take = take

    def __call__(self) -> Rate:
        iterator, batches = iter(self.dataset), 1

        def take() -> int:
            nonlocal batches
            before = time.perf_counter()
            rows = int(self.take(iterator, tf.constant(batches)))
            batches *= 2 if time.perf_counter() - before < 0.04 else 1
            return rows

        taken = 0
        while taken < self.first_rows:
            taken += take()
        rate = steady_rate(take, self.server)
        iterator = None
        time.sleep(_SETTLE_SECONDS)
        return rate


def interleaved(contenders: dict[str, Callable[[], Rate]], repeats: int) -> dict[str, Rate]:
    """Each contender's median repeat. Taking turns spreads the machine's noise over all of them."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(repeats)]
    medians = {}
    for name in contenders:
        by_speed = {rates[name].rows_per_second: rates[name] for rates in rounds}
        medians[name] = replace(by_speed[statistics.median_low(by_speed)], repeats=tuple(by_speed))
    return medians
