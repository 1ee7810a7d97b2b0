"""A folder of images, sounds or videos, with a row for each file."""

import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from lancefeed_core.columns.classes import class_names, with_class_names
from lancefeed_core.image_files import upright_size
from lancefeed_core.messages import quoted
from lancefeed_server.needs import needing
from lancefeed_server.storage import files
from lancefeed_server.writing.importing.content import Content
from lancefeed_server.writing.importing.formats.format import (
    BATCH_BYTES,
    MAX_FILE_BYTES,
    Broken,
    Format,
    Place,
    Records,
    Row,
    Span,
    Survey,
    batched,
    blob_field,
    too_large,
)

_REQUESTS_AT_ONCE = 16
_SIDES = ("height", "width")


class Images(Format):
    needs_survey = False
    fields: tuple[pa.Field, ...] = (
        pa.field("image", pa.binary()),
        *(pa.field(name, pa.int32()) for name in _SIDES),
    )

    def survey(self, span: Span, found: Survey) -> Iterator[Broken]:
        return iter(())

    def schema(self, found: Survey, existing: pa.Schema | None) -> pa.Schema:
        fields = [pa.field("path", pa.string()), *self.fields]
        fields += [pa.field("label", pa.int64())] if self.classes else []
        # In a table that began without sizes, its older rows would have nulls there.
        lacks = {*_SIDES} - {*existing.names} if existing else set()
        schema = pa.schema(f for f in fields if self.wants(f.name) and f.name not in lacks)
        if "label" not in schema.names:
            return schema
        classes = class_names(existing).get("label", []) if existing else self.classes
        if new := sorted({*self.classes} - {*classes}):
            raise ValueError(
                f"the table has no class {quoted(new[0])}: import all the files afresh"
            )
        return with_class_names(schema, "label", classes)

    def read(self, spans: Sequence[Span], schema: pa.Schema) -> Iterator[Records | Broken]:
        labels = {name: at for at, name in enumerate(class_names(schema).get("label", ()))}

        def row(span: Span) -> Row | Broken:
            file, place = span.file, Place(span.file.location)
            if not 0 < file.size <= MAX_FILE_BYTES:
                return Broken(place, too_large(MAX_FILE_BYTES) if file.size else "it is empty")
            data = files.read_bytes(file.location)
            self.contents[file.location] = Content.of_bytes(data)
            values = {"path": file.relative, "label": labels.get(file.label or "")}
            more = (
                self.measured(data, place)
                if any(self.wants(f.name) for f in self.fields[1:])
                else {}
            )
            if isinstance(more, Broken):
                return more
            return Row(values | more | {self.fields[0].name: data}, file.size, place)

        def side_by_side() -> Iterator[Row | Broken]:
            count = max(1, min(256, 4 * BATCH_BYTES // max(1, *(span.size for span in spans))))
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
                for first in range(0, len(spans), count):
                    yield from threads.map(row, spans[first : first + count])

        is_remote = "://" in spans[0].file.location
        own = {"path", "label", *(field.name for field in self.fields)}
        rows = side_by_side() if is_remote else map(row, spans)
        is_own = (f for f in schema if f.name in own and (f.name != "label" or labels))
        return batched(rows, pa.schema(is_own))

    def measured(self, data: bytes, place: Place) -> dict[str, Any] | Broken:
        """Returns the size or the duration of a file.

        One that cannot be read has no size, and is for the decoder to report.
        """
        return dict(zip(_SIDES, upright_size(data) or (0, 0), strict=True))


class Sounds(Images):
    fields = pa.field("audio", pa.binary()), pa.field("seconds", pa.float64())

    def measured(self, data: bytes, place: Place) -> dict[str, Any] | Broken:
        kind = self.fields[0].name
        containers = needing("lancefeed_server.decoders.containers", kind, f"importing {kind}")
        try:
            return {"seconds": containers.seconds_of(io.BytesIO(data), kind)}
        except ValueError as error:
            return Broken(place, str(error))


class Videos(Sounds):
    fields = blob_field("video"), pa.field("seconds", pa.float64())
