"""A Feed in the order that a Trainer's arguments ask for, as they would for any dataset."""

from dataclasses import replace
from typing import Any

from lancefeed._adapters.torch.packs import is_packed
from lancefeed._calls.calls import Calls
from lancefeed._calls.shuffle import shuffled_sources
from lancefeed._chain.chain import Chain
from lancefeed_core.order.classed import Classed
from lancefeed_core.order.repeat import Repeat


def batched(feed: Calls, args: Any, rows: int, is_as_written: bool) -> Chain:
    """In global batches of that many rows. `is_as_written` keeps the Feed's own order."""
    chain, strategy = feed._chain, "sequential" if is_as_written else args.train_sampling_strategy
    if strategy not in ("sequential", "random", "group_by_length"):
        raise ValueError(f'a Feed cannot be sampled by "{strategy}": use "group_by_length"')
    if strategy != "sequential" and chain.whole_stages is None:
        chain = shuffled_sources(chain, args.seed if args.data_seed is None else args.data_seed)
    # The collator pads, and makes the mask that goes with it.
    unpadded = (replace(s, column="") if isinstance(s, Classed) else s for s in chain.stages)
    if isinstance(chain.order.batch, Classed) and chain.order.batch.column:
        if chain.whole_stages is not None:
            raise ValueError("the Trainer resumes by itself: leave resume() out")
        chain = replace(chain, stages=tuple(unpadded))
    if batch := chain.order.batch:
        if (
            (batch.rows != rows and not batch.budget_items)
            or batch.added_columns
            or batch.is_padded
            or chain.split
        ):
            raise ValueError(
                f"the Trainer's arguments make global batches of {rows:,} rows, and it splits and "
                f"pads them: write batch({rows}) with no split(), pad_remainder or boundaries"
            )
        if batch.measured_column or batch.budget_items or strategy != "group_by_length":
            return chain
        raise ValueError("to group by length, leave batch() out or give it bucket_by")
    if strategy != "group_by_length" or is_packed(chain):
        return feed._derive(chain).batch(rows, args.dataloader_drop_last)._chain
    names, stages = chain.storage_schema.names, chain.stages
    column = args.length_column_name if args.length_column_name in names else "input_ids"
    repeats = stages[-1:] if stages and isinstance(stages[-1], Repeat) else ()
    once = feed._derive(replace(chain, stages=stages[: len(stages) - len(repeats)]))
    chain = once.batch(rows, args.dataloader_drop_last, bucket_by=column)._chain
    return replace(chain, stages=(*chain.stages, *repeats))
