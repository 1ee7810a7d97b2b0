"""A query's clauses, folded into the one filter and one projection that Lance takes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from lancefeed_core.columns.schemas import child_fields, nested_fields
from lancefeed_core.messages import quoted, unknown
from lancefeed_server.query import sql
from lancefeed_server.query.sql_limits import MAX_CONDITIONS
from lancefeed_server.query.times import with_typed_times
from lancefeed_server.storage.lance_errors import planning
from lancefeed_server.storage.snapshot import Snapshot, quote_name
from lancefeed_wire.v1 import lancefeed_pb2 as pb

MAX_CLAUSES = 64
MAX_COLUMNS = MAX_CONDITIONS
_ROW_IDS = ("_rowid", "_rowaddr")


@dataclass(frozen=True)
class Output:
    sql: str
    path: tuple[str, ...] = ()  # into the dataset's columns; empty for an expression


@dataclass(frozen=True)
class Sample:
    seed: int
    start: float
    stop: float
    by: Output | None


@dataclass(frozen=True)
class Query:
    sieves: tuple[str | Sample, ...]  # in order, with neighbouring filters joined
    outputs: dict[str, Output]

    @property
    def filter(self) -> str | None:
        return " AND ".join(each for each in self.sieves if isinstance(each, str)) or None

    @property
    def projection(self) -> dict[str, str]:
        return {name: output.sql for name, output in self.outputs.items()}

    @property
    def has_expressions(self) -> bool:
        return not all(output.path for output in self.outputs.values())


def resolve(snapshot: Snapshot, clauses: list[pb.Clause]) -> Query:
    scope = _Scope(snapshot)
    sieves: list[str | Sample] = []
    outputs = {name: _stored(name) for name in scope.schema.names if is_readable(name)}
    for clause in clauses:
        if clause.WhichOneof("kind") == "filter":
            earlier = f"{sieves.pop()} AND " if sieves and isinstance(sieves[-1], str) else ""
            sieves.append(earlier + scope.predicate(clause.filter))
        elif clause.HasField("sample"):
            sieves.append(scope.sample(clause.sample))
        else:
            outputs = scope.select(clause.select.columns)
    return Query(tuple(sieves), outputs)


class _Scope:
    """The names that a clause can use: the dataset's columns, under those that selects made."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.dataset = snapshot.dataset
        self.schema: pa.Schema = snapshot.dataset.schema
        self.columns = set(self.schema.names)
        self.made: dict[str, Output] = {}
        self.characters = 0

    def predicate(self, text: str) -> str:
        subject = f"filter {quoted(text)}"
        clean = self._checked(subject, text)
        with self._compiling(subject, text):
            scanner = self.dataset.scanner(
                columns=[], with_row_id=True, filter=clean, use_scalar_index=False
            )
            scanner.explain_plan()
        return clean

    def sample(self, clause: pb.Sample) -> Sample:
        if not 0 <= clause.start <= clause.stop <= 1:
            raise ValueError("a sample needs 0 <= start <= stop <= 1")
        by = self._named(clause.by) if clause.HasField("by") else None
        return Sample(clause.seed, clause.start, clause.stop, by)

    def select(self, columns: Iterable[pb.Select.Column]) -> dict[str, Output]:
        outputs: dict[str, Output] = {}
        for column in columns:
            if column.name in outputs:
                raise ValueError(f"column {quoted(column.name)} is selected twice")
            if len(outputs) == MAX_COLUMNS:
                raise ValueError(f"a select has at most {MAX_COLUMNS:,} columns")
            if not column.HasField("expression"):
                outputs[column.name] = self._named(column.name)
            elif self._is_only_a_name(column.expression):
                outputs[column.name] = self._named(column.expression)
            else:
                outputs[column.name] = self._expression(column.name, column.expression)
        if not outputs:
            raise ValueError("select at least one column")
        self.made |= {name: out for name, out in outputs.items() if out.path != (name,)}
        return outputs

    def _is_only_a_name(self, text: str) -> bool:
        """Whether it is a column's name, and means nothing else as SQL."""
        if text not in self.made and text not in self.columns:
            return False
        if text.isidentifier():
            return True
        try:
            with planning("", ()):
                clean = sql.checked(text, self._definition)
                self.dataset.scanner(columns={"trial": clean}, with_row_id=True).explain_plan()
        except ValueError:
            return True
        raise ValueError(_ambiguity(text))

    @contextmanager
    def _compiling(self, subject: str, text: str) -> Iterator[None]:
        unquoted = sql.unquoted_names(text, self.schema.names)
        try:
            with planning(subject, self._names()):
                yield
        except ValueError as error:
            hint = f". Column {quoted(unquoted[0])} needs `backticks`" if unquoted else ""
            raise ValueError(f"{error}{hint}") from None
        if unquoted:
            raise ValueError(f"{subject}: {_ambiguity(unquoted[0])}")

    def _type_of(self, path: list[str]) -> pa.DataType | None:
        kind: pa.DataType | None = self._stored_types.get(path[0]) or self._stored_types.get(
            path[0].lower()
        )
        for name in path[1:]:
            fields = child_fields(kind) if kind is not None and pa.types.is_struct(kind) else []
            kind = next(
                (field.type for field in fields if field.name.lower() == name.lower()), None
            )
        return kind

    @cached_property
    def _stored_types(self) -> dict[str, pa.DataType]:
        exact = dict(zip(self.schema.names, self.schema.types, strict=True))
        return {name.lower(): kind for name, kind in exact.items()} | exact

    @cached_property
    def _has_times(self) -> bool:
        return any(
            pa.types.is_temporal(f.type) for each in self.schema for f in nested_fields(each)
        )

    def _names(self) -> list[str]:
        return [*self.schema.names, *self.made]

    def _named(self, name: str) -> Output:
        if name in self.made:
            return self.made[name]
        if name in self.columns:
            if not is_readable(name):
                raise ValueError(
                    f"Lance cannot read column {quoted(name)}, since its name has a backtick"
                )
            return _stored(name)
        if name in _ROW_IDS:
            return Output(quote_name(name))
        paths = {".".join(path): path for field in self.schema for path in _paths(field)}
        head, _, rest = name.partition(".")
        stored_name = ".".join([*self.made[head].path, rest]) if head in self.made else name
        if stored_name not in paths:
            raise ValueError(unknown("column", name, [*paths, *self.made]))
        return _stored(*paths[stored_name])

    def _expression(self, name: str, text: str) -> Output:
        subject = f"column {quoted(name)} = {quoted(text)}"
        clean = self._checked(subject, text)
        with self._compiling(subject, text):
            self.dataset.scanner(columns={name: clean}, with_row_id=True).explain_plan()
        return Output(clean)

    def _checked(self, subject: str, text: str) -> str:
        try:
            sql.check_length(self.characters + len(text))
            clean = sql.checked(text, self._definition)
            clean = with_typed_times(clean, self._type_of) if self._has_times else clean
            sql.check_length(len(clean) - 2)  # without its brackets
        except ValueError as error:
            raise ValueError(f"{subject}: {error}") from None
        self.characters += len(clean)
        return clean

    def _definition(self, name: str) -> str | None:
        if name not in self.made and name not in self.columns:  # Lance ignores case, so we do too
            name = next((made for made in self.made if made.lower() == name.lower()), name)
        return self.made[name].sql if name in self.made else None


def is_readable(name: str) -> bool:
    return "`" not in name


def _ambiguity(name: str) -> str:
    return (
        f"{quoted(name)} is the name of a column, and is also SQL that means something else: put "
        "the name in `backticks` for the column, or add spaces or brackets for the expression"
    )


def _stored(*path: str) -> Output:
    return Output(".".join(map(quote_name, path)), path)


def _paths(field: pa.Field) -> list[tuple[str, ...]]:
    children = child_fields(field.type) if pa.types.is_struct(field.type) else []
    return [(field.name,), *((field.name, *path) for child in children for path in _paths(child))]
