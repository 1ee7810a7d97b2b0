"""A chain in words."""

import textwrap

from google.protobuf.text_format import MessageToString

from lancefeed._chain import Chain
from lancefeed_wire.v1 import lancefeed_pb2 as pb


def explain(chain: Chain, transport: str | None = None) -> str:
    plan = chain.connection.plan(chain.query, explain=True)
    pushed = [*_origin(chain), *(stage.describe() for stage in chain.stages)]
    if chain.epoch is not None:
        pushed.append(f"epoch {chain.epoch}")
    if chain.split:
        pushed.append(f"split {chain.split.index} of {chain.split.count}")
    steps, route = chain.order.steps, f", {transport} transport" if transport else ""
    return "\n".join(
        [
            f"{chain.connection.uri}, version {plan.version}{route}",
            f"{plan.rows:,} matching rows, {'endless' if steps is None else f'{steps:,}'} steps",
            *_places(chain),
            "pushed down:" if pushed else "pushed down: nothing",
            *(f"  {line}" for line in pushed),
            f"indexes used: {', '.join(plan.indexes) or 'none'}",
            "Lance's plan:",
            textwrap.indent(plan.explanation, "  "),
        ]
    )


def _places(chain: Chain) -> list[str]:
    places, rows = chain.order.places, chain.order.step_rows
    if places is None:
        return []
    whose = "a host's batch" if chain.split else "a batch"
    return [
        f"{whose} of {rows:,} rows draws on about {places:,} place{'s' * (places > 1)} of the table"
    ]


def _origin(chain: Chain) -> list[str]:
    if not chain.sources:
        return list(map(_clause, chain.query.clauses))
    return [
        f"source {index}: {source.connection.uri}, version {source.plan.version}: "
        + "; ".join([*_origin(source), *(stage.describe() for stage in source.stages)])
        for index, source in enumerate(chain.sources)
    ]


def _clause(clause: pb.Clause) -> str:
    if clause.HasField("transform"):
        each = clause.transform
        return f"transform {each.name}, version {each.version}, {each.arguments}"
    if clause.HasField("sample") or clause.HasField("pack"):
        return MessageToString(clause, as_one_line=True)
    if not clause.HasField("select"):
        return f"filter {clause.filter}"
    columns = clause.select.columns
    return "select " + ", ".join(
        f"{c.name} = {c.expression}" if c.expression else c.name for c in columns
    )
