"""A `metadata.jsonl`, `.csv` or `.parquet` beside media, joined on its `file_name`."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from lancefeed_core.columns.taking import safe_to_take
from lancefeed_core.messages import quoted
from lancefeed_server.storage import file_names
from lancefeed_server.writing.importing.formats.format import (
    Broken,
    Options,
    Place,
    Records,
    Span,
    Survey,
)
from lancefeed_server.writing.importing.formats.known import FORMATS
from lancefeed_server.writing.importing.streams import File
from lancefeed_server.writing.importing.types import conformed

_KEY = "file_name"


@dataclass(frozen=True)
class Metadata:
    table: pa.Table
    rows: dict[str, int]  # by the location of their media

    @classmethod
    def read(
        cls, files: Sequence[File], options: Options, media: Sequence[File], skipped: list[Broken]
    ) -> "Metadata":
        """Reads the metadata files.

        What is broken, or names a file that is not there, goes to `skipped`.
        """
        formats = {file_names.format_of(file.location) or "" for file in files}
        if len(formats) > 1:
            raise ValueError(
                f"the metadata files are {' and '.join(sorted(formats))}: keep one kind"
            )
        format, spans = (
            FORMATS[formats.pop()](None, (), options, skips=True),
            [Span(f, f.size) for f in files],
        )
        found: Survey = {}
        for span in spans:
            list(format.survey(span, found))
        schema = format.schema(found, pa.schema([(_KEY, pa.string())]))
        if _KEY not in schema.names:
            raise ValueError(
                f"{quoted(files[0].location)} needs a column {_KEY}, with the media's paths"
            )
        there, rows = {file.location for file in media}, dict[str, int]()

        def batches() -> Iterator[pa.RecordBatch]:
            done = 0
            for records in format.read(spans, schema):
                if isinstance(records, Broken):
                    skipped.append(records)
                    continue
                for at, name in enumerate(records.batch[_KEY].to_pylist()):
                    location = _location(records, name)
                    if location not in there:
                        skipped.append(
                            Broken(records.place_of(at), f"there is no file {name!r:.200}")
                        )
                    elif rows.setdefault(location, done + at) != done + at:
                        raise ValueError(
                            f"{records.place_of(at)} names {quoted(name)} a second time"
                        )
                done += len(records.batch)
                yield conformed(records.batch, schema)

        return cls(pa.Table.from_batches(list(batches()), schema).drop_columns(_KEY), rows)

    def of(self, files: Sequence[File]) -> "Metadata":
        """Keeps only the rows of these files, for a task to take along."""
        own = [file.location for file in files if file.location in self.rows]
        table = self.table.take(pa.array([self.rows[each] for each in own], pa.int64()))
        return Metadata(table, {each: at for at, each in enumerate(own)})

    def unlisted(self, locations: Iterable[str]) -> Iterator[Broken]:
        """Reports the media files that the metadata leaves out.

        A file that has no line is broken, or it would pass for one with blank columns.
        """
        missing = (each for each in locations if each not in self.rows)
        return (Broken(Place(each), "the metadata has no line for it") for each in missing)

    def joined(self, records: Records, schema: pa.Schema) -> Iterator[Records | Broken]:
        places = list(map(records.place_of, range(len(records.batch))))
        kept = [at for at, place in enumerate(places) if place.location in self.rows]
        yield from self.unlisted(place.location for place in places)
        batch = (
            records.batch
            if len(kept) == len(places)
            else safe_to_take(records.batch).take(pa.array(kept, pa.int64()))
        )
        rows = pa.array([self.rows[places[at].location] for at in kept], pa.int64())
        for name in (each for each in self.table.column_names if each in schema.names):
            batch = batch.drop_columns([name]) if name in batch.schema.names else batch
            batch = batch.append_column(name, self.table[name].take(rows).combine_chunks())
        yield Records(batch, lambda at: places[kept[at]])


def _location(records: Records, name: str | None) -> str:
    folder = posixpath.dirname(records.place_of(0).location)
    return f"{folder}/{posixpath.normpath(str(name).replace(chr(92), '/'))}"
