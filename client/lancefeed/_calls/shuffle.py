"""`shuffle`."""

from dataclasses import replace

from lancefeed._arguments import flag, integer
from lancefeed._calls.chained import Self
from lancefeed._chain.chain import Chain
from lancefeed._chain.earlier import shuffle_in_format_3
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.shuffle import check_spread
from lancefeed_core.order.stage import Stage
from lancefeed_core.order.stratified import Stratified


def shuffle(
    self: Self,
    first: int | None = None,
    /,
    seed: int | None = None,
    reshuffle_each_iteration: bool | None = True,
    *,
    buffer_size: int | None = None,
    exact: bool = False,
    spread: int | None = None,
) -> Self:
    """Shuffles rows over the whole dataset: `shuffle(seed=7)`.

    Args:
        first: The seed. Beside `seed`, it is taken for tf.data's `buffer_size`.
        seed: The same on every host. The default is 0.
        reshuffle_each_iteration: Whether each epoch has an order of its own.
        buffer_size: Taken for the sake of tf.data's habits. It changes nothing.
        exact: Uniform at any size, at the price of random reads.
        spread: How many stretches of the table each batch draws on; 1,024 by default. Fewer read
            faster, and more mix better.
    """
    chain = self._chain
    if (first, buffer_size) != (None, None) and chain.order.batch and not (exact or spread):
        raise ValueError(
            "in tf.data, a buffer_size after batch() shuffles whole batches: to shuffle rows, "
            "write shuffle(seed=...)"
        )
    reshuffle = reshuffle_each_iteration is None or flag(
        "reshuffle_each_iteration", reshuffle_each_iteration
    )
    if seed is None and first is not None and not chain.mixture:
        (table,), seed = chain.tables, integer("seed", first)
        chain = replace(chain, input=replace(table, ignored_seeds=table.ignored_seeds | {seed}))
    seed = 0 if seed is None else integer("seed", seed)
    if spread is not None:
        check_spread(spread := integer("spread", spread))
        if exact:
            raise ValueError("exact=True draws each row from anywhere: leave spread out")
    table = chain.tables[0]
    stage: Stage = Stratified(
        seed, reshuffle, flag("exact", exact), table.plan.window_rows, spread or 0
    )
    if table.means_as_format_3:
        stage = shuffle_in_format_3(stage)
    return self._derive(_inserted(chain, stage), is_new_run=True)


def shuffled_sources(chain: Chain, seed: int) -> Chain:
    """With a plain shuffle for each source that has none."""

    def shuffled(own: Chain) -> Chain:
        if any(stage.shuffle_seed is not None for stage in own.stages):
            return own
        return _inserted(own, Stratified(seed, True, False, own.tables[0].plan.window_rows))

    return (
        chain.with_sources(list(map(shuffled, chain.source_chains)))
        if chain.mixture
        else shuffled(chain)
    )


def _inserted(chain: Chain, stage: Stage) -> Chain:
    """Before the batch, and inside any repeats, so that each epoch stays whole."""
    at = len(chain.stages)
    while at and isinstance(chain.stages[at - 1], Batch | Repeat):
        at -= 1
    if (
        chain.change
        or (chain.steps_resumed and chain.whole_stages is not None)
        or any(isinstance(stage, Batch) for stage in chain.stages[:at])
    ):
        raise ValueError(
            "rows cannot be shuffled after take, skip or shard have counted batches, or after "
            "resume: put shuffle() before them"
        )
    stages = (*chain.stages[:at], stage, *chain.stages[at:])
    return replace(chain, stages=stages, stages_before_resume=None, whole_stages=None)
