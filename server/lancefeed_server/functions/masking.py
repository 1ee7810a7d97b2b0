"""`on_error="mask"`: a row on which a function fails keeps its place, and is blank."""

from contextvars import ContextVar

import numpy as np
import pyarrow as pa

from lancefeed_core.columns.schemas import child_fields
from lancefeed_core.halving import tried_in_halves
from lancefeed_server.functions.calls import Call
from lancefeed_server.functions.errors import CallError, Crash

Fault = tuple[int, str]  # a row's index in its batch, and what is wrong with it
faults: ContextVar[list[Fault] | None] = ContextVar("faults", default=None)  # of the running call


def note_fault(row: int, reason: str) -> None:
    if (found := faults.get()) is not None:
        found.append((row, reason))


def masked(
    call: Call,
    planned: pa.Schema,
    batch: pa.RecordBatch,
    seeds: np.ndarray,
    places: np.ndarray,
    fatal: CallError | None,
) -> pa.RecordBatch:
    """Calls the function, and blanks the rows on which it fails.

    Rows that fail are halved until each is alone. `fatal` is what the only row did before.
    """
    own = planned.remove(len(planned) - 1)

    def attempt(rows: slice) -> pa.RecordBatch:
        return call.conformed(call(batch[rows], seeds[rows], places[rows]), own)

    def is_of_a_row(error: Exception) -> bool:
        return isinstance(error, CallError) and not isinstance(error, Crash) and len(batch) > 0

    flagged = []
    for rows, result in tried_in_halves(attempt, slice(0, len(batch)), is_of_a_row, fatal):
        if isinstance(result, Exception):
            note_fault(rows.start, str(result))
            columns = [*(_blank(field.type) for field in own), pa.array([False])]
        else:
            columns = [*result.columns, pa.repeat(True, len(result))]
        flagged.append(pa.RecordBatch.from_arrays(columns, schema=planned))
    return pa.concat_batches(flagged) if flagged[1:] else flagged[0]


def _blank(kind: pa.DataType, count: int = 1) -> pa.Array:
    """Zeros and empty values, with no nulls."""
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(_blank(kind.storage_type, count))
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(
            _blank(kind.index_type, count), _blank(kind.value_type)
        )
    if pa.types.is_null(kind):
        return pa.nulls(count)
    items = count * getattr(kind, "list_size", pa.types.is_struct(kind))
    children = [_blank(field.type, items) for field in child_fields(kind)]
    # Arrow's nulls lie over zeroed buffers.
    buffers = [None, *pa.nulls(count, kind).buffers()[1 : kind.num_buffers]]
    return pa.Array.from_buffers(kind, count, buffers, children=children or None)
