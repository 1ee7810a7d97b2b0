"""What all of a worker's rows draw on."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lancefeed_server.cache.once import Once
from lancefeed_server.cache.results import Results
from lancefeed_server.cache.store import Store
from lancefeed_server.functions.turns import Turns
from lancefeed_server.request.admission import Budget
from lancefeed_server.rows.rows import Rows
from lancefeed_server.rows.sizes import measure_row_bytes
from lancefeed_server.storage.scan import SCANNER_BYTES
from lancefeed_server.storage.snapshot import Snapshot
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_PLANS_BYTES, _ENTRY_BYTES = 64 << 20, 16 << 10
Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Resources:
    budget: Budget
    results: Results
    store: Store | None
    turns: Turns
    allow_outside: bool
    open: Callable[[pb.Query], Snapshot]  # with the rights of whoever is calling
    # Each key starts with its snapshot, which the value keeps open.
    plans: Once[Any] = field(default_factory=lambda: Once(_PLANS_BYTES))

    def sampled(self, snapshot: Snapshot, key: Hashable, make: Callable[[], Value]) -> Value:
        """Keeps something that reading a few rows tells."""

        def sized() -> tuple[Value, int]:
            with self.budget.reserve(SCANNER_BYTES):
                return make(), _ENTRY_BYTES + len(repr(key))

        return self.plans.get((snapshot, key), sized)

    def row_bytes(self, rows: Rows) -> int:
        """Estimates it from a few rows. It takes no lease, since a read may be asking."""
        key = rows.plan.snapshot, ("size", rows.key)
        return self.plans.get(key, lambda: (measure_row_bytes(rows.uncached), _ENTRY_BYTES))

    def forget(self, snapshot: Snapshot) -> None:
        for entry in self.plans.entries:
            if entry.key[0] is snapshot:
                self.plans.drop(entry)
