"""`batch`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from lancefeed._arguments import at_least, column_names, flag, integer
from lancefeed._chain.chain import Chain
from lancefeed._position.chained import Self
from lancefeed_core.messages import quoted
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.bucket import Bucket
from lancefeed_core.order.classed import Classed
from lancefeed_core.order.located import PADDED_SIZE
from lancefeed_core.query.classify import Classify
from lancefeed_core.query.constant import Constant
from lancefeed_core.query.select import meaning_of
from lancefeed_wire.v1 import lancefeed_pb2 as pb


def batch(
    self: Self,
    batch_size: int,
    drop_remainder: bool = False,
    *,
    pad_remainder: bool | str = False,
    bucket_by: str | None = None,
    boundaries: Sequence[int] | None = None,
    budget: int | None = None,
    group_by: str | None = None,
) -> Self:
    """Groups rows into batches. `batch_size` is another name for it.

    Args:
        batch_size: The rows in a batch, for all hosts together.
        drop_remainder: Leaves out a last batch that is short.
        pad_remainder: Fills that batch up instead, and adds a bool column `_valid`. True fills it
            with zeros and empty values, and "repeat" with copies of its rows.
        bucket_by: A column. Each batch then holds rows of similar length in it.
        boundaries: Ascending sizes. The `bucket_by` column is padded to the first that holds the
            batch.
        budget: The most items in a padded batch, so that short rows come in larger batches. It
            needs `boundaries`, and each batch has a multiple of `batch_size` rows.
        group_by: A column. All the rows of a batch then have the same value in it.

    Example:
        >>> feed = lancefeed.Feed("sample/reviews", columns=["id", "lang"])
        >>> [batch["id"] for batch in feed.batch(4)]
        [array([0, 1, 2, 3]), array([4, 5])]
        >>> [batch["id"] for batch in feed.batch(4, group_by="lang")]
        [array([1, 4]), array([0, 2, 3, 5])]
    """
    if self._chain.order.batch:
        raise ValueError("the rows are already in batches: call batch() once")
    remainder = _remainder(drop_remainder, pad_remainder)
    batch = Batch(integer("batch_size", batch_size), remainder)
    chain, column = self._chain, None if bucket_by is None else column_names([bucket_by])[0]
    sizes = () if boundaries is None else tuple(integer("a boundary", size) for size in boundaries)
    if boundaries is not None and not (column and sizes):
        raise ValueError("boundaries need at least one size, and bucket_by to name their column")
    if group_by is not None:
        chain = _grouped(chain, column_names([group_by])[0])
    if budget is not None or has_classes(chain):
        items = 0 if budget is None else at_least(1, "budget", budget)
        return self._derive(_classed(chain, batch, column, sizes, items))
    return self._derive(_bucketed(chain, batch, column, sizes) if column else chain.then(batch))


def has_classes(chain: Chain) -> bool:
    return any(isinstance(each, Classify) for table in chain.tables for each in table.clauses)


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


def _grouped(chain: Chain, column: str) -> Chain:
    def grouped(source: Chain) -> Chain:
        clauses = source.tables[0].clauses
        made_at, name = meaning_of(column, clauses)
        for clause in clauses[made_at + 1 :]:
            if isinstance(clause, Constant) and clause.name == name:  # a mix's source_column
                return source.with_clause(Classify((), constant=clause.value))
        return source.with_clause(Classify((column,)))

    return chain.map_sources(grouped)


def _classed(
    chain: Chain, batch: Batch, column: str | None, sizes: tuple[int, ...], budget: int
) -> Chain:
    if (column or budget) and not sizes:
        raise ValueError(
            "budget needs bucket_by and boundaries; and with group_by or several image sizes, "
            "bucket_by needs boundaries"
        )
    if column:
        chain = chain.with_clause(Classify((column,), sizes))
    padded = column if column and _can_pad(chain, column) else ""
    chain = chain.then(Classed(batch.rows, batch.remainder, padded, sizes, budget))
    if batch.remainder == pb.Batch.DROP and not chain.mixture:
        _check_each_class_comes(chain)
    return chain


def _check_each_class_comes(chain: Chain) -> None:
    stage = chain.order.batch
    assert isinstance(stage, Classed)
    for each, size in zip(sorted(chain.tables[0].counts.classes), stage.batch_sizes, strict=True):
        if 0 < each.rows < size:
            raise ValueError(
                f"only {each.rows:,} rows are of the kind {each.name}, which comes in batches of "
                f"{size:,}, so with drop_remainder they would never come. Pass "
                'pad_remainder="repeat" instead, or filter() them out'
            )


def _bucketed(chain: Chain, batch: Batch, column: str, sizes: tuple[int, ...]) -> Chain:
    if chain.mixture:
        raise ValueError("after mix(), bucket_by needs boundaries and a budget")
    chain = chain.then(Bucket(batch.rows, batch.remainder, column, sizes))
    (table,) = chain.tables
    chain = replace(chain, clauses_before_batch=len(table.clauses))
    table.ask(is_slow=True, lengths_of=column)
    if sizes and not _can_pad(chain, column):
        raise ValueError(f"boundaries are sizes to pad {quoted(column)} to, so it must be a list")
    return chain


def _can_pad(chain: Chain, column: str) -> bool:
    schema = chain.storage_schema
    if PADDED_SIZE in schema.names:
        raise ValueError(f"boundaries need the name {PADDED_SIZE!r}: rename that with select()")
    kind = schema.field(column).type if column in schema.names else pa.null()
    return pa.types.is_list(kind) or pa.types.is_large_list(kind)
