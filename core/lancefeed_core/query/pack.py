"""`pack`: rows that are sequences, cut from lists."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from lancefeed_core.packing import MAX_LENGTH, Joined, Whole
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.description import Description
from lancefeed_core.repacking import GROUP_DOCUMENTS, Jumbled, Repacked
from lancefeed_wire.v1 import lancefeed_pb2 as pb


@dataclass(frozen=True)
class Pack(Clause):
    columns: tuple[str, ...]
    length: int
    eos: tuple[str, ...]  # for each column, as JSON; or none
    whole: bool
    lengths: str | None
    overlong: int
    bos: tuple[str, ...] = ()
    padding: tuple[str, ...] = ()
    seed: int | None = None  # of a shuffle before it
    masks_errors: bool = False
    carry: tuple[str, ...] = ()

    call = "pack()"
    is_slow_to_plan = ends_sql = remakes_rows = True

    def __post_init__(self) -> None:
        if not 1 <= self.length <= MAX_LENGTH:
            raise ValueError(f"a packed sequence has 1 to {MAX_LENGTH:,} items")
        if self.overlong not in pb.Pack.Overlong.values():
            raise ValueError("the pack has an `overlong` that this worker does not know")
        counts = set(map(len, (self.eos, self.bos, self.padding)))
        if not self.columns or counts - {0, len(self.columns)}:
            raise ValueError("a pack has at least one column, and each mark for all or for none")
        if self.carry and not (self.whole and self.overlong in (pb.Pack.REFUSE, pb.Pack.DROP)):
            raise ValueError(
                'carry keeps each document in one piece: pass whole=True, and overlong="raise" '
                'or "drop"'
            )

    @classmethod
    def from_proto(cls, body: pb.Pack) -> "Pack":
        return cls(
            columns=tuple(body.columns),
            length=body.length,
            eos=tuple(body.eos),
            whole=body.whole,
            lengths=body.lengths if body.HasField("lengths") else None,
            overlong=body.overlong,
            bos=tuple(body.bos),
            padding=tuple(body.padding),
            seed=body.seed if body.HasField("seed") else None,
            masks_errors=body.masks_errors,
            carry=tuple(body.carry),
        )

    def to_proto(self) -> pb.Clause:
        return pb.Clause(pack=asdict(self))

    @property
    def texts(self) -> list[str]:
        return [*self.columns, self.measured_column]

    @property
    def marks(self) -> int:
        return bool(self.bos) + bool(self.eos)

    @property
    def packing(self) -> Joined | Whole | Repacked:
        return self.packing_with(self.marks)

    def packing_with(self, marks: int) -> Joined | Whole | Repacked:
        sizes, overlong = (self.length, marks), pb.Pack.Overlong.Name(self.overlong).lower()
        if self.seed is None:
            return Whole(*sizes, overlong) if self.whole else Joined(*sizes)
        each = Jumbled(*sizes, overlong) if self.whole else Joined(*sizes, GROUP_DOCUMENTS)
        return Repacked(each, self.seed)

    @property
    def measured_column(self) -> str:
        return self.lengths or self.columns[0]

    def check_after(self, earlier: Sequence[Clause]) -> None:
        super().check_after(earlier)
        if ending := next((each for each in earlier if each.ends_sql), None):
            raise ValueError(
                f"pack() goes by stored lists, so put it before {ending.written_call}. To keep "
                "other columns, such as images, pass whole=True and carry=[...]. If a function "
                "makes the tokens, store them first with `lancefeed add`"
            )

    def check_before(self, later: Clause) -> None:
        if later.is_filter or isinstance(later, Pack):
            raise ValueError("pack() makes new rows: put filter() and random_split() before it")
        if later.is_measure and later.texts:
            raise ValueError(
                f"{later.call} goes by stored rows, and pack() makes new ones: mix() packs of the "
                "filtered rows instead"
            )

    def add_to(self, description: Description) -> None:
        marks = {"bos": self.bos, "eos": self.eos, "padding": self.padding}
        parts = [
            f"pack {', '.join(self.columns)} into {self.length}",
            *(f"{name} {' '.join(own)}" for name, own in marks.items() if {*own} - {"null"}),
            f"whole, overlong {pb.Pack.Overlong.Name(self.overlong).lower()}" if self.whole else "",
            f"lengths from {self.lengths}" if self.lengths else "",
            f"carrying {', '.join(self.carry)}" if self.carry else "",
            "bad rows masked" if self.masks_errors else "",
        ]
        description.lines.append(", ".join(filter(None, parts)))
        known = [
            "pack",
            self.columns[0],
            self.length,
            list(self.eos[:1]),
            self.whole,
            self.overlong,
        ]
        description.decide([*known, *self.bos[:1]])
