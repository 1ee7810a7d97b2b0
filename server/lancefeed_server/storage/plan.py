"""A query that has been checked against its snapshot, and how its rows come out."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices
from lancefeed_core.columns.made import MADE_KEY, is_made
from lancefeed_core.columns.schemas import Columns, extension_of, nested_fields
from lancefeed_core.messages import quoted
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.select import quote_name
from lancefeed_server.storage.lance_errors import planning, reading
from lancefeed_server.storage.long_values import LongColumn
from lancefeed_server.storage.root import outside_root
from lancefeed_server.storage.scan import coalesced, fragments_holding, scan
from lancefeed_server.storage.selection import filter_scan
from lancefeed_server.storage.sizes import Sizes
from lancefeed_server.storage.snapshot import Snapshot

_EXTERNAL_BLOB_KIND = 3
_DESCRIPTOR_BATCH_ROWS = 8192
_MAX_EXPLANATION_LINE = 2000


@dataclass(frozen=True)
class Output:
    sql: str
    path: tuple[str, ...] = ()  # into the dataset's columns; empty for an expression
    blob: str = ""  # a column that is read by range, for which this stands


@dataclass(frozen=True)
class Share:
    seed: int
    start: float
    stop: float
    by: Output | None  # None is the row's id
    by_position: bool


@dataclass(frozen=True)
class Among:
    """Stands for those of the rows so far that a join keeps."""

    key: str


Condition = str | Share | Among


@dataclass(frozen=True)
class Query:
    filters: tuple[Condition, ...]  # in order, with neighbouring SQL joined
    outputs: dict[str, Output]
    # Each with what its columns mean. They change no value, so they are no part of a digest.
    measures: tuple[tuple[Clause, tuple[Output, ...]], ...] = field(default=(), repr=False)

    @property
    def filter(self) -> str | None:
        return " AND ".join(each for each in self.filters if isinstance(each, str)) or None

    @property
    def projection(self) -> dict[str, str]:
        return {name: output.sql for name, output in self.outputs.items()}

    @property
    def has_expressions(self) -> bool:
        return not all(output.path for output in self.outputs.values())


@dataclass(frozen=True, eq=False)
class Plan:
    snapshot: Snapshot
    query: Query
    columns: Columns
    allow_outside: bool

    @classmethod
    def of(cls, snapshot: Snapshot, query: Query, allow_outside: bool) -> "Plan":
        with planning("the selected columns", snapshot.dataset.schema.names):
            scanner = snapshot.dataset.scanner(columns=query.projection, blob_handling="all_binary")
            schema = scanner.projected_schema
        return cls(snapshot, query, Columns.of(_marked(snapshot, query, schema)), allow_outside)

    @cached_property
    def digest(self) -> str:
        """Returns a hash that is equal for plans that give the same values."""
        recipe = self.snapshot.identity, self.query, self.allow_outside
        return hashlib.blake2b(repr(recipe).encode(), digest_size=16).hexdigest()

    @property
    def nbytes(self) -> int:
        """Estimates the memory that keeping it takes."""
        sql = len(self.query.filter or "") + sum(map(len, self.query.projection.values()))
        return (
            8 * len(self.columns.message)
            + 3 * sql
            + 200 * len(self.snapshot.fragments)
            + (16 << 10)
        )

    def read(
        self, offsets: Indices, batch_rows: int, gap_rows: int = 0
    ) -> Iterator[pa.RecordBatch]:
        """Returns the rows at ascending `offsets`, with no extension types and no dictionaries."""
        if not self.allow_outside:
            self._refuse_external_blobs(offsets)
        # An expression may fail on a row that the filter leaves out.
        gap_rows = 0 if self.query.has_expressions else gap_rows
        snapshot, projection = self.snapshot, self.query.projection
        fragments = fragments_holding(snapshot, offsets)
        self.sizes.survey(fragments)
        safe_rows = self.sizes.batch_rows(fragments, batch_rows)
        batches: Iterator[pa.RecordBatch] = chain.from_iterable(
            scan(snapshot, projection, part, safe_rows, 0 if self.sizes.is_uneven else gap_rows)
            for part in self.sizes.cut(offsets)
        )
        batches = map(self.columns.to_wire, batches)
        return batches if safe_rows == batch_rows else coalesced(batches, batch_rows)

    def explain(self) -> tuple[str, list[str]]:
        """Returns Lance's plans for finding the rows and for reading them, and the indexes in
        them."""
        snapshot, predicate = self.snapshot, self.query.filter
        scans = {"read": {"columns": self.query.projection, "blob_handling": "all_binary"}}
        if predicate:
            scans = {"find": filter_scan(snapshot, predicate), **scans}
        with reading(snapshot.label):
            text = "".join(
                f"{purpose}:\n{snapshot.dataset.scanner(**options).explain_plan()}"
                for purpose, options in scans.items()
            )
        indexes = sorted(set(re.findall(r"\]@(.+?)\(\w+\)", text)))
        text = re.sub(r"uri=.*?, (?=projection=)", "", text)
        return "\n".join(line[:_MAX_EXPLANATION_LINE] for line in text.splitlines()), indexes

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes(self.snapshot, self._stored_columns)

    @cached_property
    def long_columns(self) -> dict[str, LongColumn]:
        """Lists the columns that may be read without Lance."""
        return {
            name: LongColumn(self.snapshot, output.path[0])
            for name, output in self.query.outputs.items()
            if len(output.path) == 1 and LongColumn.suits(self.snapshot, output.path[0])
        }

    def without(self, names: tuple[str, ...]) -> "Plan | None":
        """Returns the plan for the other columns, if there are any."""
        outputs = {name: each for name, each in self.query.outputs.items() if name not in names}
        if outputs and names not in self._narrower:
            query = replace(self.query, outputs=readable(self.snapshot, outputs))
            self._narrower[names] = Plan.of(self.snapshot, query, self.allow_outside)
        return self._narrower.get(names)

    @cached_property
    def _narrower(self) -> dict[tuple[str, ...], "Plan"]:
        return {}

    @cached_property
    def _stored_columns(self) -> list[str]:
        """Returns the dataset's columns that may be read."""
        outputs = self.query.outputs.values()
        expressions = " ".join(output.sql for output in outputs if not output.path)
        named = [output.path[0] for output in outputs if output.path]
        return list(dict.fromkeys([*named, *self.snapshot.mentioned_in(expressions)]))

    @cached_property
    def _blob_columns(self) -> list[str]:
        """Returns the columns that may be read, and that hold blobs which may be external."""
        return [
            name
            for name in [
                *self._stored_columns,
                *filter(None, (o.blob for o in self.query.outputs.values())),
            ]
            for column in [self.snapshot.storage_schema.field(name)]
            if any(extension_of(each)[0] == "lance.blob.v2" for each in nested_fields(column))
        ]

    def _refuse_external_blobs(self, offsets: Indices) -> None:
        for name in self._blob_columns:
            projection = {"column": quote_name(name)}
            for batch in scan(
                self.snapshot, projection, offsets, _DESCRIPTOR_BATCH_ROWS, 0, "blobs_descriptions"
            ):
                if _has_external_blob(batch[0]):
                    raise outside_root(f"column {quoted(name)} refers to external files")


