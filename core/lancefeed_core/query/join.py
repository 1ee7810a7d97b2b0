"""`join`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lancefeed_core.query.clause import Clause
from lancefeed_core.query.description import Description
from lancefeed_wire.v1 import lancefeed_pb2 as pb

MAX_JOINS = 16


class Pin(NamedTuple):
    """One version of a joined table."""

    dataset: str
    version: int
    snapshot: str
    identity: str


@dataclass(frozen=True)
class Join(Clause):
    pin: Pin
    clauses: tuple[Clause, ...]  # of the other table
    on: str
    right_on: str
    prefix: str
    missing: int
    is_version_asked: bool = field(default=False, compare=False, repr=False)  # by the program

    call = "join()"
    is_slow_to_plan = ends_sql = True

    def __post_init__(self) -> None:
        if self.missing not in pb.Join.Missing.values():
            raise ValueError("the join has a `missing` that this worker does not know")
        if late := next((c for c in self.clauses if c.remakes_rows or c.is_measure), None):
            raise ValueError(f"join() looks up stored rows: call {late.call} on its result instead")

    @classmethod
    def from_proto(cls, body: pb.Join, clauses: tuple[Clause, ...] = ()) -> "Join":
        """Reads a join from its message. `clauses` are those of `body.other`."""
        other = body.other
        pin = Pin(other.dataset, other.version, other.snapshot, other.identity)
        return cls(pin, clauses, body.on, body.right_on, body.prefix, body.missing)

    def to_proto(self) -> pb.Clause:
        other = pb.Query(**self.pin._asdict(), clauses=[each.to_proto() for each in self.clauses])
        names = {"on": self.on, "right_on": self.right_on, "prefix": self.prefix}
        return pb.Clause(join={"other": other, "missing": self.missing, **names})

    @property
    def is_filter(self) -> bool:  # type: ignore[override]
        return self.missing == pb.Join.DROP_ROW

    @property
    def goes_to_storage(self) -> bool:
        return False

    def check_after(self, earlier: Sequence[Clause]) -> None:
        super().check_after(earlier)
        self.check_rows_are_stored(earlier)
        if len(joins_in([*earlier, self])) > MAX_JOINS:
            raise ValueError(f"a query has at most {MAX_JOINS} joins, with those of joined tables")

    def add_to(self, description: Description) -> None:
        other = Description()
        for clause in self.clauses:
            clause.add_to(other)
        missing = pb.Join.Missing.Name(self.missing).lower().replace("_", " ")
        description.lines.append(
            f"join {self.pin.dataset} version {self.pin.version} on {self.on} = {self.right_on}, "
            f"if missing {missing}" + (f" ({'; '.join(other.lines)})" if other.lines else "")
        )
        if self.is_filter:
            description.decide(["join", self.on, self.right_on, other.rows])


def joins_in(clauses: Sequence[Clause]) -> list[Join]:
    """Lists each, and after it those of its other table."""
    own = (clause for clause in clauses if isinstance(clause, Join))
    return [each for join in own for each in (join, *joins_in(join.clauses))]


def with_pins(clauses: Sequence[Clause], pins: Iterator[Pin]) -> tuple[Clause, ...]:
    """Takes a pin for each join, in the order of `joins_in`."""
    return tuple(
        replace(each, pin=next(pins), clauses=with_pins(each.clauses, pins))
        if isinstance(each, Join)
        else each
        for each in clauses
    )
