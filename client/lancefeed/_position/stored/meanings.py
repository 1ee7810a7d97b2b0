"""What a chain's calls meant in earlier releases. Formats 1 to 3 all have meaning 3."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any

from lancefeed._chain.chain import Chain, followed_by
from lancefeed._chain.table import FORMAT, Table
from lancefeed_core.order.reorder import Reorder
from lancefeed_core.order.resample import Resample
from lancefeed_core.order.shuffle import Shuffling
from lancefeed_core.order.stage import Stage
from lancefeed_core.order.stored.lanes import Shuffle
from lancefeed_core.order.stored.spread import Spread
from lancefeed_core.order.stratified import Stratified
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.context import Context
from lancefeed_core.query.sample import Sample

# What a checkpoint may mean if it does not say, with the likeliest first.
UNNOTED_MEANINGS = (3, FORMAT, 4)


def began_earlier(chain: Chain) -> bool:
    return any(table.meaning < FORMAT for table in chain.tables)


def is_shuffled_by_trainer(meaning: int) -> bool:
    """Tells whether `lancefeed.Trainer` shuffles a Feed by default.

    Up to format 3, `lancefeed.Trainer` read a Feed in its own order.
    """
    return meaning > 3


def meaning_of_splits(table: Table) -> int:
    """Returns the format by whose rules the table is split.

    `random_split` last changed its sides after format 3.
    """
    return table.meaning if table.meaning <= 3 else FORMAT


def with_own_meaning(chain: Chain) -> Chain:
    """Gives the latest calls on a stored run the meaning that its earlier ones have."""
    return with_meaning(chain, FORMAT) if began_earlier(chain) else chain


def with_meaning(chain: Chain, meaning: int) -> Chain:
    """Gives a chain's calls the meaning that they had in an earlier format.

    A table that has an earlier meaning than this keeps it.
    """
    return chain.map_sources(partial(_source_with_meaning, meaning))


def _source_with_meaning(meaning: int, source: Chain) -> Chain:
    (table,) = source.tables
    if (meaning := min(meaning, table.meaning)) == FORMAT:
        return source
    clauses, stages = table.clauses, tuple(map(_stage_in_format_4, source.stages))
    if meaning <= 3:
        clauses = tuple(_clause_in_format_3(table, at) for at in range(len(clauses)))
        stages = _stages_in_format_3(stages, table)
    clauses = tuple(map(_clause_in_format_4, clauses))
    if (meaning, clauses, stages) == (table.meaning, table.clauses, source.stages):
        return source
    earlier = replace(table, clauses=clauses, meaning=meaning)
    if earlier.query() != table.query():
        earlier = replace(earlier, plan=earlier.ask(is_slow=True))
    return replace(source, input=earlier, stages=stages)


def _clause_in_format_4(clause: Clause) -> Clause:
    """Returns a clause as format 4 meant it. A row's neighbours were those beside it in storage."""
    if isinstance(clause, Context) and clause.order_by is None:
        return replace(clause, by_place=True)
    return clause


def _stage_in_format_4(stage: Stage) -> Stage:
    """Returns a stage as format 4 meant it. The draws did not follow the shuffle's seed."""
    return replace(stage, shuffled_by=0) if isinstance(stage, Resample) else stage


def _clause_in_format_3(table: Table, at: int) -> Clause:
    """Returns a clause as format 3 meant it.

    SQL did not see filled nulls, and copies of an image shared their crop.
    """
    written = table.written[at]
    if isinstance(written, Sample):
        return replace(written, by_position=True) if written.by is None else table.clauses[at]
    if isinstance(written, Context):
        is_split = any(isinstance(each, Sample) for each in table.written[:at])
        return replace(written, spans_samples=is_split)
    return written


def _stages_in_format_3(stages: tuple[Stage, ...], table: Table) -> tuple[Stage, ...]:
    """Returns the stages as format 3 meant them.

    `take` and `skip` cut each epoch's own order, and a seed by position was a buffer size.
    """
    found: list[Stage] = []
    for at, stage in enumerate(stages):
        if isinstance(stage, Shuffling):
            is_held_still = any(isinstance(each, Reorder) for each in stages[at:])
            seed = 0 if stage.seed in table.positional_seeds else stage.seed
            shuffle = _shuffle_in_format_3(stage)
            found.append(replace(shuffle, seed=seed, reshuffle=stage.reshuffle or is_held_still))
        elif not isinstance(stage, Reorder):
            found.append(stage)
    return reduce(followed_by, found, ())


def _shuffle_in_format_3(stage: Stage) -> Any:
    if not isinstance(stage, Stratified):
        return stage
    if stage.spread:
        return Spread(stage.seed, stage.reshuffle, stage.window_rows, stage.spread)
    return Shuffle(stage.seed, stage.reshuffle, stage.exact, stage.window_rows)
