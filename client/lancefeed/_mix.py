"""`mix`: several datasets as one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction

import pyarrow as pa

from lancefeed._arguments import integer, shares
from lancefeed._calls import Calls, Self
from lancefeed._chain import Chain
from lancefeed_core.columns.describe import describe_column
from lancefeed_core.columns.form import Form
from lancefeed_core.order.mix import TOTAL_WEIGHT, Mix


def mix(sources: Iterable[Self], weights: Sequence[float], *, seed: int = 0) -> Self:
    """Endless rows drawn from several datasets: `mix([web, code], weights=[7, 3])`.

    Every global batch holds the proportions to within a row or two. Each source gives all its rows
    before it repeats one.

    Args:
        sources: `Feed`s, or `LanceDataset`s, with the same columns. Shuffle each before, and batch
            the mix after.
        weights: For each source, its share of the rows. They need not add up to 1.
        seed: Changes where in a batch each source's rows stand.
    """
    sources = [] if isinstance(sources, Calls) else list(sources)
    if len({type(each) for each in sources}) != 1 or not isinstance(sources[0], Calls):
        raise ValueError("mix() takes a list of Feeds, or a list of LanceDatasets")
    parts = list(map(Fraction, shares("weights", weights)))
    if len(parts) != len(sources) or not any(parts):
        raise ValueError(f"mix() needs a weight for each of its {len(sources)} sources, not all 0")
    first = sources[0]._chain
    chains = [_checked(index, each._chain, first) for index, each in enumerate(sources)]
    kept = [(chain, part) for chain, part in zip(chains, parts, strict=True) if part]
    for index in (i for i, chain in enumerate(chains) if parts[i] and chain.order.steps == 0):
        raise ValueError(f"source {index} has no rows: leave it out, or give it a weight of 0")
    total = sum(parts)
    stage = Mix(
        tuple(max(1, round(part / total * TOTAL_WEIGHT)) for _, part in kept), integer("seed", seed)
    )
    lead = kept[0][0]
    mixed = Chain(
        lead.connection,
        lead.query,
        lead.plan,
        None,
        (stage,),
        form=first.form,
        sources=tuple(c for c, _ in kept),
    )
    result = sources[0]._derive(mixed)
    result._passes.family.stats.parent = None  # the first source has not read the others' rows
    return result


def _checked(index: int, chain: Chain, first: Chain) -> Chain:
    chain.require("mix", "mix()")
    if chain.order.batch or chain.sources:
        raise ValueError(
            f"source {index} is batched or mixed: mix rows, and call batch() on the mix"
        )
    if chain.form != first.form:
        raise ValueError("call fill_null(), pad(), to_sparse() and as_supervised() on the mix")
    chain, names = replace(chain, form=Form()), first.storage_schema.names
    if sorted(chain.storage_schema.names) != sorted(names):
        raise ValueError(
            f"source {index} has the columns {chain.storage_schema.names}, and source 0 has "
            f"{names}: make them the same with select()"
        )
    if chain.storage_schema.names != names:
        chain = chain.select(names)
    for column, name in enumerate(names):
        own, wanted = (_tensors(each, column) for each in (chain, first))
        if own != wanted:
            raise ValueError(
                f"column {name!r} is {own} in source {index}, and {wanted} in source 0: cast one "
                "with select()"
            )
    return chain


def _tensors(chain: Chain, column: int) -> str:
    """What matters of a type: `string` and `large_string` are alike, but units of time are not."""
    return ", ".join(
        " ".join(
            [*leaf.path[1:], leaf.describe(), *([str(kind)] if pa.types.is_temporal(kind) else [])]
        )
        for leaf in describe_column(chain.storage_schema, column).leaves
        for kind in [leaf.arrow_type]
    )
