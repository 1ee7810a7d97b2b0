"""`with_context`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from lancefeed_core.query.clause import Clause
from lancefeed_core.query.description import Description
from lancefeed_wire.v1 import lancefeed_pb2 as pb

MAX_OFFSETS, MAX_DISTANCE = 4096, 1 << 16


@dataclass(frozen=True)
class Context(Clause):
    offsets: tuple[tuple[str, tuple[int, ...]], ...]  # for each column
    by: str | None
    spans_samples: bool = False  # as in formats 1 to 3
    order_by: str | None = None
    by_place: bool = False  # as in formats 1 to 4

    call = "with_context()"
    is_slow_to_plan = ends_sql = True

    def __post_init__(self) -> None:
        if not self.offsets or len(dict(self.offsets)) < len(self.offsets):
            raise ValueError("with_context() takes at least one column, and each only once")
        for _, own in self.offsets:
            if not 1 <= len(own) <= MAX_OFFSETS or max(map(abs, own)) > MAX_DISTANCE:
                raise ValueError(
                    f"a column has 1 to {MAX_OFFSETS:,} offsets, within {MAX_DISTANCE:,} rows"
                )

    @classmethod
    def from_proto(cls, body: pb.Context) -> "Context":
        offsets = tuple((each.name, tuple(each.offsets)) for each in body.columns)
        by, order_by = (getattr(body, n) if body.HasField(n) else None for n in ("by", "order_by"))
        return cls(offsets, by, body.spans_samples, order_by, body.by_place)

    def to_proto(self) -> pb.Clause:
        columns = [{"name": name, "offsets": own} for name, own in self.offsets]
        settings = {name: value for name, value in asdict(self).items() if name != "offsets"}
        return pb.Clause(context={"columns": columns, **settings})

    def check_after(self, earlier: Sequence[Clause]) -> None:
        super().check_after(earlier)
        if ending := next((each for each in earlier if each.ends_sql), None):
            raise ValueError(
                f"with_context() works on stored rows: call it once, before {ending.call}"
            )

    def add_to(self, description: Description) -> None:
        description.has_context = True
        if description.has_sample and not self.spans_samples:
            description.details.append(["context stops at held-out rows"])
        if not self.by_place:
            description.details.append(["context in order of", self.order_by or "writing"])
        parts = [f"{name} at {list(own)}" for name, own in self.offsets]
        parts += [f"by {self.by}"] if self.by else []
        parts += [f"in order of {self.order_by}"] if self.order_by else []
        description.lines.append(f"with_context {', '.join(parts)}")
