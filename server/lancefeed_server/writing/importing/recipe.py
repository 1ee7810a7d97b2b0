"""What is done to the rows between the source and the table."""

import dataclasses
import json
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from lance.schema import LanceSchema

from lancefeed_core.columns.schemas import Columns, is_blob
from lancefeed_core.halving import tried_in_halves
from lancefeed_core.image_tokens import IMAGE_COLUMNS, IMAGES
from lancefeed_core.messages import quoted, unknown
from lancefeed_core.order.permutation import scramble
from lancefeed_core.query.transform import Transform
from lancefeed_server.decoders.known import call_of
from lancefeed_server.functions import registry
from lancefeed_server.functions.calls import Call
from lancefeed_server.functions.line import pickled
from lancefeed_server.functions.transformation import Transformation
from lancefeed_server.functions.turns import Turns
from lancefeed_server.storage.history import REPLACED_KEY
from lancefeed_server.writing.importing import text
from lancefeed_server.writing.importing.chats.chat import Chat
from lancefeed_server.writing.importing.chats.conversation import HELPERS
from lancefeed_server.writing.importing.formats.format import MAX_COLUMNS, Options, blob_field
from lancefeed_server.writing.importing.image_sizes import SIDES, image_column, with_sizes
from lancefeed_server.writing.importing.ledger import PAGE_KEY
from lancefeed_server.writing.importing.named_files import NamedFiles
from lancefeed_server.writing.importing.types import conformed, fits, storable, storable_name


