"""What the rows of a batch have in common: a group, a boundary or an image's size."""

from dataclasses import asdict, dataclass

from lancefeed_core.order.bucket import check_boundaries
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.description import Description
from lancefeed_wire.v1 import lancefeed_pb2 as pb


@dataclass(frozen=True)
class Classify(Clause):
    columns: tuple[str, ...]
    boundaries: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()  # heights and widths, in turn
    constant: int = 0

    call = "batch()"
    is_slow_to_plan = is_measure = True

    def __post_init__(self) -> None:
        check_boundaries(self.boundaries)
        wanted = (2,) if self.sizes else (1,) if self.boundaries else (0, 1)
        if len(self.columns) not in wanted or len(self.sizes) % 2 or 0 in self.sizes:
            raise ValueError("a class goes by one column, or by a height and a width")

    @classmethod
    def from_proto(cls, body: pb.Classify) -> "Classify":
        return cls(tuple(body.columns), tuple(body.boundaries), tuple(body.sizes), body.constant)

    def to_proto(self) -> pb.Clause:
        return pb.Clause(classify=asdict(self))

    @property
    def texts(self) -> tuple[str, ...]:
        return self.columns

    def add_to(self, description: Description) -> None:
        what = "shape" if self.sizes else "length" if self.boundaries else "value"
        description.lines.append(f"classes by the {what} of {', '.join(self.columns) or 'source'}")
        known = map(list, (self.columns, self.boundaries, self.sizes))
        description.decide(["classes", *known, self.constant])