def readable(snapshot: Snapshot, outputs: dict[str, Output]) -> dict[str, Output]:
    """Adds `_rowid` to outputs that read no column. Lance reads no constant by itself."""
    has_column = any(snapshot.mentioned_in(each.sql) for each in outputs.values())
    return outputs if has_column else outputs | {"_rowid": Output("_rowid")}


def _marked(snapshot: Snapshot, query: Query, schema: pa.Schema) -> pa.Schema:
    """Marks the columns that come of a made column.

    What is worked out from a made column lacks its value wherever that does.
    """
    made = {each.name: each for each in snapshot.storage_schema if is_made(each)}
    for at, output in enumerate(query.outputs.values() if made else ()):
        if name := next((n for n in snapshot.mentioned_in(output.sql) if n in made), None):
            mark = {MADE_KEY: made[name].metadata[MADE_KEY]}
            schema = schema.set(at, schema[at].with_metadata((schema[at].metadata or {}) | mark))
    return schema


def _has_external_blob(array: pa.Array) -> bool:
    if pa.types.is_struct(array.type):
        if {"kind", "blob_uri"} <= {each.name for each in array.type}:
            kinds = array.field("kind").to_numpy(zero_copy_only=False)
            return bool(np.any(kinds == _EXTERNAL_BLOB_KIND))
        return any(map(_has_external_blob, array.flatten()))
    return pa.types.is_nested(array.type) and _has_external_blob(array.values)
