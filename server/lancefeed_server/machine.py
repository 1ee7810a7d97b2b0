"""The cores and the memory that this process may use, and a worker's sizes for them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import joblib
import psutil

_CORES_PER_PROCESS = 4  # More would wait for its GIL.
_MAX_PROCESSES = 8  # They send more than a network carries, and each plans for itself.
_PROCESS_MIB = 6144  # for one with the usual budget, and its share of the tables
_OVERHEAD_MIB, _FUNCTIONS_MIB_PER_CORE = 768, 128  # for Python, Lance and the allocator
_LEAST_BUDGET_MIB, _USUAL_BUDGET_MIB = 128, 2048

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# For versions 2 and 1: where they are mounted, the limit, the usage, and the page cache in that.
_V2 = "", "memory.max", "memory.current", ("active_file", "inactive_file")
_V1 = (
    "memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)


@dataclass(frozen=True)
class Memory:
    """Holds the memory in bytes, under the tightest limit of the machine and its cgroups."""

    limit: int
    available: int
    is_own: bool  # whether a cgroup sets it aside, so that no neighbour counts on it

    @classmethod
    def now(cls) -> "Memory":
        machine = psutil.virtual_memory()
        limit, available = machine.total, machine.available
        for folder, (_, limit_file, usage_file, cache_names) in _cgroups():
            with suppress(OSError, ValueError, KeyError):  # "max" is no limit.
                if (own := int((folder / limit_file).read_text())) < machine.total:
                    stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    cached = sum(int(stats[name]) for name in cache_names)
                    used = int((folder / usage_file).read_text()) - cached
                    limit, available = min(limit, own), min(available, own - used)
        return cls(limit, available, limit < machine.total)


@cache
def _cgroups() -> list[tuple[Path, tuple]]:
    """Lists this process's and those above it. A container sees its own as the topmost."""

    def folders() -> Iterator[tuple[Path, tuple]]:
        for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
            _, controllers, path = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                version, own = _V1 if controllers else _V2, Path(path.lstrip("/"))
                yield from ((_CGROUPS / version[0] / each, version) for each in (own, *own.parents))

    return list(folders())


def cores() -> int:
    """Counts the cores that this process may use.

    It heeds a cgroup's quota, the affinity mask and LOKY_MAX_CPU_COUNT.
    """
    return joblib.cpu_count()


@dataclass(frozen=True)
class Sizes:
    processes: int
    memory_mib: int  # for the reads of each process
    cache_mib: int  # for the filters' results in each
    tables_mib: int  # for decoded rows, in all

    @classmethod
    def of(
        cls,
        cores: int,
        memory: Memory,
        *,
        processes: int | None = None,
        memory_mib: int | None = None,
        cache_mib: int | None = None,
        tables_mib: int | None = None,
    ) -> "Sizes":
        """Chooses those that are not given. Without a limit of its own, it plans with half of the
        machine, since a trainer or another worker may have the rest."""
        usable = (memory.limit if memory.is_own else memory.limit // 2) >> 20
        needed = _OVERHEAD_MIB + 2 * (memory_mib or 0)
        fitting = usable // max(_PROCESS_MIB, needed)
        processes = processes or max(
            1, min(-(-cores // _CORES_PER_PROCESS), _MAX_PROCESSES, fitting)
        )
        share = usable // processes
        # Whoever sets the budget by hand has planned with it, so the tables stay in proportion.
        most_tables = processes * memory_mib * 2 // 5 if memory_mib else usable
        roomy, tight = max(_USUAL_BUDGET_MIB, share // 8), (share - _OVERHEAD_MIB) * 2 // 5
        chosen = max(_LEAST_BUDGET_MIB, min(roomy, tight))
        memory_mib, cache_mib = memory_mib or chosen, cache_mib or chosen // 2
        peak = _OVERHEAD_MIB + memory_mib + cache_mib * 3 // 2
        spare = usable - processes * peak - cores * _FUNCTIONS_MIB_PER_CORE
        if tables_mib is None:
            tables_mib = max(0, min(spare, most_tables))
        return cls(processes, memory_mib, cache_mib, tables_mib)
