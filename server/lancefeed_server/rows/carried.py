"""`pack(carry=...)`: the values that go along with each sequence's documents."""

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices, running_total
from lancefeed_core.columns.made import check_values
from lancefeed_server.rows.lengths import lengths_in
from lancefeed_server.rows.lookup import looked_up
from lancefeed_server.rows.rows import Rows


def carried_field(field: pa.Field) -> pa.Field:
    """Gives the sequences' column for that column of the documents."""
    item = field.type.value_field if _is_ragged(field.type) else field
    return pa.field(field.name, pa.list_(item.with_name("item")))


def carried_lists(
    rows: Rows, documents: Indices, counts: Indices, limit_bytes: float
) -> list[pa.Array]:
    """Reads those documents, and joins their values. Each sequence has `counts` of them."""
    (batch,), lists = looked_up(rows, documents, [slice(None)], limit_bytes), []
    for field, typed, column in zip(
        rows.columns.storage, rows.columns.typed, batch.columns, strict=True
    ):
        check_values(field, column)
        edges = running_total(counts)
        if _is_ragged(typed.type):
            edges, column = running_total(lengths_in("", column))[edges], column.flatten()
        lists.append(pa.ListArray.from_arrays(edges.astype(np.int32), column))
    return lists


def _is_ragged(kind: pa.DataType) -> bool:
    """Tells whether its lists vary in length.

    A list of a fixed size, such as an embedding, is one value.
    """
    return pa.types.is_list(kind) or pa.types.is_large_list(kind)
