"""Refuses to read both sides of a `take` and a `skip` that would have rows in common."""

from weakref import WeakKeyDictionary

from lancefeed._chain.chain import Chain
from lancefeed._chain.cut import Cut
from lancefeed._position import stored
from lancefeed._position.cursor import Cursor
from lancefeed._reader.connection import Connection
from lancefeed_core.order.repeat import Repeat

_ANY_ROW = -1  # stands for an epoch where a side may have any row of the order
# Up to two of the epochs in which each side has been read, for as long as its table is open.
_epochs: WeakKeyDictionary[Connection, dict[Cut, set[int]]] = WeakKeyDictionary()


def check_cuts(start: Cursor) -> None:
    """Raises before a pass if a `take` and a `skip` that have both been read would share rows."""
    chain = start.chain
    if not chain.cuts or stored.began_earlier(chain):
        return
    varies = any(part.order.varies_by_epoch for part in chain.parts)
    epoch = start.epoch + start.earlier_passes if varies else 0
    for cut in chain.cuts:
        own = _epochs.setdefault(chain.tables[0].connection, {}).setdefault(cut, set())
        if len(own) < 2:
            own.add(_ANY_ROW if _may_repeat_rows(chain) else epoch)
        others = {n for read in list(_epochs.values()) for n in read.get(cut.other_side, ())}
        if others and chain.draws_on_other_rows:
            raise ValueError(
                f"take({cut.edge}) and skip({cut.edge}) would hold each other's values, in their "
                "contexts or histories. To hold rows out, call random_split() with by="
            )
        if others and (len(own | others) > 1 or _ANY_ROW in own):
            raise ValueError(
                f"take({cut.edge}) and skip({cut.edge}) would share rows, since this order changes "
                "with the epoch or has a row more than once. To hold rows out, call random_split() "
                "before resample(), mix() and batch(). If they may share, put epoch(n) before them"
            )


def _may_repeat_rows(chain: Chain) -> bool:
    order, sources = chain.order, chain.sources
    if any(isinstance(stage, Repeat) for stage in chain.stages) or order.steps is None:
        return True
    if any(source.is_drawn for source in sources):
        return True
    given = order.given_by_sources(order.steps) if chain.mixture else []
    return any(
        rows > min(source.order.end, source.epoch_rows)
        for rows, source in zip(given, sources, strict=False)
    )
