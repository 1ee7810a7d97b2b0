"""`transform`, and the decoders that are built in."""

from dataclasses import asdict, dataclass

from lancefeed_core.query.clause import Clause
from lancefeed_core.query.description import Description
from lancefeed_wire.v1 import lancefeed_pb2 as pb


@dataclass(frozen=True)
class Transform(Clause):
    name: str
    arguments: str  # a JSON object
    version: str = ""  # empty until a worker has told it

    call = "transform()"
    ends_sql = remakes_rows = True

    @property
    def written_call(self) -> str:
        package, _, decoder = self.name.partition(".")
        return f"{decoder}()" if package == "lancefeed" and decoder else self.call

    @classmethod
    def from_proto(cls, body: pb.Transform) -> "Transform":
        return cls(body.name, body.arguments, body.version)

    def to_proto(self) -> pb.Clause:
        return pb.Clause(transform=asdict(self))

    def add_to(self, description: Description) -> None:
        description.lines.append(f"transform {self.name}, version {self.version}, {self.arguments}")
        description.transforms.append([self.name, self.version, self.arguments])
