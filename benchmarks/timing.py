"""Steady-state rates, from interleaved repeats."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from benchmarks.servers import Server

WARM_UP_SECONDS = 1.0
MEASURED_SECONDS = 2.0
_SETTLE_SECONDS = 0.5  # for the read-ahead of the iterator before to stop


@dataclass(frozen=True)
class Rate:
    rows_per_second: float
    client_cpu_per_row: float = 0
    server_cpu_per_row: float = 0


class Drain:
    """Takes batches from an endless dataset inside a `tf.function`, as a training step does."""

    def __init__(self, dataset: tf.data.Dataset, server: Server | None = None) -> None:
        self.dataset, self.server = dataset, server

        @tf.function
        def take(iterator, batches):
            rows = tf.constant(0)
            for _ in tf.range(batches):
                rows += tf.size(next(iterator)["id"])
            return rows

        self.take = take

    def __call__(self) -> Rate:
        iterator, batches = iter(self.dataset), 1
        self.take(iterator, tf.constant(1))
        started = time.perf_counter()
        while time.perf_counter() - started < WARM_UP_SECONDS:
            before = time.perf_counter()
            self.take(iterator, tf.constant(batches))
            batches *= 2 if time.perf_counter() - before < 0.04 else 1
        start, rows = self._clocks(), 0
        while time.perf_counter() - start[0] < MEASURED_SECONDS:
            rows += int(self.take(iterator, tf.constant(batches)))
        seconds, client, server = (b - a for a, b in zip(start, self._clocks(), strict=True))
        del iterator
        time.sleep(_SETTLE_SECONDS)
        return Rate(rows / seconds, client / rows, server / rows)

    def _clocks(self) -> tuple[float, float, float]:
        return (
            time.perf_counter(),
            time.process_time(),
            self.server.cpu_seconds() if self.server else 0,
        )


def interleaved(contenders: dict[str, Callable[[], Rate]], repeats: int) -> dict[str, Rate]:
    """Each contender's median repeat. Taking turns spreads the machine's noise over all of them."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(repeats)]
    medians = {}
    for name in contenders:
        by_speed = {rates[name].rows_per_second: rates[name] for rates in rounds}
        medians[name] = by_speed[statistics.median_low(by_speed)]
    return medians
