"""The units of work. They follow from the sources alone, so any runner gives the same table."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby

import joblib
import lance.fragment
import numpy as np
import pyarrow as pa

from lancefeed_server.importing import partitions
from lancefeed_server.importing.files import File
from lancefeed_server.importing.formats.format import Broken, Format, Records, Span, Survey
from lancefeed_server.importing.formats.known import FORMATS
from lancefeed_server.importing.journal import Journal, Written
from lancefeed_server.importing.ledger import Entry
from lancefeed_server.importing.metadata import Metadata
from lancefeed_server.importing.recipe import Recipe
from lancefeed_server.importing.types import with_blobs
from lancefeed_server.storage.file_names import MEDIA

_PARTS = 32  # if each then has between these sizes
_MIN_PART_BYTES, _MAX_PART_BYTES = 32 << 20, 512 << 20
_MAX_FRAGMENT_BYTES, _MAX_FRAGMENT_ROWS = 2 << 30, 1 << 22
_PART_BITS = 40  # a row's place is its part's number, and then its own within that

OnRead = Callable[[int], object]


@dataclass(frozen=True)
class Part:
    number: int
    spans: list[Span]
    metadata: Metadata | None = None  # of its files

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)


def parts_of(files: Sequence[File], format: Format, metadata: Metadata | None = None) -> list[Part]:
    total = sum(file.size for file in files)
    most = min(_MAX_PART_BYTES, max(_MIN_PART_BYTES, total // _PARTS))
    parts, size = [Part(0, [])], 0

    def spans_of(file: File) -> list[Span]:
        with suppress(pa.ArrowInvalid, OSError):  # reading it will say what is wrong
            return list(format.spans(file, most))
        return [Span(file, file.size)]

    large = [file for file in files if file.size > most]
    with ThreadPoolExecutor(joblib.cpu_count()) as threads:  # some formats read all to find a cut
        cut = dict(zip(large, threads.map(spans_of, large), strict=True))
    for file in files:
        for span in cut.get(file) or [Span(file, file.size)]:
            if size + span.size > most and parts[-1].spans:
                parts.append(Part(len(parts), []))
                size = 0
            parts[-1].spans.append(span)
            size += span.size
    if metadata:
        return [replace(p, metadata=metadata.of([span.file for span in p.spans])) for p in parts]
    return parts


@dataclass(frozen=True)
class Work:
    """What every process is told. Its methods are the tasks."""

    format_name: str
    classes: Sequence[str]
    recipe: Recipe
    skips: bool
    journal: Journal = Journal("")  # noqa: RUF009 (frozen)
    appends: bool = False

    def format(self, on_read: OnRead = int) -> Format:
        kind = FORMATS[self.format_name]
        return kind(
            self.recipe.read_columns, self.classes, self.recipe.options, on_read, self.skips
        )

    def survey(self, part: Part, on_read: OnRead) -> Survey:
        found: Survey = {}
        for span in part.spans:
            for broken in self.format(on_read).survey(span, found):
                self.passed_over(broken)
        return found

    def write(self, part: Part, on_read: OnRead) -> Written:
        skipped: list[str] = []
        format = self.format(on_read)
        failures: list[Exception] = []

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                for batch in self._batches(part, format):
                    if isinstance(batch, Broken):
                        skipped.append(self.passed_over(batch))
                    elif len(batch):
                        yield with_blobs(batch, self.recipe.table)
            except Exception as error:  # Lance would wrap it in its own
                failures.append(error)

        rows, fragments = batches(), []
        if (first := next(rows, None)) is not None:
            fragments = lance.fragment.write_fragments(
                pa.RecordBatchReader.from_batches(self.recipe.table, chain([first], rows)),
                self.journal.dest,
                mode="append" if self.appends else "create",
                max_rows_per_file=_MAX_FRAGMENT_ROWS,
                max_bytes_per_file=_MAX_FRAGMENT_BYTES,
            )
        if failures:
            raise failures[0]
        begun = [span.file for span in part.spans if not span.start]
        entries = [Entry.of(file, format.digests.get(file.location)) for file in begun]
        written = Written([json.dumps(each.to_json()) for each in fragments], skipped, entries)
        self.journal.record(part.number, written)
        return written

    def records(self, part: Part, schema: pa.Schema, format: Format) -> Iterator[Records | Broken]:
        """With the columns that come from beside the files."""
        for _, group in groupby(part.spans, lambda span: span.file.partitions):
            for found in format.read(spans := list(group), schema):
                if isinstance(found, Records) and part.metadata:
                    found = found._replace(batch=part.metadata.added_to(found, schema))
                elif isinstance(found, Records) and self.format_name not in MEDIA:
                    found = found._replace(
                        batch=partitions.added_to(found.batch, spans[0].file, schema)
                    )
                yield found

    def _batches(self, part: Part, format: Format) -> Iterator[pa.RecordBatch | Broken]:
        place = part.number << _PART_BITS
        for records in self.records(part, self.recipe.source, format):
            if isinstance(records, Broken):
                yield records
            else:
                yield from self._made(records, place, 0, len(records.batch))
                place += len(records.batch)

    def _made(
        self, records: Records, place: int, start: int, stop: int
    ) -> Iterator[pa.RecordBatch | Broken]:
        """Rows that fail together are tried in halves, down to the one at fault."""
        try:
            result = self.recipe.apply(records.batch[start:stop], place + np.arange(start, stop))
        except ValueError as error:
            if stop - start > 1:
                yield from self._made(records, place, start, (start + stop) // 2)
                yield from self._made(records, place, (start + stop) // 2, stop)
                return
            result = Broken(records.place_of(start), str(error))
        yield result

    def passed_over(self, broken: Broken) -> str:
        line = f"{broken.place}: {broken.reason}"
        if not self.skips:
            raise ValueError(f"{line}. To leave out what cannot be read, add --on-error skip")
        return line
