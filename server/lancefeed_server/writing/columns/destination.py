"""The columns that a run fills: whether it may, and where its values go.

Values that take the place of older ones go to hidden columns, which are put in their place in one
commit once they are whole.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace

import lance
import pyarrow as pa

from lancefeed_core.columns.made import NEXT_PREFIX
from lancefeed_core.columns.schemas import Columns
from lancefeed_core.messages import quoted
from lancefeed_core.query.select import quote_name
from lancefeed_server.functions.calls import is_untyped
from lancefeed_server.storage.snapshot import Snapshot
from lancefeed_server.writing.columns.definition import Definition
from lancefeed_server.writing.commits import retrying, schema_with
from lancefeed_server.writing.importing.types import storable_name


@dataclass(frozen=True)
class Location:
    uri: str
    storage_options: Mapping[str, str] | None = None

    def open(self, version: int | None = None) -> Snapshot:
        session, options = lance.Session(), dict(self.storage_options or {}) or None
        try:
            dataset = lance.dataset(self.uri, version, session=session, storage_options=options)
        except ValueError as error:
            raise FileNotFoundError(f"there is no table at {quoted(self.uri)}") from error
        return Snapshot.of(self.uri, "", dataset, session, self.uri)


class Destination:
    """Describes the table that gets the columns.

    It stands for one version of the table at a time, which `reopen` moves on.
    """

    def __init__(self, location: Location, wanted: Definition) -> None:
        for name in wanted.columns:
            if not name or storable_name(name) != name or name.startswith(NEXT_PREFIX):
                raise ValueError(f"a column of Lance's cannot be named {quoted(name)}")
        self.location, self.wanted = location, wanted
        self.reopen()

    def reopen(self) -> None:
        self.snapshot = self.location.open()
        if self.snapshot.is_legacy:
            raise ValueError("columns cannot be added to a table in Lance's file format 0.1")
        current = list(map(self._definition_of, self._there("")))
        self.replaces = bool(current) and all(c.version < self.wanted.version for c in current)
        if current and not self.replaces:
            self._check_same(current)
        self._prefix = NEXT_PREFIX if self.replaces else ""
        self.names = [self._prefix + name for name in self.wanted.columns]
        found = list(map(self._definition_of, self._there(self._prefix)))
        if any(each.version > self.wanted.version for each in found):
            raise ValueError(f"version {found[0].version} of {found[0].columns} is being written")
        self.definition = found[0] if found == [self.wanted] * len(self.names) else None

    @property
    def columns(self) -> Columns:
        return Columns.of(pa.schema(map(self.snapshot.dataset.schema.field, self.names)))

    @property
    def is_blank_sql(self) -> str | None:
        """Holds for the rows that lack a value. It is None while there are no columns."""
        tests = (f"{quote_name(name)} IS NULL" for name in self.names)
        return f"({' OR '.join(tests)})" if self.definition else None

    @retrying
    def create(self, schema: pa.Schema) -> None:
        """Adds the columns as nulls, unless another host has. `schema` has their final names."""
        self.reopen()
        if self.definition:
            return
        dataset = self.snapshot.dataset
        is_struct = any(pa.types.is_struct(each) for each in schema.types)
        if is_struct and dataset.data_storage_version == "2.0":
            raise ValueError(
                "in Lance's format 2.0 a struct cannot be null: write its fields apart"
            )
        if self.replaces and (abandoned := self._there(NEXT_PREFIX)):
            dataset.drop_columns(abandoned)
        made = replace(self.wanted, id=secrets.token_hex(8))
        fields = (schema.field(n).with_name(self._prefix + n) for n in self.wanted.columns)
        dataset.add_columns(pa.schema(map(made.marked, fields)))
        self.reopen()

    def rows_to_replace(self) -> int:
        """Counts those that have an old value, and not yet a new one."""
        had_value = " OR ".join(f"{quote_name(name)} IS NOT NULL" for name in self._there(""))
        return self.snapshot.dataset.count_rows(f"({had_value}) AND {self.is_blank_sql or 'true'}")

    @retrying
    def put_in_place(self) -> None:
        self.reopen()
        if not (self.replaces and self.definition):
            return  # Another host has done it.
        dataset, names = self.snapshot.dataset, self.wanted.columns
        schema = schema_with(dataset, renamed={NEXT_PREFIX + name: name for name in names})
        projecting = lance.LanceOperation.Project(schema)
        lance.LanceDataset.commit(dataset, projecting, dataset.version, max_retries=0)

    def _there(self, prefix: str) -> list[str]:
        names = self.snapshot.storage_schema.names
        return [prefix + name for name in self.wanted.columns if prefix + name in names]

    def _definition_of(self, name: str) -> Definition:
        if found := Definition.of(self.snapshot.storage_schema.field(name)):
            return found
        raise ValueError(
            f"the table has a column {quoted(name)} that lancefeed has not made, and so will not "
            "write over: choose another name, or drop that column first"
        )

    def _check_same(self, current: list[Definition]) -> None:
        wanted, latest = self.wanted, max(each.version for each in current)
        remedy = "pass --redo" if wanted.maker == "add" else f"pass version={latest + 1}"
        if latest > wanted.version:
            raise ValueError(
                f"the table has version {latest} of {wanted.columns}, which is newer than "
                f"{wanted.version}. To go on with it, pass version={latest}"
            )
        if other := next((each for each in current if each != wanted), None):
            raise ValueError(
                f"the table's values were made by {other}, and these would be by {wanted}. To "
                f"work them all out anew, {remedy}"
            )
        if len(current) < len(wanted.columns):
            raise ValueError(f"some of the columns {wanted.columns} have been dropped: {remedy}")


def fitted(batch: pa.RecordBatch, theirs: Columns) -> pa.RecordBatch:
    """Gives the batch the names of these stored columns. Raises if it has other types."""
    ours = Columns.of(batch.schema)
    for name, own, stored in zip(ours.names, ours.wire.types, theirs.wire.types, strict=True):
        if own != stored and not is_untyped(pa.field(name, own)):
            raise ValueError(f"it is {own}, and column {quoted(name)} is {stored}")
    return ours.to_wire(batch).rename_columns(theirs.names).cast(theirs.wire)
