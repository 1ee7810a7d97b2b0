"""`mix`: several datasets as one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lancefeed._arguments import integer, shares
from lancefeed._calls import Calls, Self
from lancefeed._chain.chain import Chain
from lancefeed._chain.mixture import Mixture
from lancefeed_core.columns.form import Form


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
    parts = shares("weights", weights)
    if len(parts) != len(sources) or not any(parts):
        raise ValueError(f"mix() needs a weight for each of its {len(sources)} sources, not all 0")
    first = sources[0]._chain
    chains = [_checked(index, each._chain, first) for index, each in enumerate(sources)]
    kept = tuple(index for index, part in enumerate(parts) if part)
    for index in (index for index in kept if chains[index].order.steps == 0):
        raise ValueError(f"source {index} has no rows: leave it out, or give it a weight of 0")
    mixture = Mixture(
        tuple(chains[at] for at in kept),
        kept,
        tuple(parts[at] for at in kept),
        integer("seed", seed),
    )
    mixed = Chain(mixture, (mixture.stage,), form=first.form)
    result = sources[0]._derive(mixed)
    result._passes.family.stats.parent = None  # the first source has not read the others' rows
    return result


def _checked(index: int, chain: Chain, first: Chain) -> Chain:
    chain.require("mix", "mix()")
    if chain.order.batch or chain.mixture:
        raise ValueError(
            f"source {index} is batched or mixed: mix rows, and call batch() on the mix"
        )
    if chain.form != first.form:
        raise ValueError("call fill_null(), pad(), to_sparse() and as_supervised() on the mix")
    chain, names = replace(chain, form=Form()), first.storage_schema.names
    own = chain.storage_schema.names
    return chain.select(names) if own != names and sorted(own) == sorted(names) else chain
