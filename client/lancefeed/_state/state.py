"""The resume state: a chain's description, and a position in it."""

import json
from dataclasses import dataclass, replace

from lancefeed._chain.chain import Chain
from lancefeed._chain.identity import described
from lancefeed._chain.mixture import Blend
from lancefeed._chain.source import SavedSource
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.cycles import Cycles
from lancefeed_core.order.order import Order
from lancefeed_core.order.rebatch import Rebatch
from lancefeed_core.order.sequel import Sequel
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.stage import Stage
from lancefeed_core.query.clauses import Clauses, bare


@dataclass(frozen=True)
class Since:
    """Where a run last changed its batch size or its mix."""

    step: int = 0
    rows: int = 0
    batch: int | None = None  # the size for which a table's rows are laid out


@dataclass(frozen=True)
class State:
    sources: tuple[SavedSource, ...]  # a table is the only one, and has all the stages
    epoch: int | None
    earlier_passes: int
    step: int
    since: Since | None = None
    blend: Blend | None = None
    stages: tuple[Stage, ...] = ()  # after the mix
    resting: tuple[SavedSource, ...] = ()

    @classmethod
    def of(cls, chain: Chain, step: int) -> "State":
        (stages, span), sequels = peel(chain.stages), _sequels(chain, step)
        step, since, mixture = step + span.start, None, chain.mixture
        if change := chain.change:
            if stages != change.stages:
                raise ValueError(
                    "after a change, state() counts the steps that resume() gave: take it there"
                )
            since = Since(change.steps, mixture.handover.rows if mixture else 0)
            if isinstance(batch := chain.order.batch, Rebatch):
                since = Since(change.steps, batch.start, batch.first_rows)
            stages, step = peel(change.written)[0], step + change.steps
        state = cls((), chain.epoch, chain.earlier_passes, step, since)
        if not mixture:
            source = replace(saved_source(chain), stages=stages, sequel=sequels[0])
            return replace(state, sources=(source,))
        given, resting = mixture.handover.given, mixture.handover.resting
        sources = tuple(
            replace(
                saved_source(each),
                name=name,
                epoch=each.epoch or 0,
                given=given.get(name, 0),
                sequel=sequel,
            )
            for name, each, sequel in zip(mixture.names, chain.source_chains, sequels, strict=True)
        )
        return replace(
            state, sources=sources, blend=mixture.blend, stages=stages[1:], resting=resting
        )

    @property
    def batch_rows(self) -> int | None:
        stages = self.stages if self.blend else self.sources[0].stages
        return next((stage.rows for stage in stages if isinstance(stage, Batch)), None)


def _sequels(chain: Chain, step: int) -> list[Sequel | None]:
    """Of each source. Once an epoch is over, its old versions are no longer named."""

    def kept(order: Order) -> Sequel | None:
        if not order.sequel or Cycles(order).is_in_rest(step):
            return order.sequel
        return replace(order.sequel, legs=())

    return (
        [kept(part.order) for part in chain.parts] if chain.change else [None] * len(chain.tables)
    )


def deciding_clauses(chain: Chain) -> Clauses:
    return bare(
        chain.tables[0].sent_clauses, chain.order.measured_column, chain.clauses_before_batch
    )


def saved_source(chain: Chain) -> SavedSource:
    description, (table,) = described(chain), chain.tables
    context, query = description.filters_before_context, deciding_clauses(chain)
    is_only_sql = [getattr(each, "sql", None) for each in query] == description.rows
    return SavedSource(
        version=table.plan.version,
        snapshot=table.plan.snapshot,
        identity=table.plan.identity,
        filters=description.rows,
        rows=table.plan.rows,
        stages=chain.stages,
        details=description.details,
        transforms={name: version for name, version, _ in description.transforms},
        arguments=[[name, json.loads(text)] for name, _, text in description.transforms],
        context=[] if context is None else [context],
        means_as_format_3=table.means_as_format_3,
        query=None if is_only_sql else query,
    )


def peel(stages: tuple[Stage, ...]) -> tuple[tuple[Stage, ...], Slice]:
    """Takes off a last skip and take. They only bound the position, so a resumed dataset's
    states suit the dataset that it was resumed from."""
    if not stages or not isinstance(last := stages[-1], Slice):
        return stages, Slice()
    skipped, phase = divmod(last.start, last.stride)
    shard = (Slice(phase, last.stride),) if last.stride > 1 else ()
    return (*stages[:-1], *shard), Slice(skipped, 1, last.count)
