"""Where a shuffle goes in a chain."""

from dataclasses import replace

from lancefeed._chain.chain import Chain
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.resample import Resample
from lancefeed_core.order.stratified import Stratified

TOO_LATE = (
    "rows cannot be shuffled after take, skip or shard have counted batches, or after resume: "
    "put shuffle() before them"
)


def shuffled(chain: Chain, shuffle: Stratified) -> Chain:
    """Puts it before the batch, and inside any repeats, so that each epoch stays whole."""
    before = list(chain.stages)
    while before and isinstance(before[-1], Batch | Repeat):
        before.pop()
    if any(isinstance(stage, Batch) for stage in before):
        raise ValueError(TOO_LATE)
    if before and isinstance(before[0], Resample) and not is_shuffled(chain):
        before[0] = replace(before[0], shuffled_by=shuffle.seed)
    return replace(chain, stages=(*before, shuffle, *chain.stages[len(before) :]))


def with_shuffled_sources(chain: Chain, seed: int) -> Chain:
    """Gives a plain shuffle to each source that has none."""

    def with_shuffle(source: Chain) -> Chain:
        shuffle = Stratified(seed, True, False, source.tables[0].plan.window_rows)
        return source if is_shuffled(source) else shuffled(source, shuffle)

    return chain.map_sources(with_shuffle)


def is_shuffled(chain: Chain) -> bool:
    return any(stage.shuffle_seed is not None for stage in chain.stages)
