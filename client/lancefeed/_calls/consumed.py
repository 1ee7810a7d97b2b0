"""`consumed`."""

from typing import Any

from lancefeed._arguments import integer
from lancefeed._calls.chained import Chained
from lancefeed._state.position import Position


def consumed(self: Chained, step: int) -> dict[int | str, dict[str, Any]]:
    """`{source: {"rows": n, "epochs": x}}` for all hosts, after that many steps."""
    chain = self._chain
    rows = chain.order.rows_before(
        Position.checked(chain, integer("step", step), "consumed()").step
    )
    if not (mixture := chain.mixture):
        return {0: _account(rows, chain.tables[0].plan.rows)}
    handover, found = mixture.handover, {}
    for source, count in zip(mixture.sources, mixture.stage.counts(rows), strict=True):
        given = handover.given.get(source.name, 0) + count
        found[source.name] = _account(given, source.steps or source.table.plan.rows)
    for resting in handover.resting:
        found.setdefault(resting.name, _account(resting.given, resting.rows))
    for name in mixture.unused:
        found.setdefault(name, _account(0, 1))
    return found


def _account(rows: int, epoch_rows: int | None) -> dict[str, Any]:
    """Format 2 does not say how many rows a source has."""
    return {
        "rows": rows,
        "epochs": float("nan") if epoch_rows is None else rows / max(1, epoch_rows),
    }
