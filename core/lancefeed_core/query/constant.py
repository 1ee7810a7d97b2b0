"""A column with one value, such as a mix's `source_column`."""

from dataclasses import asdict, dataclass

from lancefeed_core.query.clause import Clause
from lancefeed_core.query.description import Description
from lancefeed_wire.v1 import lancefeed_pb2 as pb


@dataclass(frozen=True)
class Constant(Clause):
    name: str
    value: int = 0
    empty_list: bytes = b""  # in place of the value: the schema of one list

    call = "mix()"
    ends_sql = remakes_rows = True

    @classmethod
    def from_proto(cls, body: pb.Constant) -> "Constant":
        return cls(body.name, body.value, body.empty_list)

    def to_proto(self) -> pb.Clause:
        return pb.Clause(constant=asdict(self))

    def add_to(self, description: Description) -> None:
        description.lines.append(f"add {self.name} = {'[]' if self.empty_list else self.value}")
