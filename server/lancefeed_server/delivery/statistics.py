"""Answers a request for statistics, over all of a query's rows or those that an order gives."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lancefeed_core.arrays import running_total
from lancefeed_core.columns.describe import Leaf, describe_column
from lancefeed_core.columns.fill import decode
from lancefeed_core.columns.schemas import is_list
from lancefeed_core.order.located import VALID
from lancefeed_core.order.order import Order
from lancefeed_server.cache.keys import key_of
from lancefeed_server.delivery.steps import read_in_parts
from lancefeed_server.delivery.view import View
from lancefeed_server.functions import running
from lancefeed_server.request import progress
from lancefeed_server.rows.codes import WORK_BYTES
from lancefeed_server.rows.rows import Rows, Wanted
from lancefeed_server.rows.statistics import summary, value_counts
from lancefeed_server.storage.scan import BATCH_BYTES
from lancefeed_wire.frames import as_stream
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_PART_BYTES, _MAX_PART_ROWS = 32 << 20, 1 << 19


def statistics(view: View, request: pb.Statistics, row_bytes: int) -> bytes:
    if view.refusal:
        raise ValueError(view.refusal)
    rows, resources, counts = view.rows, view.table.resources, request.counts
    order = view.order_of(Order.from_proto(rows.count, request.order))
    if order.steps is None or order.mix:
        raise ValueError("statistics need an order of one table that ends")
    fills = _fills(rows, {each.name: each.value for each in request.fills})

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in _batches(rows, order, request.epoch, row_bytes):
            columns = map(_filled, batch.columns, map(fills.get, batch.schema.names))
            yield pa.RecordBatch.from_arrays(list(columns), batch.schema.names)

    def make() -> pa.Table:
        if not request.HasField("counts"):
            return summary(batches(), rows.columns.wire)
        top = counts.top if counts.HasField("top") else None
        return value_counts(batches(), rows.columns.wire.field(0), counts.min_count, top)

    work_bytes = 2 * _PART_BYTES + WORK_BYTES
    work_bytes += running.needed_bytes(resources.turns) if rows.summary.transformation else 0
    key = key_of(rows.key, order.known.key, request.SerializeToString(deterministic=True))
    return as_stream(resources.results.get(key, work_bytes, make))


def _batches(rows: Rows, order: Order, epoch: int, row_bytes: int) -> Iterator[pa.RecordBatch]:
    part_rows = min(_MAX_PART_ROWS, _PART_BYTES // row_bytes)
    steps, has_functions = max(1, part_rows // order.step_rows), bool(rows.summary.transformation)
    for first in range(0, order.end, steps):
        located = order.locate(first, min(order.end, first + steps), epoch, has_functions)
        located = located[located.added.get(VALID, slice(None))]
        located = located[np.argsort(located.numbers, kind="stable")]
        keys = order.epoch_keys(located) if has_functions else None
        size = max(1, BATCH_BYTES // row_bytes)
        yield from read_in_parts(
            rows, Wanted(located.numbers, size, 0, keys, limit_bytes=_PART_BYTES)
        )
        progress.report(first / order.end)


def _fills(rows: Rows, given: Mapping[str, bytes]) -> dict[str, pa.Scalar]:
    """Returns the fill values of the columns that are one tensor each.

    A struct has no statistics but its nulls.
    """
    names, schema = rows.columns.names, rows.columns.storage
    leaves = (
        describe_column(schema, names.index(name)).leaves[0] for name in given if name in names
    )
    return {leaf.name: _scalar(given[leaf.name], leaf) for leaf in leaves if leaf.name in given}


def _scalar(encoded: bytes, leaf: Leaf) -> pa.Scalar:
    value, kind = pa.array([decode(encoded, leaf.dtype)]), leaf.arrow_type
    if kind and pa.types.is_temporal(kind):
        return value.cast(pa.int64() if kind.bit_width == 64 else pa.int32()).view(kind)[0]
    return value[0]


def _filled(column: pa.Array, fill: pa.Scalar | None) -> pa.Array:
    """Fills a column as `fill_null` does: a null list becomes an empty one, or one of its size that
    is filled."""
    if fill is None:
        return column
    if not is_list(column.type):
        return pc.if_else(pc.is_null(column, nan_is_null=True), fill.cast(column.type), column)
    if pa.types.is_fixed_size_list(column.type):
        size = column.type.list_size
        places = np.arange(column.offset * size, (column.offset + len(column)) * size)
        is_null = np.repeat(column.is_null().to_numpy(zero_copy_only=False), size)
        items = column.values.take(pa.array(places, mask=is_null))
        return pa.FixedSizeListArray.from_arrays(_filled(items, fill), size)
    splits = running_total(pc.list_value_length(column).fill_null(0).to_numpy())
    return pa.LargeListArray.from_arrays(splits, _filled(column.flatten(), fill))
