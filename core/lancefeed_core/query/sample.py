"""`random_split`: one of its parts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from lancefeed_core.query.clause import Clause
from lancefeed_core.query.description import Description
from lancefeed_core.query.select import meaning_of
from lancefeed_wire.v1 import lancefeed_pb2 as pb


@dataclass(frozen=True)
class Sample(Clause):
    """Keeps one part of a `random_split`.

    Each row has a place in [0, 1), and those in [start, stop) stay.
    """

    seed: int
    start: float
    stop: float
    by: str | None  # None is the row's id
    by_position: bool = False  # as formats 1 to 3 went, where there was no `by`

    call = "random_split()"
    is_slow_to_plan = is_filter = True

    def __post_init__(self) -> None:
        if not 0 <= self.start <= self.stop <= 1:
            raise ValueError("a sample needs 0 <= start <= stop <= 1")

    @classmethod
    def from_proto(cls, body: pb.Sample) -> "Sample":
        by = body.by if body.HasField("by") else None
        return cls(body.seed, body.start, body.stop, by, body.by_position)

    def to_proto(self) -> pb.Clause:
        return pb.Clause(sample=asdict(self))

    @property
    def texts(self) -> list[str]:
        return [self.by] if self.by else []

    @property
    def goes_by_id(self) -> bool:
        return self.by in (None, "_rowid") and not self.by_position

    def as_share_of(self, earlier: Sequence[Clause]) -> "Sample":
        """Narrows an earlier split by the same column and seed.

        One column and seed give the same places again, and only a range of those is left.
        """
        for index, other in reversed(list(enumerate(earlier))):
            if isinstance(other, Sample) and other._key(earlier[:index]) == self._key(earlier):
                return replace(self, start=other._at(self.start), stop=other._at(self.stop))
        return self

    def _key(self, earlier: Sequence[Clause]) -> tuple:
        return self.seed, self.by_position, self.by and meaning_of(self.by, earlier)

    def _at(self, share: float) -> float:
        return self.stop if share == 1 else self.start + share * (self.stop - self.start)

    def add_to(self, description: Description) -> None:
        by = "" if self.by is None else f", by {self.by}"
        description.lines.append(
            f"random_split from {self.start:g} to {self.stop:g}, seed {self.seed}{by}"
        )
        by_id = ["by id"] if self.by is None and not self.by_position else []
        description.has_sample = True
        description.decide(
            ["random_split", self.seed, self.start, self.stop, self.by or "", *by_id]
        )
