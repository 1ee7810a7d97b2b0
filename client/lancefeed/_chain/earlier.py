"""What a chain's calls meant in the releases that wrote formats 1 to 3.

It is reached only through what they stored, so that such a run goes on with the rows that it had.
"""

from dataclasses import replace
from functools import reduce
from typing import Any

from lancefeed._chain.chain import Chain, followed_by
from lancefeed._chain.table import Table
from lancefeed_core.order.reorder import Reorder
from lancefeed_core.order.shuffle import Shuffling
from lancefeed_core.order.stage import Stage
from lancefeed_core.order.stored.lanes import Shuffle
from lancefeed_core.order.stored.spread import Spread
from lancefeed_core.order.stratified import Stratified


def as_format_3(chain: Chain) -> Chain:
    if chain.mixture:
        return chain.with_sources([as_format_3(each) for each in chain.source_chains])
    (table,) = chain.tables
    if table.means_as_format_3:
        return chain
    earlier = replace(table, clauses=table.clauses_in_format_3, means_as_format_3=True)
    if earlier.query() != table.query():
        earlier = replace(earlier, plan=earlier.ask(is_slow=True))
    stages: dict[str, Any] = {
        name: _stages(own, table)
        for name in ("stages", "stages_before_resume", "whole_stages")
        if (own := getattr(chain, name)) is not None
    }
    return replace(chain, input=earlier, **stages)


def in_step_with_opening(chain: Chain) -> Chain:
    """A part of a `random_split` follows the one that was resumed, or rows would change sides."""
    if not any(map(_is_behind, chain.tables)):
        return chain
    if chain.mixture:
        return chain.with_sources([in_step_with_opening(each) for each in chain.source_chains])
    opening = chain.tables[0].opening
    chain = as_format_3(chain) if opening.is_format_3 or opening.splits_as_format_3 else chain
    (table,) = chain.tables
    if not (opening.split_at and table.splits_by_id):
        return chain
    if table.asked_version not in (None, opening.split_at[0]):
        raise ValueError(
            f"another part of this random_split() has resumed at version {opening.split_at[0]}: "
            "open this one at that version too"
        )
    return replace(chain, input=table.at_version(*opening.split_at))


def _is_behind(table: Table) -> bool:
    opening = table.opening
    if table.means_as_format_3 or opening.is_format_3:
        return not table.means_as_format_3
    if not (opening.split_at and table.splits_by_id):
        return False
    return opening.splits_as_format_3 or (table.plan.has_moved_rows and not table.is_pinned)


def shuffle_in_format_3(stage: Stage) -> Stage:
    if not isinstance(stage, Stratified):
        return stage
    if stage.spread:
        return Spread(stage.seed, stage.reshuffle, stage.window_rows, stage.spread)
    return Shuffle(stage.seed, stage.reshuffle, stage.exact, stage.window_rows)


def _stages(stages: tuple[Stage, ...], table: Table) -> tuple[Stage, ...]:
    """`take` and `skip` cut each epoch's own order, and a seed by position was a buffer size."""
    found: list[Stage] = []
    for at, stage in enumerate(stages):
        if isinstance(stage, Shuffling):
            shuffle: Any = shuffle_in_format_3(stage)
            is_held_still = any(isinstance(each, Reorder) for each in stages[at:])
            seed = 0 if stage.seed in table.ignored_seeds else stage.seed
            found.append(replace(shuffle, seed=seed, reshuffle=stage.reshuffle or is_held_still))
        elif not isinstance(stage, Reorder):
            found.append(stage)
    return reduce(followed_by, found, ())
