"""A worker's share of the table, so that several disk caches do not all hold the same rows."""

from dataclasses import dataclass

from lancefeed_core.arrays import Indices
from lancefeed_core.order.stage import MAX_POSITION
from lancefeed_wire.v1 import lancefeed_pb2 as pb


@dataclass(frozen=True)
class Stripe:
    """The rows are dealt out `rows` at a time, and these are the ones that fall to `index`."""

    rows: int
    count: int
    index: int = 0

    def __post_init__(self) -> None:
        if not (0 < self.rows <= MAX_POSITION and self.index < self.count <= MAX_POSITION):
            raise ValueError("a stripe needs rows above 0, and an index below its count")

    def owners(self, numbers: Indices) -> Indices:
        return numbers // self.rows % self.count

    def added_to(self, order: pb.Order) -> pb.Order:
        order.stages.add(stripe={"rows": self.rows, "count": self.count, "index": self.index})
        return order


def without_stripe(order: pb.Order) -> tuple[pb.Order, Stripe | None]:
    """On the wire it is the last stage, so that a worker that lacks stripes refuses it."""
    if not order.stages or not order.stages[-1].HasField("stripe"):
        return order, None
    last = order.stages[-1].stripe
    rest = pb.Order(
        stages=order.stages[:-1], split=order.split if order.HasField("split") else None
    )
    return rest, Stripe(last.rows, last.count, last.index)
