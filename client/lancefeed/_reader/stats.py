"""What a dataset's readers got, and why its consumer waited."""

import logging
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from lancefeed_wire import seconds as reports

REMEDIES = {
    "storage": "add workers or select fewer columns; on an object store, give workers --cache-dir",
    "transforms": "add workers, or give them more cores",
    "admission": "add workers, or raise their --memory-mib",
    "network": "check that the workers are up and their data ports open; on slow links, compress",
    "conversion": "use larger batches or fewer columns, or move work into a transform",
}
JUDGED_SECONDS = 30.0
_SLOW_SHARE = 0.25
_QUIET_SECONDS = 3600.0
_STALE_SECONDS = 2.0
_MAX_WORKERS = 1024
_MAX_LOGGED_ROWS = 1000

log = logging.getLogger("lancefeed")
_lock = threading.Lock()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()  # a thread that was left behind may have held it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _nothing() -> None:
    """Does nothing. Unlike a lambda, it can be pickled."""


@dataclass
class Trace:
    """One try at a read, as its endpoint fills it in."""

    worker: str = ""
    route: str | None = None
    fallback: str | None = None  # why that is not the data port, if the worker has one
    seconds: dict[str, float] = field(default_factory=dict)  # as the worker last told them
    started: float = field(default_factory=time.perf_counter)
    told_at: float = 0.0
    ask: Callable[[], None] = field(default=_nothing)  # has an embedded worker tell them
    masked: deque[tuple[int, str]] = field(default_factory=deque)  # each row's id and fault
    functions: dict[str, float] = field(default_factory=dict)  # the seconds of each so far
    _counted: Counter = field(default_factory=Counter)  # of those

    def take_report(self, text: str | bytes) -> None:
        self.tell(reports.decode(text))
        self.masked += reports.masked(text)
        self.functions = reports.functions(text) or self.functions

    def take_functions(self) -> Counter:
        """Gives the seconds that have come since the last time."""
        self.ask()
        before, self._counted = self._counted, Counter(self.functions)
        return self._counted - before

    def take_masked(self) -> list[tuple[int, str]]:
        return [self.masked.popleft() for _ in range(len(self.masked))]

    def tell(self, seconds: dict[str, float]) -> None:
        if seconds:
            self.seconds, self.told_at = seconds, time.perf_counter()

    def shares(self) -> dict[str, float]:
        """Returns each cause's share of the read's time so far.

        What no worker has accounted for is the network's.
        """
        now, told = time.perf_counter(), sum(self.seconds.values())
        if self.route == "embedded":
            return {cause: part / told for cause, part in self.seconds.items()} if told else {}
        until = self.told_at if now - self.told_at < _STALE_SECONDS else now
        total = max(1e-9, until - self.started, told)
        shares = {cause: max(0, seconds) / total for cause, seconds in self.seconds.items()}
        return shares | {"network": 1 - sum(shares.values())}


