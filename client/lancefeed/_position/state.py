"""The resume state: a chain's description, and a position in it."""

from dataclasses import dataclass, replace

from lancefeed._chain.chain import peel
from lancefeed._chain.mixture import Blend
from lancefeed._position.cursor import Cursor
from lancefeed._position.saved import SavedSource
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.classed import Classed
from lancefeed_core.order.cycles import Cycles
from lancefeed_core.order.order import Order
from lancefeed_core.order.rebatch import Rebatch
from lancefeed_core.order.sequel import Sequel
from lancefeed_core.order.stage import Stage


@dataclass(frozen=True)
class Since:
    """Records where a run last changed its batch size or its mix."""

    step: int = 0
    rows: int = 0
    batch: int | None = None  # the size for which a table's rows are laid out


@dataclass(frozen=True)
class State:
    sources: tuple[SavedSource, ...]  # a table is the only one, and has all the stages
    epoch: int | None  # None leaves it to the dataset that is resumed
    earlier_passes: int
    step: int
    since: Since | None = None
    blend: Blend | None = None
    stages: tuple[Stage, ...] = ()  # after the mix
    left_out: tuple[SavedSource, ...] = ()

    @classmethod
    def of(cls, cursor: Cursor) -> "State":
        """Builds the state of a cursor.

        A last skip and take are left out, so the state suits the dataset without them too.
        """
        chain, change, mixture = cursor.chain, cursor.change, cursor.chain.mixture
        stages, span = peel(chain.stages)
        state = cls((), cursor.epoch, cursor.earlier_passes, span.start + cursor.step)
        if change:
            if stages != change.stages:
                raise ValueError(
                    "after a change, state() counts the steps that resume() gave: take it there"
                )
            since = Since(change.steps_before, mixture.handover.rows if mixture else 0)
            if isinstance(batch := chain.order.batch, Rebatch):
                since = Since(change.steps_before, batch.start, batch.first_rows)
            state = replace(
                state, step=state.step + since.step, since=since, left_out=change.left_out
            )
            stages = peel(cursor.whole_chain.stages)[0]
        sequels = [_sequel(part.order, cursor.step) if change else None for part in chain.parts]
        if not mixture:
            source = replace(SavedSource.of(chain), stages=stages, sequel=sequels[0])
            return replace(state, sources=(source,))
        is_classed = isinstance(chain.order.batch, Classed)
        sources = tuple(
            replace(
                SavedSource.of(own),
                name=source.name,
                epoch=source.first_epoch,
                given=mixture.handover.given.get(source.name, 0),
                drawn=chain.order.drawn_by_class(cursor.step, at) if is_classed else [],
                sequel=sequels[at],
            )
            for at, (source, own) in enumerate(zip(chain.sources, chain.source_chains, strict=True))
        )
        return replace(state, sources=sources, blend=mixture.blend, stages=stages[1:])

    @property
    def batch_rows(self) -> int | None:
        stages = self.stages if self.blend else self.sources[0].stages
        return next((stage.rows for stage in stages if isinstance(stage, Batch)), None)


def _sequel(order: Order, step: int) -> Sequel | None:
    """Returns the sequel that a state at that step must hold.

    Once an epoch is over, the state no longer names its old versions.
    """
    if not order.sequel or Cycles(order).is_in_rest(step):
        return order.sequel
    return replace(order.sequel, legs=())
