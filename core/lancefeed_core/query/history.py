"""`with_history`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from lancefeed_core.query.clause import Clause
from lancefeed_core.query.description import Description
from lancefeed_wire.v1 import lancefeed_pb2 as pb

MAX_ROWS = 1 << 16


@dataclass(frozen=True)
class History(Clause):
    columns: tuple[str, ...]
    rows: int
    by: str
    order_by: str

    call = "with_history()"
    is_slow_to_plan = ends_sql = True

    def __post_init__(self) -> None:
        if not self.columns or len({*self.columns}) < len(self.columns):
            raise ValueError("with_history() takes at least one column, and each only once")
        if not 1 <= self.rows <= MAX_ROWS:
            raise ValueError(f"a history has 1 to {MAX_ROWS:,} rows, not {self.rows:,}")

    @classmethod
    def from_proto(cls, body: pb.History) -> "History":
        return cls(tuple(body.columns), body.rows, body.by, body.order_by)

    def to_proto(self) -> pb.Clause:
        return pb.Clause(history=asdict(self))

    def check_after(self, earlier: Sequence[Clause]) -> None:
        super().check_after(earlier)
        self.check_rows_are_stored(earlier)

    def add_to(self, description: Description) -> None:
        description.has_context = True
        description.lines.append(
            f"with_history {', '.join(self.columns)}, the last {self.rows}, by {self.by}, "
            f"in order of {self.order_by}"
        )
