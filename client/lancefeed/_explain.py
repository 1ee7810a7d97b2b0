"""A chain in words."""

import textwrap

from lancefeed._chain import Chain
from lancefeed_core.order.stages import Batch, Repeat, Shuffle, Stage
from lancefeed_wire.v1 import lancefeed_pb2 as pb


def explain(chain: Chain) -> str:
    plan = chain.connection.plan(chain.query, explain=True)
    pushed = [*map(_clause, chain.query.clauses), *map(_stage, chain.stages)]
    if chain.split:
        pushed.append(f"split {chain.split.index} of {chain.split.count}")
    steps = chain.order.steps
    return "\n".join(
        [
            f"{chain.connection.uri}, version {plan.version}, {chain.transport} transport",
            f"{plan.rows:,} matching rows, {'endless' if steps is None else f'{steps:,}'} steps",
            "pushed down:" if pushed else "pushed down: nothing",
            *(f"  {line}" for line in pushed),
            f"indexes used: {', '.join(plan.indexes) or 'none'}",
            "Lance's plan:",
            textwrap.indent(plan.explanation, "  "),
        ]
    )


def _clause(clause: pb.Clause) -> str:
    if not clause.HasField("select"):
        return f"filter {clause.filter}"
    columns = clause.select.columns
    return "select " + ", ".join(
        c.name + f" = {c.expression}" * bool(c.expression) for c in columns
    )


def _stage(stage: Stage) -> str:
    if isinstance(stage, Shuffle):
        method = "exactly" if stage.exact else f"in windows of up to {stage.window_rows:,} rows"
        return f"shuffle {method}, seed {stage.seed}{', once' * (not stage.reshuffle)}"
    if isinstance(stage, Batch):
        return f"batch {stage.rows}, {pb.Batch.Remainder.Name(stage.remainder).lower()} remainder"
    if isinstance(stage, Repeat):
        return f"repeat {'for ever' if stage.count is None else stage.count}"
    parts = {
        f"skip {stage.start}": stage.start > 0,
        f"shard 1 in {stage.stride}": stage.stride > 1,
        f"take {stage.count}": stage.count is not None,
    }
    return ", ".join(text for text, applies in parts.items() if applies)
