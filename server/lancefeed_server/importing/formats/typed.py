"""What the formats that state their own schema have in common."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from urllib.parse import unquote

import pyarrow as pa

from lancefeed_core.columns.classes import class_names
from lancefeed_core.columns.schemas import batch_bytes
from lancefeed_server.importing.files import File
from lancefeed_server.importing.formats.format import (
    BATCH_BYTES,
    Broken,
    Format,
    Place,
    Records,
    Span,
    Survey,
    Trait,
    conflict,
    reason_of,
)
from lancefeed_server.importing.types import widest

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_FAULTS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError)


class Typed(Format):
    """Folders named `column=value` add that column."""

    @abstractmethod
    def own_schema(self, file: File) -> pa.Schema: ...

    @abstractmethod
    def batches(self, span: Span, names: list[str]) -> Iterator[pa.RecordBatch]: ...

    def first_row(self, span: Span) -> int:
        return span.start

    def survey(self, span: Span, found: Survey) -> Iterator[Broken]:
        place = Place(span.file.location)
        try:
            schema = self.own_schema(span.file)
        except _FAULTS as error:
            yield Broken(place, reason_of(error))
            return
        metadata = {k: v for k, v in (schema.metadata or {}).items() if k != b"pandas"}
        found.setdefault(Trait((), schema.with_metadata(metadata).serialize().to_pybytes()), place)
        for name, value in _partitions(span.file).items():
            if name not in schema.names:
                found.setdefault(Trait((name,), value is None or _is_integer(value)), place)

    def schema(self, found: Survey, existing: pa.Schema | None) -> pa.Schema:
        fields: dict[str, tuple[pa.Field, Place]] = {}
        classes: dict[str, tuple[list[str], Place]] = {}
        metadata: dict[bytes, bytes] = {}
        if existing:
            classes = {n: (v, Place("the table")) for n, v in class_names(existing).items()}
        for trait, place in found.items():
            if trait.path:
                is_text = Trait(trait.path, False) in found
                schema = pa.schema([(trait.path[0], pa.string() if is_text else pa.int64())])
            else:
                schema = pa.ipc.read_schema(pa.py_buffer(trait.kind))
            if len(set(schema.names)) < len(schema):
                raise ValueError(f"{place} has two columns of one name")
            metadata = (schema.metadata or {}) | metadata
            for name, listed in class_names(schema).items():
                theirs, first = classes.setdefault(name, (listed, place))
                if theirs != listed and self.wants(name):
                    sides = (f"of the classes {theirs!r:.200}", first), (f"{listed!r:.200}", place)
                    raise conflict([name], *sides)
            for field in (field for field in schema if self.wants(field.name)):
                known, first = fields.setdefault(field.name, (field.with_nullable(True), place))
                if (kind := widest(known.type, field.type)) is None:
                    raise conflict([field.name], (known.type, first), (field.type, place))
                if kind != known.type:
                    fields[field.name] = known.with_type(kind), place
        return pa.schema([field for field, _ in fields.values()], metadata)

    def read(self, spans: Sequence[Span], schema: pa.Schema) -> Iterator[Records | Broken]:
        for span in spans:
            location, row = span.file.location, 0
            try:
                own = set(self.own_schema(span.file).names)
                added = {
                    name: pa.scalar(value, pa.string()).cast(schema.field(name).type)
                    for name, value in _partitions(span.file).items()
                    if name in schema.names and name not in own
                }
                row = self.first_row(span) + 1
                for whole in self.batches(span, [name for name in schema.names if name in own]):
                    most = max(1, 2 * BATCH_BYTES * len(whole) // max(1, batch_bytes(whole)))
                    for start in range(0, len(whole), most):
                        batch = whole.slice(start, most)
                        for name, value in added.items():
                            batch = batch.append_column(name, pa.repeat(value, len(batch)))
                        yield Records(batch, partial(_place, location, row))
                        row += len(batch)
            except _FAULTS as error:
                place = Place(location, "from row", row) if row else Place(location)
                yield Broken(place, reason_of(error))


def _place(location: str, first_row: int, index: int) -> Place:
    return Place(location, "row", first_row + index)


def _partitions(file: File) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in file.relative.split("/")[:-1])
    return {
        unquote(name): None if value == _NULL_PARTITION else unquote(value)
        for name, is_pair, value in pairs
        if name and is_pair
    }


def _is_integer(text: str) -> bool:
    """As it would be written: "007" is text."""
    return text.removeprefix("-").isdecimal() and len(text) < 19 and str(int(text)) == text


def even_spans(file: File, count: int, most_bytes: int) -> Iterator[Span]:
    """Of a file that has `count` items of some kind."""
    parts = max(1, min(count, -(-file.size // most_bytes)))
    for part in range(parts):
        yield Span(file, file.size // parts, part * count // parts, (part + 1) * count // parts)
