"""`mix`: several datasets as one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from lancefeed._arguments import at_least, column_names, integer, shares
from lancefeed._calls.select import selected
from lancefeed._chain.chain import Chain
from lancefeed._chain.mixture import Blend, Mixture
from lancefeed._chain.source import Name
from lancefeed._position.chained import Chained, Self
from lancefeed._position.cursor import Cursor
from lancefeed._position.run import Run
from lancefeed_core.columns.form import Form
from lancefeed_core.columns.schemas import is_file, is_list
from lancefeed_core.messages import quoted, unknown
from lancefeed_core.query.constant import Constant

GivenWeights = Sequence[float] | Mapping[str, float]


def mix(
    sources: Iterable[Self] | Mapping[str, Self],
    weights: GivenWeights,
    *,
    seed: int = 0,
    schedule: Mapping[int, GivenWeights] | None = None,
    source_column: str | None = None,
) -> Self:
    """Draws rows from several datasets in fixed proportions, without end.

    Each source gives all its rows before it repeats one. Shuffle the sources first, and batch the
    mix afterwards.

    Args:
        sources: `Feed`s, or `LanceDataset`s, with the same columns. It is a list, or a dict by
            name.
        weights: Each source's share of the rows, as a list or a dict. They need not add up to 1.
        seed: Changes where in a batch each source's rows stand.
        schedule: `{rows: weights}`. Those weights hold once the mix has given that many rows.
        source_column: The name of a column to add, with the index of each row's source.

    Example:
        >>> feed = lancefeed.Feed("sample/reviews", columns="lang")
        >>> mixed = lancefeed.mix([feed.filter("lang = 'en'"), feed.filter("lang = 'de'")], [1, 3])
        >>> next(iter(mixed.batch(8)))["lang"].tolist().count(b"de")
        6
    """
    named: dict[Any, Self] = {} if isinstance(sources, Chained) else _by_name(sources)
    datasets, names = list(named.values()), list(named)
    if len({type(each) for each in datasets}) != 1 or not isinstance(datasets[0], Chained):
        raise ValueError(
            "mix() takes a list of Feeds, or a list of LanceDatasets, or a dict of them"
        )
    if not isinstance(schedule, Mapping | None):
        raise ValueError("a schedule is {rows: weights}, such as {1_000_000: [1, 1]}")
    phases = {0: _in_order(weights, names)}
    for rows, later in (schedule or {}).items():
        phases[at_least(1, "the rows in a schedule", rows)] = _in_order(later, names)
    first = datasets[0]._chain
    starts = [each._run.origin for each in datasets]
    chains = [_checked(name, start, first) for name, start in zip(names, starts, strict=True)]
    fullest = max((chain.storage_schema for chain in chains), key=len)
    chains = [_with_columns_of(fullest, chain) for chain in chains]
    kept = [at for at in range(len(names)) if any(each[at] for each in phases.values())]
    for at in kept:
        if chains[at].order.steps == 0:
            raise ValueError(
                f"source {names[at]!r} has no rows: leave it out, or give it a weight of 0"
            )
        if source_column is not None:
            chains[at] = _with_constant(chains[at], column_names([source_column])[0], at)
    (_, own), *changes = ((rows, tuple(phases[rows][at] for at in kept)) for rows in sorted(phases))
    mixture = Mixture(
        tuple(
            replace(chains[at].sources[0], name=names[at], first_epoch=starts[at].epoch)
            for at in kept
        ),
        Blend(own, integer("seed", seed), tuple(changes)),
        tuple(names[at] for at in sorted({*range(len(names))} - {*kept})),
    )
    cuts = tuple(cut for at in kept for cut in chains[at].cuts)
    chain = Chain(mixture, (mixture.stage,), form=first.form, cuts=cuts)
    return datasets[0]._with(Run(Cursor(chain), kind=datasets[0]._run.kind))


def _by_name(sources: Iterable[Self] | Mapping[str, Self]) -> dict[Any, Self]:
    if not isinstance(sources, Mapping):
        return dict(enumerate(sources))
    for name in sources:
        if not isinstance(name, str):
            raise ValueError(f"a source's name is a string, not {name!r}")
    return dict(sources)


def _in_order(weights: Any, names: list[Name]) -> list[float]:
    if isinstance(weights, Mapping):
        if not isinstance(names[0], str):
            raise ValueError("weights must be a list of numbers, unless the sources are a dict too")
        if others := [str(name) for name in weights if name not in names]:
            raise ValueError(f"weights: {unknown('source', others[0], map(str, names))}")
        if missing := [str(name) for name in names if name not in weights]:
            raise ValueError(f"weights: source {quoted(missing[0])} has none. 0 leaves it out")
        weights = [weights[name] for name in names]
    parts = shares("weights", weights)
    if len(parts) != len(names) or not any(parts):
        raise ValueError(f"mix() needs a weight for each of its {len(names)} sources, not all 0")
    return parts


def _checked(name: Name, start: Cursor, first: Chain) -> Chain:
    chain = start.rest
    if start.earlier_passes or (start.is_midway and start.steps is not None):
        raise ValueError(f"source {name!r} has been resumed: call resume() on the mix instead")
    if chain.order.batch or chain.mixture:
        raise ValueError(
            f"source {name!r} is batched or mixed: mix rows, and call batch() on the mix"
        )
    if chain.form != first.form:
        raise ValueError("call fill_null(), pad(), to_sparse() and as_supervised() on the mix")
    return replace(chain, form=Form())


def _with_columns_of(schema: pa.Schema, chain: Chain) -> Chain:
    """Puts the columns in that order. A source of text alone gets an empty list of images."""
    for field in schema:
        is_file_list = is_list(field.type) and is_file(field.type.value_type)
        if is_file_list and field.name not in chain.storage_schema.names:
            empty_list = pa.schema([field]).serialize().to_pybytes()
            chain = chain.with_clause(Constant(field.name, empty_list=empty_list))
    own, names = chain.storage_schema.names, schema.names
    return selected(chain, names) if own != names and sorted(own) == sorted(names) else chain


def _with_constant(chain: Chain, name: str, value: int) -> Chain:
    if name in chain.storage_schema.names:
        raise ValueError(f"source_column: there is a column {quoted(name)} already")
    if any(clause.ends_sql for clause in chain.tables[0].clauses):
        return chain.with_clause(Constant(name, value))
    return selected(chain, {name: f"CAST({value} AS INT)"}, kept=chain.storage_schema.names)