class Stats:
    """What is added here is added to the dataset that this one was made from, too."""

    def __init__(self, parent: "Stats | None" = None) -> None:
        self.parent = parent
        self._counts: dict[str, Counter] = {}  # for each worker; "" is none in particular
        self._traces: dict[str, Trace] = {}  # the latest
        self._latest = Trace()
        self._masked: set[int] = set()
        self._functions: Counter[str] = Counter()
        self._judged: tuple[float, Counter] | None = None
        self._warned_at = -_QUIET_SECONDS

    def received(self, trace: Trace, rows: int, size: int) -> None:
        self._add(trace.worker, {"rows": rows, "bytes": size}, trace)
        if seconds := trace.take_functions():
            with _lock:
                for stats in self._lineage():
                    stats._functions += seconds

    def masked(self, source: str, row: int, reason: str) -> None:
        """Counts a masked row.

        It comes back in every epoch, and is counted and logged only in the first.
        """
        for stats in self._lineage():
            with _lock:
                known = len(stats._masked)
                stats._masked.add(hash((source, row)))
                count = len(stats._masked)
        if known < count <= _MAX_LOGGED_ROWS:
            is_last = count == _MAX_LOGGED_ROWS
            last = ". Further ones are only counted, in stats()" if is_last else ""
            log.warning("masked _rowid %d of %s: %s%s", row, source, reason, last)

    def waited(self, worker: str, seconds: Mapping[str, float]) -> None:
        """Adds seconds of waiting, by cause.

        Negative ones take back what was put down to the wrong cause.
        """
        self._add(worker, seconds)

    def converted(self, seconds: float) -> None:
        self._add("", {"conversion": seconds})

    def as_dict(self) -> dict[str, Any]:
        with _lock:
            workers = {
                name: _told(counts, self._traces.get(name, Trace()))
                for name, counts in self._counts.items()
                if name
            }
            own: dict[str, Any] = {"masked_rows": len(self._masked), "workers": workers}
            by_time = dict(self._functions.most_common())
            own |= {"function_seconds": by_time, "slowest_function": next(iter(by_time), None)}
            return _told(self._total(), self._latest) | own

    def _total(self) -> Counter:
        return sum(self._counts.values(), Counter())

    def _lineage(self) -> Iterator["Stats"]:
        stats: Stats | None = self
        while stats:
            yield stats
            stats = stats.parent

    def _add(self, worker: str, amounts: Mapping[str, Any], trace: Trace | None = None) -> None:
        for stats in self._lineage():
            with _lock:
                name = (
                    worker if worker in stats._counts or len(stats._counts) < _MAX_WORKERS else ""
                )
                if name not in stats._counts:
                    stats._counts[name] = Counter()
                stats._counts[name].update(amounts)
                if trace:
                    stats._traces[name] = stats._latest = Trace(
                        route=trace.route, fallback=trace.fallback
                    )
        stats._judge()  # the first of the line, which outlasts epochs

    def _judge(self) -> None:
        now = time.monotonic()
        if self._judged and now - self._judged[0] < JUDGED_SECONDS:
            return
        with _lock:
            before, total = self._judged, self._total()
            self._judged = now, total
        if not before or now - self._warned_at < _QUIET_SECONDS:
            return
        waits, span = (
            {cause: total[cause] - before[1][cause] for cause in REMEDIES},
            now - before[0],
        )
        if sum(waits.values()) > _SLOW_SHARE * span:
            self._warned_at, cause = now, max(waits, key=waits.__getitem__)
            slowest = self._functions.most_common(1) if cause == "transforms" else []
            log.warning(
                "input is the bottleneck: %.0f%% of the last %.0f s went on waiting for it, "
                "most on %s. To speed it up, %s",
                min(100, 100 * sum(waits.values()) / span),
                span,
                f"transforms, led by {slowest[0][0]!r}" if slowest else cause,
                REMEDIES[cause],
            )


def _told(counts: Counter, trace: Trace) -> dict[str, Any]:
    waited = {cause: max(0.0, float(counts[cause])) for cause in REMEDIES}
    found = {"rows": counts["rows"], "bytes": counts["bytes"], "route": trace.route}
    return found | {
        "fallback": trace.fallback,
        "waited_seconds": sum(waited.values()),
        "waited": waited,
    }


class Waits:
    """A consumer's waits for one fetch. What the worker tells later may change their causes."""

    def __init__(self, stats: Stats) -> None:
        self._stats, self._lock = stats, threading.Lock()
        self.begin(Trace())

    def begin(self, trace: Trace) -> None:
        with self._lock:
            self._trace, self._seconds = trace, 0.0
            self._counted: dict[str, float] = {}
            self._final_shares: dict[str, float] | None = None

    def add(self, seconds: float) -> None:
        self._trace.ask()
        with self._lock:
            self._seconds += seconds
            self._count()

    def settle(self, shares: dict[str, float]) -> None:
        with self._lock:
            self._final_shares = shares
            self._count()

    def _count(self) -> None:
        shares = self._final_shares or self._trace.shares()
        counted = {cause: shares.get(cause, 0) * self._seconds for cause in REMEDIES}
        more = {cause: total - self._counted.get(cause, 0) for cause, total in counted.items()}
        self._stats.waited(self._trace.worker, more)
        self._counted = counted
