"""`consumed` and `origins`."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed._chain.chain import Chain
from lancefeed._chain.mixture import Name
from lancefeed._chain.state import check_step
from lancefeed_core.query.clauses import from_proto, row_deciding

_CALLS_AT_ONCE = 16


def consumed(chain: Chain, step: int) -> dict[Name, dict[str, Any]]:
    check_step(chain, step, "consumed()")
    rows = chain.order.rows_before(step)
    if not (mixture := chain.mixture):
        return {0: _account(rows, chain.tables[0].plan.rows)}
    found = {name: _account(0, 1) for name in mixture.unused}
    found |= {
        each["name"]: _account(each["given"], each.get("rows")) for each in mixture.handover.resting
    }
    given = zip(mixture.given_after(rows).items(), mixture.sources, strict=True)
    own = {
        name: _account(n, source.order.steps or source.order.rows) for (name, n), source in given
    }
    return own | {name: each for name, each in found.items() if name not in own}


def _account(rows: int, epoch_rows: int | None) -> dict[str, Any]:
    """Format 2 does not say how many rows a source has."""
    return {
        "rows": rows,
        "epochs": float("nan") if epoch_rows is None else rows / max(1, epoch_rows),
    }


def origins(chain: Chain, step: int) -> pa.Table:
    check_step(chain, step, "origins()")
    chain.order.check_steps(step, step + 1)
    chain.require("origins", "origins()")
    mixture, epoch = chain.mixture, chain.stated_pass or 0
    names = pa.array(mixture.names if mixture else [0])
    owners = chain.order.row_numbers(step, step + 1, 0) if mixture else None

    def of_source(index: int) -> pa.Table:
        part = chain.parts[index]
        query = part.table.query(row_deciding(from_proto(part.query.clauses)))
        steps = {
            "order": part.order.to_proto(),
            "epoch": epoch,
            "first_step": step,
            "stop_step": step + 1,
        }
        table = pa.ipc.open_stream(
            part.table.connection.plan(query, origins_of=steps).origins
        ).read_all()
        if owners is not None:
            table = table.set_column(
                0, "row", pa.array(np.flatnonzero(owners == index)).take(table["row"])
            )
        return table.add_column(1, "source", pa.repeat(names[index], len(table)))

    with ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
        sources = [0] if owners is None else np.unique(owners).tolist() or [0]
        return pa.concat_tables(threads.map(of_source, sources)).sort_by("row").combine_chunks()
