"""A chain in words."""

import textwrap

from lancefeed._chain.chain import Chain
from lancefeed._chain.identity import described
from lancefeed_core.columns.form import Form
from lancefeed_core.planning.locality import Locality

_LONG_VALUE_BYTES = 8 << 10  # Lance reads about this much at a time
_MAX_NAMES, _MAX_CALL_CHARACTERS = 20, 200


def one_line(chain: Chain, epoch: int | None) -> str:
    """Describes the chain on one line, without a call to a worker."""
    names = chain.storage_schema.names
    columns = f"{names[:_MAX_NAMES]}" + (
        f" and {len(names) - _MAX_NAMES:,} more" if names[_MAX_NAMES:] else ""
    )
    calls = [
        call if call.isprintable() else repr(call)
        for whole in [*_pushed(chain, epoch), *_presented(chain.form)]
        for call in [
            whole if len(whole) <= _MAX_CALL_CHARACTERS else whole[:_MAX_CALL_CHARACTERS] + "..."
        ]
    ]
    return " | ".join([f"{_input(chain, is_short=True)} columns={columns}", *calls])


def explain(chain: Chain, epoch: int | None, transport: str | None = None) -> str:
    plan = chain.tables[0].ask(explain=True)
    pushed, presented = _pushed(chain, epoch), _presented(chain.form)
    steps, route = chain.order.steps, f", {transport} transport" if transport else ""
    rows = sum(table.plan.rows for table in chain.tables)
    whose = f" of source {chain.mixture.names[0]!r}" if chain.mixture else ""
    return "\n".join(
        [
            f"{_input(chain)}{route}",
            f"{rows:,} matching rows, {'endless' if steps is None else f'{steps:,}'} steps",
            *_places(chain),
            *_of_mix(chain),
            *dict.fromkeys(
                f"warning: {line}" for each in chain.tables for line in each.plan.warnings
            ),
            "pushed down:" if pushed else "pushed down: nothing",
            *(f"  {line}" for line in pushed),
            *(["then:"] if presented else []),
            *(f"  {line}" for line in presented),
            f"indexes used{whose}: {', '.join(plan.indexes) or 'none'}",
            f"Lance's plan{whose}:",
            textwrap.indent(plan.explanation, "  "),
        ]
    )


def _input(chain: Chain, is_short: bool = False) -> str:
    if chain.mixture:
        return f"a mix of {len(chain.tables)} sources"
    uri, version = str(chain.tables[0].connection.uri), chain.tables[0].plan.version
    return f"{uri!r} version={version}" if is_short else f"{uri}, version {version}"


def _places(chain: Chain) -> list[str]:
    places, rows = Locality(chain.order).places, chain.order.step_rows
    if places is None:
        return []
    whose = "a host's batch" if chain.split else "a batch"
    drawn = f"about {places:,} places" if places > 1 else "one place"
    return [f"{whose} of {rows:,} rows draws on {drawn} of the table"]


def _of_mix(chain: Chain) -> list[str]:
    mixture, lines = chain.mixture, []
    plans = [table.plan for table in chain.tables]
    if mixture and all(plan.packed_items for plan in plans):
        for start, weights in ((0, mixture.blend.weights), *mixture.blend.schedule):
            pairs = zip(weights, plans, strict=True)
            tokens = [weight * plan.packed_items / plan.rows for weight, plan in pairs]
            total, when = sum(tokens), f" from row {start:,}" if start else ""
            shares = (
                f"{n!r} {each / total:.1%}" for n, each in zip(mixture.names, tokens, strict=True)
            )
            lines.append(f"shares of the tokens{when}: {', '.join(shares)}")
    if mixture and chain.split and chain.split.count > chain.split.width:
        row_bytes = chain.tables[0].ask(measure=True).row_bytes // len(chain.storage_schema)
        if row_bytes < _LONG_VALUE_BYTES and not all(p.has_disk_cache for p in plans):
            lines.append(
                "each host's rows are scattered and narrow, so storage reads many times what it "
                "delivers: for a table on an object store that is larger than the workers' memory, "
                "give the workers --cache-dir"
            )
    return lines


def _pushed(chain: Chain, epoch: int | None) -> list[str]:
    if mixture := chain.mixture:
        lines = [
            f"source {source.name!r}: {_input(own)}: "
            + "; ".join(_pushed(own, source.first_epoch or None))
            for source, own in zip(mixture.sources, chain.source_chains, strict=True)
        ]
    else:
        lines = described(chain).lines
    lines += [stage.describe() for stage in chain.stages]
    if epoch is not None:
        lines.append(f"epoch {epoch}")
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
