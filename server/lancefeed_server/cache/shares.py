"""How a store's room is shared among tables.

Training goes round and round a table, so evicting what was used longest ago would evict each block
just before its next use. A full store keeps what it has of a table instead. It makes room only by
dropping a table that nobody reads, or one that has far more than its fair share.
"""

import time
from dataclasses import dataclass, field

IDLE_SECONDS = 600.0
_EXCESS = 1.5  # times its share, before a table is dropped and starts again


@dataclass
class Entry:
    """What the ledger says of one table."""

    held: int = 0  # bytes
    wanted: int = 0  # that it would hold by now, in a store without a limit
    used_at: float = field(default_factory=time.time)
    inode: int = 0  # of its file
    path: str = ""  # at which other processes open a file that is in memory

    @property
    def is_idle(self) -> bool:
        return time.time() - self.used_at > IDLE_SECONDS


Ledger = dict[str, Entry]


def total(ledger: Ledger) -> int:
    return sum(entry.held for entry in ledger.values())


def room_for(ledger: Ledger, table: str, size: int, capacity: int) -> tuple[int, list[str]]:
    """Gives how much of `size` the table may add, and the tables to drop for that."""
    share, free = _fair_share(ledger, capacity), capacity - total(ledger)
    allowed = max(0, min(size, share - ledger[table].held))
    spare = [n for n, entry in ledger.items() if entry.is_idle or entry.held > _EXCESS * share]
    dropped = []
    for name in sorted(spare, key=lambda name: ledger[name].used_at):
        if free < allowed and name != table:
            dropped.append(name)
            free += ledger[name].held
    return max(0, min(allowed, free)), dropped


def _fair_share(ledger: Ledger, capacity: int) -> int:
    """Returns the most for each table, once those that want less have all that they want."""
    wants = sorted(max(each.wanted, each.held) for each in ledger.values() if not each.is_idle)
    while wants[1:] and wants[0] <= capacity // len(wants):
        capacity -= wants.pop(0)
    return capacity // max(1, len(wants))
