"""A chain in words."""

import textwrap

from lancefeed._chain import Chain
from lancefeed_core.columns.form import Form
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_MAX_NAMES, _MAX_CALL_CHARACTERS = 20, 200


def summary(chain: Chain) -> str:
    """On one line, and without a call to a worker."""
    names = chain.storage_schema.names
    columns = f"{names[:_MAX_NAMES]}" + (
        f" and {len(names) - _MAX_NAMES:,} more" if names[_MAX_NAMES:] else ""
    )
    calls = [
        call if call.isprintable() else repr(call)
        for whole in [*_pushed(chain), *_presented(chain.form)]
        for call in [
            whole if len(whole) <= _MAX_CALL_CHARACTERS else whole[:_MAX_CALL_CHARACTERS] + "..."
        ]
    ]
    return " | ".join(
        [f"{str(chain.connection.uri)!r} version={chain.plan.version} columns={columns}", *calls]
    )


def explain(chain: Chain, transport: str | None = None) -> str:
    plan = chain.connection.plan(chain.query, explain=True)
    pushed, presented = _pushed(chain), _presented(chain.form)
    steps, route = chain.order.steps, f", {transport} transport" if transport else ""
    rows = sum(source.plan.rows for source, _ in chain.parts)
    return "\n".join(
        [
            f"{chain.connection.uri}, version {plan.version}{route}",
            f"{rows:,} matching rows, {'endless' if steps is None else f'{steps:,}'} steps",
            *_places(chain),
            "pushed down:" if pushed else "pushed down: nothing",
            *(f"  {line}" for line in pushed),
            *(["then:"] if presented else []),
            *(f"  {line}" for line in presented),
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
    drawn = f"about {places:,} places" if places > 1 else "one place"
    return [f"{whose} of {rows:,} rows draws on {drawn} of the table"]


def _pushed(chain: Chain) -> list[str]:
    sources = [
        f"source {index}: {source.connection.uri}, version {source.plan.version}: "
        + "; ".join(_pushed(source))
        for index, source in enumerate(chain.sources)
    ]
    lines = [
        *(sources or map(_clause, chain.query.clauses)),
        *(stage.describe() for stage in chain.stages),
    ]
    if chain.epoch is not None:
        lines.append(f"epoch {chain.epoch}")
    if chain.split:
        lines.append(f"split {chain.split.index} of {chain.split.count}")
    return lines


def _presented(form: Form) -> list[str]:
    lines = [f"fill_null {', '.join(form.fills)}"] if form.fills else []
    lines += [f"mask the nulls of {name}" for name in form.null_masks]
    for name, pad in form.pads.items():
        cut = f", truncate {pad.truncate}" if pad.truncate else ""
        lines.append(f"pad {name} to {list(pad.sizes)}{cut}{', with a mask' if pad.mask else ''}")
    lines += [f"to_sparse {name}" for name in sorted(form.sparse)]
    if form.supervised:
        parts = (
            part if isinstance(part, str) else f"[{', '.join(part)}]" for part in form.supervised
        )
        lines.append(f"as_supervised {', '.join(parts)}")
    if form.yield_fn:
        lines.append(f"yield_fn {getattr(form.yield_fn, '__name__', type(form.yield_fn).__name__)}")
    return lines


def _clause(clause: pb.Clause) -> str:
    if clause.HasField("transform"):
        each = clause.transform
        return f"transform {each.name}, version {each.version}, {each.arguments}"
    if clause.HasField("sample"):
        sample = clause.sample
        by = f", by {sample.by}" if sample.HasField("by") else ""
        return f"random_split from {sample.start:g} to {sample.stop:g}, seed {sample.seed}{by}"
    if clause.HasField("pack"):
        pack = clause.pack
        parts = [
            f"pack {', '.join(pack.columns)} into {pack.length}",
            f"eos {' '.join(pack.eos)}" if pack.eos else "",
            f"whole, overlong {pb.Pack.Overlong.Name(pack.overlong).lower()}" if pack.whole else "",
            f"lengths from {pack.lengths}" if pack.lengths else "",
        ]
        return ", ".join(filter(None, parts))
    if not clause.HasField("select"):
        return f"filter {clause.filter}"
    columns = clause.select.columns
    return "select " + ", ".join(
        f"{c.name} = {c.expression}" if c.expression else c.name for c in columns
    )
