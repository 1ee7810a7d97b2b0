"""Plain text: a row for each file, or for each line that is not blank."""

import io
from collections.abc import Iterator, Sequence

import pyarrow as pa

from lancefeed_server.writing.importing import streams
from lancefeed_server.writing.importing.formats.format import (
    MAX_RECORD_BYTES,
    Broken,
    Format,
    Place,
    Records,
    Row,
    Span,
    Survey,
    batched,
    reason_of,
    too_large,
)
from lancefeed_server.writing.importing.streams import File


class PlainText(Format):
    needs_survey = False

    def survey(self, span: Span, found: Survey) -> Iterator[Broken]:
        return iter(())

    def schema(self, found: Survey, existing: pa.Schema | None) -> pa.Schema:
        return pa.schema((name, pa.string()) for name in ("path", "text") if self.wants(name))

    def read(self, spans: Sequence[Span], schema: pa.Schema) -> Iterator[Records | Broken]:
        return batched((row for span in spans for row in self._rows(span.file)), schema)

    def _rows(self, file: File) -> Iterator[Row | Broken]:
        place, by_line = Place(file.location), self.options.lines
        try:
            stream = streams.open_text(file.location, self.options.encoding, self.on_read)
            with io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape") as reader:
                read = reader.readline if by_line else reader.read
                for number, text in enumerate(iter(lambda: read(MAX_RECORD_BYTES), ""), 1):
                    place = Place(file.location, "line", number) if by_line else place
                    if len(text) == MAX_RECORD_BYTES:
                        raise OSError(too_large(MAX_RECORD_BYTES))
                    if not by_line or text.strip():
                        yield _row(file, text.removesuffix("\n") if by_line else text, place)
        except (OSError, UnicodeError) as error:
            yield Broken(place, f"from here on the file cannot be read: {reason_of(error)}")


def _row(file: File, text: str, place: Place) -> Row | Broken:
    try:
        return Row({"path": file.relative, "text": text}, len(text.encode()), place)
    except UnicodeError:
        return Broken(place, "it is not UTF-8: name its encoding, as in --encoding cp1252")
