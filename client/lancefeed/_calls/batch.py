"""`batch`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from lancefeed._arguments import column_names, flag, integer
from lancefeed._calls.chained import Self
from lancefeed._chain.chain import Chain
from lancefeed_core.messages import quoted
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.bucket import Bucket
from lancefeed_core.order.located import PADDED_SIZE
from lancefeed_wire.v1 import lancefeed_pb2 as pb


def batch(
    self: Self,
    batch_size: int,
    drop_remainder: bool = False,
    *,
    pad_remainder: bool | str = False,
    bucket_by: str | None = None,
    boundaries: Sequence[int] | None = None,
) -> Self:
    """Groups rows into steps.

    Args:
        batch_size: The rows in a global batch, before any `split`.
        drop_remainder: Leaves out a last batch that is short.
        pad_remainder: Fills it up instead, and adds a bool column `_valid`. True fills with
            zeros and empty values, and "repeat" with copies of its rows.
        bucket_by: A column. Each batch holds rows of similar length in it.
        boundaries: Ascending sizes. That column is padded to the first that holds the batch.
    """
    if self._chain.order.batch:
        raise ValueError("the rows are already in batches: call batch() once")
    remainder = _remainder(drop_remainder, pad_remainder)
    batch = Batch(integer("batch_size", batch_size), remainder)
    if bucket_by is not None:
        return self._derive(_bucketed(self._chain, batch, bucket_by, boundaries))
    if boundaries is not None:
        raise ValueError("boundaries need bucket_by, to name their column")
    return self._derive(self._chain.then(batch))


def _remainder(drop: Any, pad: Any) -> int:
    if isinstance(pad, str) and pad != "repeat":
        raise ValueError(f"pad_remainder is True, False or 'repeat', not {pad!r}")
    is_padded = isinstance(pad, str) or flag("pad_remainder", pad)
    if flag("drop_remainder", drop):
        if is_padded:
            raise ValueError("give drop_remainder or pad_remainder, not both")
        return pb.Batch.DROP
    if isinstance(pad, str):
        return pb.Batch.COPY
    return pb.Batch.PAD if is_padded else pb.Batch.KEEP


def _bucketed(chain: Chain, batch: Batch, column: str, boundaries: Iterable[int] | None) -> Chain:
    (column,) = column_names([column])
    sizes = () if boundaries is None else tuple(integer("a boundary", size) for size in boundaries)
    chain = chain.then(Bucket(batch.rows, batch.remainder, column, sizes))
    (table,) = chain.tables
    chain = replace(chain, clauses_before_batch=len(table.clauses))
    table.ask(is_slow=True, lengths_of=column)
    if boundaries is not None:
        schema = chain.storage_schema
        kind = schema.field(column).type if column in schema.names else pa.null()
        if not sizes or not (pa.types.is_list(kind) or pa.types.is_large_list(kind)):
            raise ValueError(
                f"boundaries are sizes to pad {quoted(column)} to, so it must be a list"
            )
        if PADDED_SIZE in schema.names:
            raise ValueError(f"boundaries need the name {PADDED_SIZE!r}: rename that with select()")
    return chain
