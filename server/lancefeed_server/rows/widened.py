"""What the relations have in common that keep a table's rows, and change their columns."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa

from lancefeed_core.columns.schemas import Columns
from lancefeed_core.messages import quoted
from lancefeed_core.query.clause import Clause
from lancefeed_server.cache.keys import key_of
from lancefeed_server.functions.calls import Pick
from lancefeed_server.rows.relation import Renamed
from lancefeed_server.rows.rows import Rows, Wanted
from lancefeed_server.rows.stored import StoredRelation, TableRelation
from lancefeed_server.sql.scope import names_used
from lancefeed_server.storage.selection import Selection


@dataclass(frozen=True)
class Wrapping(TableRelation):
    before: TableRelation
    needed: Sequence[str] | None = field(default=None, kw_only=True)

    @property
    def numbered(self) -> StoredRelation:
        return self.before.numbered

    def filtered(self, clause: Clause, renamed: Renamed) -> TableRelation:
        used = names_used(clause)
        sources = {name: self._name_before(renamed.get(name, name), clause.call) for name in used}
        changed = {name: source for name, source in sources.items() if name != source}
        return replace(self, before=self.before.filtered(clause, changed))

    def narrowed(self, names: Sequence[str]) -> TableRelation:
        return replace(self, needed=names)

    def among(self, key: str, selection: Selection) -> TableRelation:
        return replace(self, before=self.before.among(key, selection))

    def stored_name(self, name: str, call: str) -> str:
        return self.before.stored_name(self._name_before(name, call), call)

    def check_keys(self) -> None:
        self.before.check_keys()

    @abstractmethod
    def _name_before(self, name: str, call: str) -> str:
        """Raises if this relation makes that column."""

    def _wanted(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.needed is None or name in self.needed]

    def _with_fields(self, made: Sequence[pa.Field]) -> Columns:
        """Adds these fields to a schema.

        Each takes the place of a column of its name, or else comes last.
        """
        own = self.before.outputs
        fields = {each.name: each for each in (*own.typed, *made)}
        return Columns.of(pa.schema(fields.values(), own.storage.metadata))


def check_not_made(name: str, made: Collection[str], call: str, remedy: str) -> None:
    """Raises if a call names a column that the worker makes.

    SQL ignores case, and a dot leads into a column.
    """
    if {name.lower(), name.lower().partition(".")[0]} & {each.lower() for each in made}:
        raise ValueError(
            f"{call} sees stored values, and column {quoted(name)} is made on the worker: {remedy}"
        )


def only(columns: Columns, names: Sequence[str]) -> Columns:
    return Columns.of(pa.schema(map(columns.typed.field, names), columns.storage.metadata))


@dataclass(frozen=True)
class PickRelation(Wrapping):
    """A select of columns that storage does not have."""

    pick: Pick

    @cached_property
    def outputs(self) -> Columns:
        own, sources = self.before.outputs.typed, self.pick.sources
        self.pick.check(own.names)
        fields = (own.field(source).with_name(name) for name, source in sources.items())
        return Columns.of(pa.schema(fields, self.before.outputs.storage.metadata))

    def _name_before(self, name: str, call: str) -> str:
        return self.pick.source_of(name)

    def holding_values_of(self, name: str) -> Rows:
        return self.before.holding_values_of(self.pick.sources[name])

    def rows(self) -> Rows:
        columns = only(self.outputs, self._wanted(self.outputs.names))
        sources = [self.pick.sources[name] for name in columns.names]
        return Picked(self.before.narrowed(list(dict.fromkeys(sources))).rows(), sources, columns)


@dataclass(frozen=True)
class Picked(Rows):
    inner: Rows
    sources: list[str]
    own_columns: Columns

    @property
    def key(self) -> str:
        return key_of(self.sources, self.columns.names, self.inner.key)

    @property
    def columns(self) -> Columns:
        return self.own_columns

    def takes_any_order(self, count: int) -> bool:
        return self.inner.takes_any_order(count)

    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        for batch in self.inner.read(wanted):
            yield pa.RecordBatch.from_arrays([batch[n] for n in self.sources], self.columns.names)
