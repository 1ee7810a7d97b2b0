"""`origins`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from lancefeed._arguments import integer
from lancefeed._calls.chained import Chained
from lancefeed._state.position import Position
from lancefeed_core.query.clauses import row_deciding

_CALLS_AT_ONCE = 16


def origins(self: Chained, step: int) -> pa.Table:
    """A line for each stored row that a step draws on: `row`, its place in this batch, and
    its `source`, `epoch` and `_rowid`."""
    chain = self._passes.counting_steps(None)
    step = Position.checked(chain, integer("step", step), "origins()").step
    chain.order.check_steps(step, step + 1)
    mixture, epoch = chain.mixture, chain.stated_pass or 0
    names = pa.array([source.name for source in chain.sources])
    owners = chain.order.row_numbers(step, step + 1, 0) if mixture else None

    def of_source(index: int) -> pa.Table:
        part = chain.parts[index]
        query = part.table.query(row_deciding(part.clauses))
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
