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

    @classmethod
    def of(cls, request: pb.ReadRequest) -> "Stripe | None":
        own = request.stripe
        return cls(own.rows, own.count, own.index) if request.HasField("stripe") else None

    def owners(self, numbers: Indices) -> Indices:
        return numbers // self.rows % self.count
