"""Asks each worker for the same part of a table in every epoch, so that disk caches add up."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from lancefeed._reader.fetch import Source
from lancefeed._reader.mixing import MixReader
from lancefeed._reader.read_ahead import Reader
from lancefeed_core.arrays import Indices, running_total
from lancefeed_core.planning.stripe import Stripe

_STRIPE_BYTES = 8 << 20
_MIN_STRIPES_PER_WORKER = 4
_MAX_WORKERS = 16  # each piece takes a stream from every one
_REMEMBERED_PIECES = 2 * _MAX_WORKERS


def reader_for(source: Source, epoch: int, end: int | None) -> Reader | MixReader:
    pieces, order = source.pieces, source.pieces.order
    may_stripe = source.has_disk_cache and not order.needs_a_worker  # or we cannot tell the rows
    count = source.connection.workers.size if may_stripe else 1
    if count < 2:
        return Reader(source, epoch, end)
    count = min(count, _MAX_WORKERS)
    rows = min(
        _STRIPE_BYTES // pieces.row_bytes, (order.rows or 0) // count // _MIN_STRIPES_PER_WORKER
    )
    stripe = Stripe(max(1, rows), count)

    @lru_cache(_REMEMBERED_PIECES)
    def of_piece(first: int, stop: int) -> tuple[Indices, Indices]:
        starts = running_total(order.split_sizes(first, stop).sum(axis=1))
        return stripe.owners(order.row_numbers(first, stop, epoch)).astype(np.uint8), starts

    def owners(first: int, stop: int) -> Indices:
        parts = []
        for start, until in pieces.covering(first, stop):
            piece = pieces.around(start)
            found, starts = of_piece(*piece)
            parts.append(found[starts[start - piece[0]] : starts[until - piece[0]]])
        return np.concatenate(parts)

    stripes = (replace(stripe, index=index) for index in range(count))
    sources = (
        replace(source, pieces=replace(pieces, stripe=own), owners=owners) for own in stripes
    )
    return MixReader(order, source.schema, [Reader(each, epoch, end) for each in sources], owners)
