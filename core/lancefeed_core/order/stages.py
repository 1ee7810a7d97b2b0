"""The stages of an order, as values and as protocol messages. lancefeed.proto defines each."""

from dataclasses import asdict, dataclass

from lancefeed_wire.v1 import lancefeed_pb2 as pb


@dataclass(frozen=True)
class Slice:
    start: int = 0
    stride: int = 1
    count: int | None = None

    def then(self, outer: "Slice") -> "Slice":
        """The one slice that equals this one followed by `outer`."""
        count = outer.count if self.count is None else outer.length(self.count)
        return Slice(self.start + outer.start * self.stride, self.stride * outer.stride, count)

    def length(self, inner: int | None) -> int | None:
        if inner is None:
            return self.count
        available = len(range(self.start, inner, self.stride))
        return available if self.count is None else min(available, self.count)


@dataclass(frozen=True)
class Repeat:
    count: int | None = None

    def length(self, inner: int | None) -> int | None:
        if inner == 0 or self.count == 0:
            return 0
        return None if inner is None or self.count is None else inner * self.count


@dataclass(frozen=True)
class Shuffle:
    seed: int
    reshuffle: bool
    exact: bool
    window_rows: int

    def length(self, inner: int | None) -> int | None:
        return inner


@dataclass(frozen=True)
class Batch:
    rows: int
    remainder: int = pb.Batch.KEEP

    def length(self, inner: int | None) -> int | None:
        if inner is None:
            return None
        whole, rest = divmod(inner, self.rows)
        return whole + (rest > 0 and self.remainder != pb.Batch.DROP)


@dataclass(frozen=True)
class Split:
    count: int = 1
    index: int = 0
    width: int = 1


Stage = Slice | Repeat | Shuffle | Batch
_KINDS = {"slice": Slice, "repeat": Repeat, "shuffle": Shuffle, "batch": Batch}


def stage_to_dict(stage: Stage) -> dict[str, dict]:
    return {type(stage).__name__.lower(): asdict(stage)}


def stage_from_proto(message: pb.Stage) -> Stage:
    kind = message.WhichOneof("kind")
    if kind is None:
        raise ValueError("the order has a stage that this worker does not know")
    body = getattr(message, kind)
    return _KINDS[kind](
        **{
            field.name: getattr(body, field.name)
            for field in body.DESCRIPTOR.fields
            if not field.has_presence or body.HasField(field.name)
        }
    )
