"""`consumed`."""

from typing import Any

import numpy as np

from lancefeed._arguments import integer
from lancefeed._position.chained import Chained
from lancefeed_core.order.sequel import Sequel


def consumed(self: Chained, step: int) -> dict[int | str, dict[str, Any]]:
    """Counts the rows and the epochs that each source has given, to all hosts in the whole run.

    Args:
        step: After how many batches. On a resumed dataset, count from where it resumed.

    Returns:
        `{source: {"rows": n, "epochs": x}}`. A source goes by its name or its index, and a dataset
        that is no mix is source 0.

    Example:
        >>> lancefeed.Feed("sample/reviews").batch(3).repeat().consumed(3)
        {0: {'rows': 9, 'epochs': 1.5}}
    """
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
    for left_out in cursor.change.left_out if cursor.change else ():
        found.setdefault(left_out.name, _account(left_out.given, left_out.rows, left_out.sequel))
    for name in mixture.unused:
        found.setdefault(name, _account(0, 1, None))
    return found


def _account(
    rows: int, epoch_rows: int | None, sequel: Sequel | None, class_rows: list[int] | None = None
) -> dict[str, Any]:
    """Counts the rows and epochs that a source has given.

    An early state may not say how many rows a source that is left out has.
    """
    size = float("nan") if epoch_rows is None else max(1, epoch_rows)
    if not sequel:
        return {"rows": rows, "epochs": rows / size}
    cycles = sequel.cycle + 1.0
    if sequel.class_cycles:
        cycles = float(np.average(sequel.class_cycles, weights=class_rows))
    return {"rows": sequel.given + rows, "epochs": cycles + (rows - sequel.rows) / size}