@dataclass(frozen=True)
class Recipe:
    """Tokenizing comes after the functions, unless one of them declares `tokens` as an input."""

    columns: tuple[str, ...] | None = None
    tokenize: str | None = None
    tokenizer: str = ""  # its definition
    modules: tuple[str, ...] = ()
    transforms: tuple[Transform, ...] = ()
    chat: Chat | None = None
    options: Options = Options()  # noqa: RUF009 (frozen)
    named_files: tuple[NamedFiles, ...] = ()

    # Known once the sources have been surveyed.
    source: pa.Schema = pa.schema([])  # noqa: RUF009 (immutable)
    tried: bytes = b""  # the pickled transformation, for a process that has loaded the modules
    table: pa.Schema = pa.schema([])  # noqa: RUF009
    sized: tuple[str, tuple[str, ...]] | None = None  # an image column, and the sides to add
    empty_columns: list[str] = dataclasses.field(default_factory=list)  # so they have no type

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}

    @property
    def read_columns(self) -> tuple[str, ...] | None:
        return self.columns and (*self.columns, *self.inputs)

    @property
    def inputs(self) -> tuple[str, ...]:
        """Returns the columns that are read for the sake of others, even if they are not kept."""
        chat = (*self.chat.columns, *HELPERS) if self.chat else ()
        chat += IMAGE_COLUMNS if self.chat and self.chat.counting else ()
        naming = (name for each in self.named_files for name in each.inputs)
        return *filter(None, [self.tokenize]), *chat, *naming

    @cached_property
    def calls(self) -> list[Call]:
        registry.load(self.modules)
        return list(map(call_of, self.transforms))

    @property
    def functions(self) -> list[Any]:
        """Returns each one's name, version and arguments, as JSON gives them back."""
        calls = [(c.registered.name, c.registered.version, c.arguments) for c in self.calls]
        return json.loads(json.dumps(calls))

    def planned(
        self, source: pa.Schema, samples: Iterable[pa.RecordBatch], existing: pa.Schema | None
    ) -> "Recipe":
        if not (source.names or self.columns):
            raise ValueError("the sources hold no records")
        known = {*source.names, *(existing.names if existing else ())}
        added = {*SIDES, *(each.column for each in self.named_files)}
        if absent := {*(self.columns or ())} - known - added:
            raise ValueError(f"--columns: there is no column {quoted(min(absent))} in the sources")
        if absent := {*self.options.types} - known - {*self.inputs}:
            raise ValueError(f"--type: {unknown('column', min(absent), source.names)}")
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
        recipe = recipe._with_sizes(existing)
        result = recipe._made(nothing, np.zeros(0, np.int64)).schema
        if absent := ({*SIDES} & {*(self.columns or ())}) - known - {*result.names}:
            raise ValueError(f"--columns: there is no column {quoted(min(absent))} in the sources")
        blobs = {field.name: field for field in source if is_blob(field)}
        blobs |= {f.column: blob_field(f.column) for f in self.named_files if f.holds_videos}
        fields = [
            blobs[field.name] if field.name in blobs and field.type == pa.large_binary() else field
            for field in result
        ]
        stored = {
            field.name: storable(field.with_name(storable_name(field.name))) for field in fields
        }
        _check_names([storable_name(field.name) for field in fields])
        table = pa.schema([f for f in stored.values() if f is not None], _own(source.metadata))
        if not (table.names or existing):
            raise ValueError("no column of the sources has a value")
        _check_types(table)
        return replace(
            recipe, table=table, empty_columns=[n for n, f in stored.items() if f is None]
        )

    def _with_sizes(self, existing: pa.Schema | None) -> "Recipe":
        """Adds the images' sizes, unless the table began without them.

        In a table that began without sizes, its older rows would have nulls there.
        """
        column = image_column(self._made(pa.record_batch({}), np.zeros(0, np.int64)).schema)
        wanted = self.columns or (existing.names if existing else SIDES)
        sides = tuple(side for side in SIDES if side in wanted)
        return replace(self, sized=(column, sides)) if column and sides else self

    def applied(
        self, batch: pa.RecordBatch, places: np.ndarray
    ) -> Iterator[tuple[range, pa.RecordBatch | ValueError]]:
        """Yields some rows at a time with their result, and each bad row with its error.

        `places` seed the functions.
        """

        def attempt(rows: slice) -> pa.RecordBatch:
            made = self._made(batch[rows], places[rows])
            names = list(map(storable_name, made.schema.names))
            return conformed(made.rename_columns(names), self.table)

        all_rows = slice(0, len(batch))
        for rows, result in tried_in_halves(attempt, all_rows, lambda e: isinstance(e, ValueError)):
            yield range(rows.start, rows.stop), result

    @cached_property
    def transformation(self) -> Transformation:
        registry.load(self.modules)
        return pickle.loads(self.tried)

    @cached_property
    def _tokenizes_first(self) -> bool:
        return any(
            name in (call.inputs or ())
            for call in self.calls
            for name in (*text.NAMES, "input_ids")
        )

    def _before(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        batch = conformed(batch, self.source)
        for at, name in enumerate(batch.schema.names):
            if declared := self.options.types.get(name):
                try:
                    batch = batch.set_column(at, name, declared.applied(batch[at]))
                except (ValueError, pa.ArrowException) as error:
                    raise ValueError(
                        f"column {quoted(name)} must be {declared.type}: {error}"
                    ) from None
        for each in self.named_files:
            batch = each.added_to(batch)
        return self._tokenized(batch) if self._tokenizes_first else batch

    def _made(self, batch: pa.RecordBatch, places: np.ndarray) -> pa.RecordBatch:
        batch = self._before(batch)
        if self.tried:
            made, seeds = self.transformation, scramble(places.astype(np.uint64), 0)
            wire = Columns.of(batch.schema).to_wire(batch)
            if len(batch):
                batch = made.outputs.to_typed(made.apply(wire, seeds, places).batch)
            else:
                batch = pa.RecordBatch.from_pylist([], made.outputs.typed)
        batch = batch if self._tokenizes_first else self._tokenized(batch)
        batch = with_sizes(batch, *self.sized) if self.sized else batch
        if not self.columns:
            return batch
        kept = {*self.columns, *(each.column for each in self.named_files)}
        kept |= {IMAGES} if self.chat and self.chat.counting else set()
        return batch.drop_columns(
            [*{*self.inputs} & {*self.source.names} & {*batch.schema.names} - kept]
        )

    def _tokenized(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        batch = self.chat.added_to(batch) if self.chat else batch
        if self.tokenize is None:
            return batch
        if self.tokenize not in batch.schema.names:
            raise ValueError(f"--tokenize: {unknown('column', self.tokenize, batch.schema.names)}")
        texts = batch[self.tokenize]
        if not (fits(texts.type, pa.string()) or fits(texts.type, pa.binary())):
            raise ValueError(
                f"--tokenize: column {quoted(self.tokenize)} is {texts.type}, not text"
            )
        fields = text.fields(text.NAMES[0], text.identity(self.tokenizer))
        for field, column in zip(fields, text.tokens_of(texts, self.tokenizer), strict=True):
            batch = batch.append_column(field, column)
        return batch


def passed_over(place: object, reason: str, skips: bool) -> str:
    """Gives the line for a record that is left out, or raises."""
    first_line, newline, trace = reason.partition("\n")
    if not skips:
        remedy = "To leave out what cannot be read, add --on-error skip"
        raise ValueError(f"{place}: {first_line}. {remedy}{newline}{trace}")
    return f"{place}: {first_line}"


def _own(metadata: dict[bytes, bytes] | None) -> dict[bytes, bytes]:
    """Drops lancefeed's own notes from a source's schema.

    A source that was imported itself has notes that hold for that table alone.
    """
    return {k: v for k, v in (metadata or {}).items() if k not in (PAGE_KEY, REPLACED_KEY)}


def _check_types(table: pa.Schema) -> None:
    """Raises for a column that Lance cannot store. Lance's own refusal names no column."""
    for field in table:
        if not pa.types.is_primitive(field.type) or pa.types.is_interval(field.type):
            try:
                LanceSchema.from_pyarrow(pa.schema([field]))
            except (OSError, ValueError, TypeError):
                raise ValueError(
                    f"Lance cannot store column {quoted(field.name)}, which is {field.type}: "
                    "convert it with --type, or leave it out with --columns"
                ) from None


def _check_names(names: list[str]) -> None:
    if not 0 < len(names) <= MAX_COLUMNS:
        raise ValueError(
            f"a table has 1 to {MAX_COLUMNS:,} columns, and the sources have {len(names):,}"
        )
    ((name, count),) = Counter(names).most_common(1)
    if count > 1:
        raise ValueError(f"two columns would be named {quoted(name)}: leave one out with --columns")
