"""A query's clauses, folded into the one filter and one projection that Lance takes."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from lancefeed_core.columns.made import NEXT_PREFIX
from lancefeed_core.columns.schemas import child_fields, nested_fields
from lancefeed_core.messages import quoted, unknown
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.filter import Filter
from lancefeed_core.query.sample import Sample
from lancefeed_core.query.select import Select, quote_name
from lancefeed_core.query.weigh import Weigh
from lancefeed_server.sql import checks as sql
from lancefeed_server.sql.hashes import with_hashes
from lancefeed_server.sql.limits import MAX_CONDITIONS, check_limits
from lancefeed_server.sql.times import with_typed_times
from lancefeed_server.storage.lance_errors import planning
from lancefeed_server.storage.plan import Among, Condition, Output, Query, Share
from lancefeed_server.storage.snapshot import Snapshot

MAX_COLUMNS = MAX_CONDITIONS
_ROW_IDS = ("_rowid", "_rowaddr")
_ROW_VERSIONS = ("_row_created_at_version", "_row_last_updated_at_version")
_BEYOND_LANCE = re.compile(r"(?s)could not convert to literal|(CASE|INTERVAL) .* is not supported")
Measure = tuple[Clause, tuple[Output, ...]]


@dataclass(frozen=True)
class Renaming:
    """A filter that was handed down past selects, and what they have made its names mean."""

    clause: Clause
    names: tuple[tuple[str, str], ...]


def resolve(snapshot: Snapshot, clauses: Sequence[Clause | Renaming | Among]) -> Query:
    scope = _Scope(snapshot)
    filters: list[Condition] = []
    measures: list[Measure] = []
    shown = (name for name in scope.schema.names if not name.startswith(NEXT_PREFIX))
    outputs = {name: _stored(name) for name in shown if is_readable(name)}
    for clause in clauses:
        if isinstance(clause, Select):
            outputs = scope.select(clause)
            continue
        found = clause if isinstance(clause, Among) else scope.stored(clause)
        if isinstance(found, tuple):
            measures.append(found)
            continue
        if isinstance(found, str) and filters and isinstance(filters[-1], str):
            found = f"{filters.pop()} AND {found}"
        filters.append(found)
    return Query(tuple(filters), outputs, tuple(measures))


def names_used(clause: Clause) -> set[str]:
    """Returns the names that a clause which goes to storage may use.

    For a field, that is its column too.
    """
    if isinstance(clause, Filter | Weigh) and clause.sql is not None:
        return sql.names_in(clause.sql)
    return {each for name in clause.texts for each in (name, name.partition(".")[0])}


class _Scope:
    """The names that a clause can use: the dataset's columns, under those that selects made."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.schema: pa.Schema = snapshot.dataset.schema
        self.columns = set(self.schema.names)
        self.made: dict[str, Output] = {}
        self.characters = 0

    def stored(self, clause: Clause | Renaming) -> str | Share | Measure:
        if isinstance(clause, Renaming):
            made = self.made
            self.made = made | {name: self.named(source) for name, source in clause.names}
            found, self.made = self.stored(clause.clause), made
            return found
        if isinstance(clause, Filter):
            return self._predicate(clause.sql)
        if isinstance(clause, Weigh) and clause.sql is not None:
            return clause, self._weights(clause.sql)
        if not isinstance(clause, Sample):
            return clause, tuple(map(self.named, clause.texts))
        by = None if clause.by is None else self.named(clause.by)
        return Share(clause.seed, clause.start, clause.stop, by, clause.by_position)

    def _weights(self, text: str) -> tuple[Output, ...]:
        """Gives the weight. If it divides, also what it would be if no division were rounded."""
        found = [self._output("weight", text)]
        if (exact := sql.with_exact_division(text)) != text:
            with suppress(ValueError):
                found.append(self._output("weight", exact))
        return tuple(found)

    def _predicate(self, text: str) -> str:
        subject = f"filter {quoted(text)}"
        clean = self._checked(subject, text)
        with self._compiling(subject, text):
            return _accepted(
                clean,
                lambda own: self.snapshot.compile(columns=[], filter=own, use_scalar_index=False),
            )

    def select(self, clause: Select) -> dict[str, Output]:
        outputs: dict[str, Output] = {}
        for name, text in clause.columns:
            if name in outputs:
                raise ValueError(f"column {quoted(name)} is selected twice")
            if len(outputs) == MAX_COLUMNS:
                raise ValueError(f"a select has at most {MAX_COLUMNS:,} columns")
            outputs[name] = self.named(name) if text is None else self._output(name, text)
        if not outputs:
            raise ValueError("select at least one column")
        # A name's earlier meaning goes, and so do those of the fields under it.
        changed = clause.definitions
        kept = {
            name: output
            for name, output in self.made.items()
            if name not in outputs and name.partition(".")[0] not in changed
        }
        self.made = kept | {name: out for name, out in outputs.items() if out.path != (name,)}
        return outputs

    def _is_only_a_name(self, text: str) -> bool:
        """Tells whether it is a column's name, and means nothing else as SQL."""
        if text not in self.made and text not in self.columns:
            return False
        if text.isidentifier():
            return True
        try:
            with planning("", ()):
                clean = sql.checked(text, self._definition)
                self.snapshot.compile(columns={"trial": clean})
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

    def named(self, name: str) -> Output:
        if name in self.made:
            return self.made[name]
        if name in self.columns:
            if not is_readable(name):
                raise ValueError(
                    f"Lance cannot read column {quoted(name)}, since its name has a backtick"
                )
            return _stored(name)
        if name in _ROW_VERSIONS:
            self._check_has_versions(name)
        if name in (*_ROW_IDS, *_ROW_VERSIONS):
            return Output(quote_name(name))
        paths = {".".join(path): path for field in self.schema for path in _paths(field)}
        head, _, rest = name.partition(".")
        if head in self.made and not self.made[head].path:
            raise ValueError(
                f"{quoted(head)} is made by an expression, so select the field in that expression"
            )
        stored_name = ".".join([*self.made[head].path, rest]) if head in self.made else name
        if stored_name not in paths:
            raise ValueError(unknown("column", name, [*paths, *self.made]))
        return _stored(*paths[stored_name])

    def _output(self, name: str, text: str) -> Output:
        if self._is_only_a_name(text):
            return self.named(text)
        subject = f"column {quoted(name)} = {quoted(text)}"
        clean = self._checked(subject, text)
        with self._compiling(subject, text):
            return Output(_accepted(clean, lambda own: self.snapshot.compile(columns={name: own})))

    def _checked(self, subject: str, text: str) -> str:
        try:
            sql.check_length(self.characters + len(text))
            clean = with_hashes(sql.checked(text, self._definition))
            for name in (each for each in _ROW_VERSIONS if each in text.lower()):
                if name in map(str.lower, sql.names_in(text)):
                    self._check_has_versions(name)
            clean = with_typed_times(clean, self._type_of) if self._has_times else clean
            sql.check_length(len(clean) - 2)  # without its brackets
        except ValueError as error:
            raise ValueError(f"{subject}: {error}") from None
        self.characters += len(clean)
        return clean

    def _check_has_versions(self, name: str) -> None:
        """Raises unless the table records each row's version.

        Lance would give the same version for every row.
        """
        if not self.snapshot.dataset.has_stable_row_ids:
            raise ValueError(
                f"only a table with stable row ids knows {name}: write it with `lancefeed import`, "
                "or with enable_stable_row_ids=True"
            )

    def _definition(self, name: str) -> str | None:
        if name not in self.made and name not in self.columns:  # Lance ignores case, so we do too
            name = next((made for made in self.made if made.lower() == name.lower()), name)
        return self.made[name].sql if name in self.made else None


def _accepted(clean: str, compile: Callable[[str], None]) -> str:
    """Returns the SQL in a form that Lance compiles.

    Lance's own planner has no CASE or INTERVAL, and gives a constant the type of the column beside
    it. It leaves a function's arguments to DataFusion's, which is a whole one. What the first takes
    stays with it, and so keeps its types and its indexes.
    """
    try:
        compile(clean)
    except ValueError as error:
        if not _BEYOND_LANCE.search(str(error)):
            raise
        check_limits(sql.tokenize(clean := f"coalesce{clean}"))
        compile(clean)
    return clean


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
