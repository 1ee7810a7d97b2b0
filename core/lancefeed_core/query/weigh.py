"""The weights of `resample`."""

from dataclasses import asdict, dataclass

from lancefeed_core.order.draws import MAX_WEIGHT
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.description import Description
from lancefeed_core.query.pack import Pack
from lancefeed_wire.v1 import lancefeed_pb2 as pb


@dataclass(frozen=True)
class Weigh(Clause):
    sql: str | None
    by: str | None = None
    values: tuple[str, ...] = ()  # as JSON
    weights: tuple[float, ...] = ()

    call = "resample()"
    is_slow_to_plan = is_measure = True

    def __post_init__(self) -> None:
        if (self.sql is None) == (self.by is None) or len(self.values) != len(self.weights):
            raise ValueError(
                'resample() takes SQL, such as "quality * 2"; or by=COLUMN, alone or with '
                "{value: weight}"
            )
        for value, weight in zip(self.values, self.weights, strict=True):
            if not 0 <= weight <= MAX_WEIGHT:
                raise ValueError(f"a weight is from 0 to {MAX_WEIGHT:,}, and {value}'s is {weight}")

    @classmethod
    def from_proto(cls, body: pb.Weigh) -> "Weigh":
        sql, by = (getattr(body, name) if body.HasField(name) else None for name in ("sql", "by"))
        return cls(sql, by, tuple(body.values), tuple(body.weights))

    def to_proto(self) -> pb.Clause:
        return pb.Clause(weigh=asdict(self))

    @property
    def texts(self) -> list[str]:
        return [self.sql or self.by or ""]

    def check_before(self, later: Clause) -> None:
        if later.is_filter or isinstance(later, Weigh | Pack):
            raise ValueError(f"call resample() once, and put {later.call} before it")

    def add_to(self, description: Description) -> None:
        listed = ", ".join(f"{v}: {w:g}" for v, w in zip(self.values, self.weights, strict=True))
        how = self.sql or f"{self.by}, {listed or 'with equal shares'}"
        description.lines.append(f"weigh by {how}")
        description.decide(["resample", self.sql, self.by, list(self.values), list(self.weights)])
