"""Which stored rows a step draws on."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from lancefeed._position.cursor import Cursor
from lancefeed_core.query.clauses import row_deciding

_CALLS_AT_ONCE = 16


def origins_at(start: Cursor, pass_number: int, step: int) -> pa.Table:
    """Lists the stored rows that one step draws on. The step counts from `start`."""
    chain, parts = start.rest, start.parts
    names = pa.array([source.name for source in chain.sources])
    owners = start.order.row_numbers(step, step + 1, 0) if chain.mixture else None

    def of_source(index: int) -> pa.Table:
        part = parts[index]
        query = part.table.query(row_deciding(part.clauses))
        steps = {
            "order": part.order.to_proto(),
            "epoch": pass_number,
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
