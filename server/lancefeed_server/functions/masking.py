"""`on_error="mask"`: a row on which a function fails keeps its place, and is blank."""

from contextvars import ContextVar

import numpy as np
import pyarrow as pa

from lancefeed_core.columns.schemas import child_fields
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
    """Rows that fail are halved until each is alone. `fatal` is what the only row did before."""
    own = planned.remove(len(planned) - 1)

    def parts(start: int, stop: int) -> list[tuple[pa.RecordBatch, bool]]:
        rows, error = slice(start, stop), fatal
        if error is None:
            try:
                return [(call.conformed(call(batch[rows], seeds[rows], places[rows]), own), True)]
            except CallError as raised:
                if isinstance(raised, Crash) or start == stop:
                    raise
                error = raised
        if stop - start > 1:
            return parts(start, (start + stop) // 2) + parts((start + stop) // 2, stop)
        note_fault(start, str(error))
        return [(pa.RecordBatch.from_arrays([_blank(f.type) for f in own], schema=own), False)]

    flagged = [
        pa.RecordBatch.from_arrays([*part.columns, pa.repeat(is_valid, len(part))], schema=planned)
        for part, is_valid in parts(0, len(batch))
    ]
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
