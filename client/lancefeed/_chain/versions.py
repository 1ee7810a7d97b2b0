"""The same chain over other versions of its tables."""

from dataclasses import replace

from lancefeed._chain.chain import Chain
from lancefeed._chain.table import Table
from lancefeed_core.order.shuffle import with_window


def over(source: Chain, table: Table) -> Chain:
    """Returns a chain of one source over that table, with the shuffle windows that it has there."""
    stages = tuple(with_window(stage, table.plan.window_rows) for stage in source.stages)
    return replace(source, input=table, stages=stages)


def at_versions_of(other: Chain, chain: Chain) -> Chain:
    def moved(source: Chain, theirs: Table) -> Chain:
        (table,) = source.tables
        is_same = table.plan.version == theirs.plan.version
        if is_same and table.pins_among(theirs.pins) == table.pins:
            return source
        return over(source, table.at_version(theirs.plan.version, theirs.branch, theirs.pins))

    return chain.with_sources(list(map(moved, chain.source_chains, other.tables)))
