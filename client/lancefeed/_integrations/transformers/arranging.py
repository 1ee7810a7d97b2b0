"""A Feed in the order that a Trainer's arguments ask for, as they would for any dataset."""

from dataclasses import replace
from typing import Any

from lancefeed._chain.chain import Chain
from lancefeed._chain.shuffled import with_shuffled_sources
from lancefeed._integrations.transformers.packs import is_packed
from lancefeed._position.run import Run
from lancefeed_core.order.classed import Classed
from lancefeed_core.order.repeat import Repeat


def batched(feed: Any, args: Any, rows: int, may_shuffle: bool) -> Run:
    """Gives the Feed's run in global batches of that many rows."""
    strategy = args.train_sampling_strategy if may_shuffle else "sequential"
    if strategy not in ("sequential", "random", "group_by_length"):
        raise ValueError(f'a Feed cannot be sampled by "{strategy}": use "group_by_length"')
    if strategy != "sequential" and not feed._run.is_resumed:
        seed = args.seed if args.data_seed is None else args.data_seed
        feed = feed._derive(with_shuffled_sources(feed._chain, seed))
    chain = feed._chain
    if chain.order.batch:
        return _as_batched(feed, rows, strategy)
    if strategy != "group_by_length" or is_packed(chain):
        return feed.batch(rows, args.dataloader_drop_last)._run
    names, stages = chain.storage_schema.names, chain.stages
    column = args.length_column_name if args.length_column_name in names else "input_ids"
    repeats = stages[-1:] if stages and isinstance(stages[-1], Repeat) else ()
    once = feed._derive(replace(chain, stages=stages[: len(stages) - len(repeats)]))
    feed = once.batch(rows, args.dataloader_drop_last, bucket_by=column)
    return (feed._then(*repeats) if repeats else feed)._run


def _as_batched(feed: Any, rows: int, strategy: str) -> Run:
    if isinstance(feed._chain.order.batch, Classed) and feed._chain.order.batch.column:
        if feed._run.is_resumed:
            raise ValueError("the Trainer resumes by itself: leave resume() out")
        feed = feed._derive(_unpadded(feed._chain))
    batch = feed._chain.order.batch
    has_other_size = batch.rows != rows and not batch.budget_items
    if has_other_size or batch.added_columns or batch.is_padded or feed._chain.split:
        raise ValueError(
            f"the Trainer's arguments make global batches of {rows:,} rows, and it splits and "
            f"pads them: write batch({rows}) with no split(), pad_remainder or boundaries"
        )
    if strategy == "group_by_length" and not (batch.measured_column or batch.budget_items):
        raise ValueError("to group by length, leave batch() out or give it bucket_by")
    return feed._run


def _unpadded(chain: Chain) -> Chain:
    """Returns a row without its padding.

    The collator pads, and makes the mask that goes with it.
    """
    stages = (replace(s, column="") if isinstance(s, Classed) else s for s in chain.stages)
    return replace(chain, stages=tuple(stages))
