"""`filter`."""

from dataclasses import dataclass

from lancefeed_core.query.clause import Clause
from lancefeed_core.query.description import Description
from lancefeed_wire.v1 import lancefeed_pb2 as pb


@dataclass(frozen=True)
class Filter(Clause):
    sql: str
    known_as: str | None = None  # in states, if that is other SQL

    call, is_filter = "filter()", True

    @property
    def texts(self) -> list[str]:
        return [self.sql]

    @classmethod
    def from_proto(cls, body: str) -> "Filter":
        return cls(body)

    def to_proto(self) -> pb.Clause:
        return pb.Clause(filter=self.sql)

    def add_to(self, description: Description) -> None:
        description.lines.append(f"filter {self.sql}")
        description.decide((self.known_as or self.sql).strip())
