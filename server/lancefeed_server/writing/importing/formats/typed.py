"""What the formats that state their own schema have in common."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa

from lancefeed_core.columns.classes import class_names
from lancefeed_core.columns.schemas import batch_bytes
from lancefeed_server.writing.importing.formats.format import (
    BATCH_BYTES,
    Broken,
    Format,
    Header,
    Place,
    Records,
    Span,
    Survey,
    Trait,
    conflict,
    reason_of,
)
from lancefeed_server.writing.importing.streams import File
from lancefeed_server.writing.importing.types import is_blank, widest


class Typed(Format):
    faults: tuple[type[Exception], ...] = (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError)

    @abstractmethod
    def own_schema(self, file: File) -> pa.Schema: ...

    @abstractmethod
    def batches(self, span: Span, names: list[str]) -> Iterator[pa.RecordBatch]: ...

    def may_be_blank(self, file: File) -> list[str]:
        """Returns the columns that might have nothing but nulls and NaN."""
        return [field.name for field in self.own_schema(file) if pa.types.is_floating(field.type)]

    def blank_columns(self, file: File) -> tuple[str, ...]:
        if not (names := list(filter(self.wants, self.may_be_blank(file)))):
            return ()
        with suppress(*self.faults):  # reading it will say what is wrong
            for batch in self.batches(Span(file, file.size), names):
                if not (names := [name for name in names if is_blank(batch[name])]):
                    break
        return tuple(names)

    def first_row(self, span: Span) -> int:
        return span.start

    def survey(self, span: Span, found: Survey) -> Iterator[Broken]:
        place = Place(span.file.location)
        try:
            schema = self.own_schema(span.file)
        except self.faults as error:
            yield Broken(place, reason_of(error))
            return
        metadata = {k: v for k, v in (schema.metadata or {}).items() if k != b"pandas"}
        serialized = schema.with_metadata(metadata).serialize().to_pybytes()
        found.setdefault(Trait((), (serialized, self.blank_columns(span.file))), place)
        found.setdefault(Trait((), Header(tuple(schema.names))), place)

    def schema(self, found: Survey, existing: pa.Schema | None) -> pa.Schema:
        fields: dict[str, tuple[pa.Field, Place]] = {}
        classes: dict[str, tuple[list[str], Place]] = {}
        metadata: dict[bytes, bytes] = {}
        if existing:
            classes = {n: (v, Place("the table")) for n, v in class_names(existing).items()}
        blanks: dict[str, pa.Field] = {}
        for (_, stated), place in found.items():
            if not isinstance(stated, tuple):
                continue
            schema = pa.ipc.read_schema(pa.py_buffer(stated[0]))
            if len(set(schema.names)) < len(schema):
                raise ValueError(f"{place} has two columns of one name")
            metadata = (schema.metadata or {}) | metadata
            for name, listed in class_names(schema).items():
                theirs, first = classes.setdefault(name, (listed, place))
                if theirs != listed and self.wants(name):
                    sides = (f"of the classes {theirs!r:.200}", first), (f"{listed!r:.200}", place)
                    raise conflict([name], *sides)
            for field in (field for field in schema if self.wants(field.name)):
                if field.name in stated[1]:  # whose type is only its writer's guess
                    blanks.setdefault(field.name, field.with_nullable(True))
                    field = field.with_type(pa.null())
                known, first = fields.setdefault(field.name, (field.with_nullable(True), place))
                kind = widest(known.type, field.type)
                if (
                    kind := pa.string()
                    if kind is None and field.name in self.options.types
                    else kind
                ) is None:
                    raise conflict([field.name], (known.type, first), (field.type, place))
                if kind != known.type:
                    fields[field.name] = known.with_type(kind), place
        guesses = {n: f for n, f in blanks.items() if not existing or n not in existing.names}
        known_fields = (field for field, _ in fields.values())
        return pa.schema(
            [guesses.get(f.name, f) if f.type == pa.null() else f for f in known_fields], metadata
        )

    def read(self, spans: Sequence[Span], schema: pa.Schema) -> Iterator[Records | Broken]:
        for span in spans:
            location, row = span.file.location, 0
            try:
                own = set(self.own_schema(span.file).names)
                row = self.first_row(span) + 1
                for whole in self.batches(span, [name for name in schema.names if name in own]):
                    most = max(1, 2 * BATCH_BYTES * len(whole) // max(1, batch_bytes(whole)))
                    for start in range(0, len(whole), most):
                        batch = whole.slice(start, most)
                        yield Records(batch, partial(_place, location, row), location)
                        row += len(batch)
            except self.faults as error:
                place = Place(location, "from row", row) if row else Place(location)
                yield Broken(place, reason_of(error))


def _place(location: str, first_row: int, index: int) -> Place:
    return Place(location, "row", first_row + index)


def even_spans(file: File, count: int, most_bytes: int) -> Iterator[Span]:
    """Cuts a file that has `count` items of some kind into even spans."""
    parts = max(1, min(count, -(-file.size // most_bytes)))
    for part in range(parts):
        yield Span(file, file.size // parts, part * count // parts, (part + 1) * count // parts)
