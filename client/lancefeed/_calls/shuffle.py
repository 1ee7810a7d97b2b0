"""`shuffle`."""

from dataclasses import replace

from lancefeed._arguments import flag, integer
from lancefeed._chain.shuffled import TOO_LATE, shuffled
from lancefeed._position.chained import Self
from lancefeed._position.passes import Passes
from lancefeed_core.order.shuffle import check_spread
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
    """Shuffles the rows over the whole table. It needs no buffer, and no tuning.

    Args:
        first: The seed, as in `shuffle(7)`. Beside `seed`, it is taken for tf.data's `buffer_size`.
        seed: Must be the same on every host. The default is 0.
        reshuffle_each_iteration: Whether each epoch has an order of its own.
        buffer_size: It is accepted for programs from tf.data, and changes nothing.
        exact: Shuffles uniformly at any size. That reads rows at random, which is slower.
        spread: How many stretches of the table each batch draws on. The default is 1,024. Fewer
            read faster, and more mix better.

    Example:
        >>> feed = lancefeed.Feed("sample/reviews", columns="id").shuffle(seed=7).batch(6)
        >>> [batch["id"] for batch in feed.repeat(2)]
        [array([3, 1, 0, 5, 4, 2]), array([0, 2, 4, 3, 5, 1])]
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
        table = replace(table, positional_seeds=table.positional_seeds | {seed})
        chain = replace(chain, input=table)
    seed = 0 if seed is None else integer("seed", seed)
    if spread is not None:
        check_spread(spread := integer("spread", spread))
        if exact:
            raise ValueError("exact=True draws each row from anywhere: leave spread out")
    if self._run.origin.is_midway:
        raise ValueError(TOO_LATE)
    window_rows = chain.tables[0].plan.window_rows
    stage = Stratified(seed, reshuffle, flag("exact", exact), window_rows, spread or 0)
    return self._derive(shuffled(chain, stage), passes=Passes())
