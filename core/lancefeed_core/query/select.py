"""`select` and `with_columns`."""

from collections.abc import Sequence
from dataclasses import dataclass

from lancefeed_core.query.clause import Clause
from lancefeed_core.query.description import Description
from lancefeed_wire.v1 import lancefeed_pb2 as pb


@dataclass(frozen=True)
class Select(Clause):
    columns: tuple[tuple[str, str | None], ...]  # each name, and its SQL unless it means itself

    call = "select()"

    @classmethod
    def of(cls, names: Sequence[str]) -> "Select":
        return cls(tuple((name, None) for name in names))

    @classmethod
    def from_proto(cls, body: pb.Select) -> "Select":
        return cls(
            tuple(
                (c.name, c.expression if c.HasField("expression") else None) for c in body.columns
            )
        )

    def to_proto(self) -> pb.Clause:
        columns = [{"name": name, "expression": sql} for name, sql in self.columns]
        return pb.Clause(select={"columns": columns})

    @property
    def definitions(self) -> dict[str, str]:
        """Returns the names that it gives a new meaning."""
        return {name: sql for name, sql in self.columns if sql and sql != name}

    def redefines(self, column: str) -> bool:
        return any(f"{column}.".startswith(f"{name}.") for name in self.definitions)

    def add_to(self, description: Description) -> None:
        listed = (f"{name} = {sql}" if sql else name for name, sql in self.columns)
        description.lines.append("select " + ", ".join(listed))
        description.define(list(map(list, self.definitions.items())))


def meaning_of(column: str, clauses: Sequence[Clause]) -> tuple[int, str]:
    """Returns the clause that made a column, or -1, and its name there.

    Two names of one column get the same.
    """
    for index, clause in reversed(list(enumerate(clauses))):
        if isinstance(clause, Select) and clause.redefines(column):
            other = clause.definitions.get(column, "").strip().strip("`")
            if not other.isidentifier():
                return index, column
            column = other
    return -1, column


def quote_name(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
