"""What is done to the rows between the source and the table."""

import dataclasses
import pickle
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed_core.columns.schemas import LENGTH_OF_KEY, Columns, is_blob
from lancefeed_core.messages import quoted, unknown
from lancefeed_core.order.permutation import scramble
from lancefeed_core.query.transform import Transform
from lancefeed_server.decoders.known import call_of
from lancefeed_server.functions import registry
from lancefeed_server.functions.calls import Call
from lancefeed_server.functions.line import pickled
from lancefeed_server.functions.transformation import Transformation
from lancefeed_server.functions.turns import Turns
from lancefeed_server.importing import text
from lancefeed_server.importing.formats.format import MAX_COLUMNS
from lancefeed_server.importing.types import conformed, fits

_RESERVED = {"", "_rowid", "_rowaddr", "_rowoffset"}
_RESERVED |= {"_row_created_at_version", "_row_last_updated_at_version"}


@dataclass(frozen=True)
class Recipe:
    """Tokenizing comes after the functions, unless one of them declares `tokens` as an input."""

    columns: tuple[str, ...] | None = None
    tokenize: str | None = None
    tokenizer: str = ""  # its definition
    modules: tuple[str, ...] = ()
    transforms: tuple[Transform, ...] = ()

    # Known once the sources have been surveyed.
    source: pa.Schema = pa.schema([])  # noqa: RUF009 (immutable)
    tried: bytes = b""  # the pickled transformation, for a process that has loaded the modules
    table: pa.Schema = pa.schema([])  # noqa: RUF009

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}

    @property
    def read_columns(self) -> tuple[str, ...] | None:
        return self.columns and (*self.columns, *filter(None, [self.tokenize]))

    @cached_property
    def calls(self) -> list[Call]:
        registry.load(self.modules)
        return list(map(call_of, self.transforms))

    def planned(
        self, source: pa.Schema, samples: Iterable[pa.RecordBatch], existing: pa.Schema | None
    ) -> "Recipe":
        if not (source.names or self.columns):
            raise ValueError("the sources hold no records")
        for name in sorted({*(self.columns or ())} - {*source.names}):
            raise ValueError(f"--columns: there is no column {quoted(name)} in the sources")
        if self.columns:
            ranks = {name: rank for rank, name in enumerate(self.columns)}
            in_order = sorted(source, key=lambda field: ranks.get(field.name, len(ranks)))
            source = pa.schema(in_order, source.metadata)
        recipe, nothing = replace(self, source=source), pa.record_batch({})
        if self.calls:
            columns = Columns.of(recipe._before(nothing).schema)
            tries = (columns.to_wire(recipe._before(each)) for each in chain(samples, [nothing]))
            made = Transformation.of(self.calls, columns, tries, Turns(1))
            recipe = replace(recipe, tried=pickled(made))
        result = recipe._made(nothing, np.zeros(0, np.int64)).schema
        blobs = {field.name: field for field in source if is_blob(field)}
        fields = [
            blobs[field.name] if field.name in blobs and field.type == pa.large_binary() else field
            for field in result
        ]
        table = pa.schema([f.with_name(_storable(f.name)) for f in fields], source.metadata)
        _check_names(table.names)
        return replace(recipe, table=_within(table, existing) if existing else table)

    def apply(self, batch: pa.RecordBatch, places: np.ndarray) -> pa.RecordBatch:
        """`places` seed the functions."""
        batch = self._made(batch, places)
        return conformed(batch.rename_columns(list(map(_storable, batch.schema.names))), self.table)

    @cached_property
    def _transformation(self) -> Transformation:
        registry.load(self.modules)
        return pickle.loads(self.tried)

    @cached_property
    def _tokenizes_first(self) -> bool:
        return any(
            field.name in (call.inputs or ()) for call in self.calls for field in text.FIELDS
        )

    def _before(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        batch = conformed(batch, self.source)
        return self._tokenized(batch) if self._tokenizes_first else batch

    def _made(self, batch: pa.RecordBatch, places: np.ndarray) -> pa.RecordBatch:
        batch = self._before(batch)
        if self.tried:
            made, seeds = self._transformation, scramble(places.astype(np.uint64), 0)
            wire = Columns.of(batch.schema).to_wire(batch)
            if len(batch):
                batch = made.outputs.to_typed(made.apply(wire, seeds, places))
            else:
                batch = pa.RecordBatch.from_pylist([], made.outputs.typed)
        batch = batch if self._tokenizes_first else self._tokenized(batch)
        is_unwanted = self.columns and self.tokenize not in self.columns
        return (
            batch.drop_columns([self.tokenize])
            if is_unwanted and self.tokenize in self.source.names
            else batch
        )

    def _tokenized(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self.tokenize is None:
            return batch
        if self.tokenize not in batch.schema.names:
            raise ValueError(f"--tokenize: {unknown('column', self.tokenize, batch.schema.names)}")
        texts = batch[self.tokenize]
        if not (fits(texts.type, pa.string()) or fits(texts.type, pa.binary())):
            raise ValueError(
                f"--tokenize: column {quoted(self.tokenize)} is {texts.type}, not text"
            )
        for field, column in zip(text.FIELDS, text.tokens_of(texts, self.tokenizer), strict=True):
            batch = batch.append_column(field, column)
        return batch


def _storable(name: str) -> str:
    """Lance has no dots or backticks in the names of columns, and keeps some for itself."""
    return f"{name}_" if name in _RESERVED else name.replace(".", "_").replace("`", "_")


def _check_names(names: list[str]) -> None:
    if not 0 < len(names) <= MAX_COLUMNS:
        raise ValueError(
            f"a table has 1 to {MAX_COLUMNS:,} columns, and the sources have {len(names):,}"
        )
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise ValueError(
                f"two columns would be named {quoted(name)}: leave one out with --columns"
            )


def _within(new: pa.Schema, existing: pa.Schema) -> pa.Schema:
    for field in new:
        if field.name not in existing.names:
            raise ValueError(
                f"--append: in the table {unknown('column', field.name, existing.names)}. Leave it "
                "out with --columns"
            )
        stored = existing.field(field.name)
        is_bytes = fits(field.type, pa.large_binary())
        if not (fits(field.type, stored.type) or (is_blob(stored) and is_bytes)):
            raise ValueError(
                f"--append: column {quoted(field.name)} is {field.type} in the sources, and "
                f"{stored.type} in the table"
            )
    for field in existing:
        if LENGTH_OF_KEY in (field.metadata or {}) and field.name not in new.names:
            raise ValueError(
                "--append: the table was imported with --tokenize, so these rows need it too"
            )
    return existing
