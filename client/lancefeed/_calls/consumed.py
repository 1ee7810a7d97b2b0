"""`consumed`."""

from typing import Any

import numpy as np

from lancefeed._arguments import integer
from lancefeed._position.chained import Chained
from lancefeed_core.order.sequel import Sequel


def consumed(self: Chained, step: int) -> dict[int | str, dict[str, Any]]:
    """`{source: {"rows": n, "epochs": x}}` for all hosts, after that many steps."""
    cursor = self._run.origin.checked_after(integer("step", step), "consumed()")
    chain, step = cursor.chain, cursor.step
    if not (mixture := chain.mixture):
        rows, epoch_rows = chain.order.rows_before(step), chain.sources[0].epoch_rows
        return {0: _account(rows, epoch_rows, chain.order.sequel)}
    handover, found = mixture.handover, {}
    for source, count in zip(mixture.sources, chain.order.given_by_sources(step), strict=True):
        given, sequel = (
            handover.given.get(source.name, 0) + count,
            handover.sequels.get(source.name),
        )
        class_rows = [each.rows for each in source.table.counts.classes if each.rows]
        epoch_rows = source.order.steps or source.epoch_rows
        found[source.name] = _account(given, epoch_rows, sequel, class_rows)
    for resting in cursor.change.resting if cursor.change else ():
        found.setdefault(resting.name, _account(resting.given, resting.rows, resting.sequel))
    for name in mixture.unused:
        found.setdefault(name, _account(0, 1, None))
    return found


def _account(
    rows: int, epoch_rows: int | None, sequel: Sequel | None, class_rows: list[int] | None = None
) -> dict[str, Any]:
    """An early state may not say how many rows a resting source has."""
    size = float("nan") if epoch_rows is None else max(1, epoch_rows)
    if not sequel:
        return {"rows": rows, "epochs": rows / size}
    cycles = sequel.cycle + 1.0
    if sequel.class_cycles:
        cycles = float(np.average(sequel.class_cycles, weights=class_rows))
    return {"rows": sequel.given + rows, "epochs": cycles + (rows - sequel.rows) / size}
