"""The units of work. They follow from the sources alone, so any runner gives the same table."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby

import joblib
import lance.fragment
import numpy as np
import pyarrow as pa

from lancefeed_core.messages import quoted
from lancefeed_server.functions.errors import with_trace
from lancefeed_server.storage import files
from lancefeed_server.storage.file_names import MEDIA
from lancefeed_server.writing.importing import partitions
from lancefeed_server.writing.importing.content import Content
from lancefeed_server.writing.importing.formats.format import (
    BATCH_BYTES,
    Broken,
    Format,
    Records,
    Span,
    Survey,
)
from lancefeed_server.writing.importing.formats.known import FORMATS
from lancefeed_server.writing.importing.journal import Journal, Written
from lancefeed_server.writing.importing.ledger import Entry
from lancefeed_server.writing.importing.metadata import Metadata
from lancefeed_server.writing.importing.recipe import Recipe, passed_over
from lancefeed_server.writing.importing.streams import File
from lancefeed_server.writing.importing.types import with_blobs
from lancefeed_server.writing.runners import OnRead

_PARTS = 32  # if each then has between these sizes
_MIN_PART_BYTES, _MAX_PART_BYTES = 32 << 20, 512 << 20
_MAX_FRAGMENT_BYTES, _MAX_FRAGMENT_ROWS = 2 << 30, 1 << 22
_MAX_ROWS_WITH_FILES = 256
_PART_BITS = 40  # a row's place is its part's number, and then its own within that


@dataclass(frozen=True)
class Part:
    number: int
    spans: list[Span]
    metadata: Metadata | None = None  # of its files

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)

    @property
    def label(self) -> str:
        return quoted(self.spans[0].file.location)


def parts_of(given: Sequence[File], format: Format, metadata: Metadata | None = None) -> list[Part]:
    total = sum(file.size for file in given)
    most = min(_MAX_PART_BYTES, max(_MIN_PART_BYTES, total // _PARTS))
    parts, size = [Part(0, [])], 0

    def spans_of(file: File) -> list[Span]:
        with suppress(pa.ArrowInvalid, OSError):  # reading it will say what is wrong
            return list(format.spans(file, most))
        return [Span(file, file.size)]

    large = [file for file in given if file.size > most]
    with ThreadPoolExecutor(joblib.cpu_count()) as threads:  # some formats read all to find a cut
        cut = dict(zip(large, threads.map(spans_of, large), strict=True))
    for file in given:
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
    is_proposed: bool = False  # as for the plan
    written: Sequence[str] = ()  # the table's columns that the rows have

    def format(self, on_read: OnRead = int) -> Format:
        kind = FORMATS[self.format_name]
        columns, options = self.recipe.read_columns, self.recipe.options
        return kind(columns, self.classes, options, on_read, self.skips, self.is_proposed)

    def survey(self, part: Part, on_read: OnRead) -> Survey:
        found: Survey = {}
        for span in part.spans:
            for broken in self.format(on_read).survey(span, found):
                self.passed_over(broken)
        return found

    def write(self, part: Part, on_read: OnRead) -> Written:
        skipped: list[str] = []
        format, counts, filled = self.format(on_read), Counter[str](), set[str]()
        failures: list[Exception] = []

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                for made in self._batches(part, format):
                    if isinstance(made, Broken):
                        skipped.append(self.passed_over(made))
                    elif len(batch := made.batch):
                        counts.update(made.rows_by_file)
                        filled.update(_filled_columns(batch))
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
        contents = (format.contents.get(file.location) or Content.of(file) for file in begun)
        entries = list(map(Entry.of, begun, contents))
        for span in (each for each in part.spans if each.file.location not in format.contents):
            _check_unchanged(span.file)
        texts = [json.dumps(each.to_json()) for each in fragments]
        written = Written(texts, skipped, entries, dict(counts), sorted(filled))
        self.journal.record(part.number, written)
        return written

    def records(self, part: Part, schema: pa.Schema, format: Format) -> Iterator[Records | Broken]:
        """Yields a part's records, with the columns that come from beside the files."""
        for _, group in groupby(part.spans, lambda span: span.file.partitions):
            for found in format.read(spans := list(group), schema):
                if isinstance(found, Records) and part.metadata:
                    yield from part.metadata.joined(found, schema)
                    continue
                if isinstance(found, Records) and self.format_name not in MEDIA:
                    found = found._replace(
                        batch=partitions.added_to(found.batch, spans[0].file, schema)
                    )
                yield found

    def _batches(self, part: Part, format: Format) -> Iterator[Records | Broken]:
        place = part.number << _PART_BITS
        # Nothing tells how large the files are that rows name, so the last rows' sizes decide.
        most = 1 if self.recipe.named_files else 1 << 62
        for records in self.records(part, self.recipe.source, format):
            if isinstance(records, Broken):
                yield records
                continue
            start, count = 0, len(records.batch)
            while start < count:
                stop = min(count, start + most)
                for made in self._made(records, place, start, stop):
                    if self.recipe.named_files and isinstance(made, Records):
                        fitting = BATCH_BYTES * len(made.batch) // max(1, made.batch.nbytes)
                        most = max(1, min(fitting, 2 * most, _MAX_ROWS_WITH_FILES))
                    yield made
                start = stop
            place += count

    def _made(
        self, records: Records, place: int, start: int, stop: int
    ) -> Iterator[Records | Broken]:
        own = records.between(start, stop)
        for rows, made in self.recipe.applied(own.batch, place + np.arange(start, stop)):
            if isinstance(made, ValueError):
                yield Broken(own.place_of(rows.start), with_trace(made))
            else:
                yield own.between(rows.start, rows.stop)._replace(batch=made)

    def passed_over(self, broken: Broken) -> str:
        return passed_over(broken.place, broken.reason, self.skips)


def _filled_columns(batch: pa.RecordBatch) -> Iterator[str]:
    pairs = zip(batch.schema.names, batch.columns, strict=True)
    return (name for name, column in pairs if column.null_count < len(column))


def _check_unchanged(file: File) -> None:
    """Raises if a file has changed while it was read.

    The ledger would otherwise hold other bytes than the table.
    """
    now = None if file.is_table else files.info_of(file.location)
    if now and (now.size, now.changed) != (file.size, file.changed):
        raise RuntimeError(f"{quoted(file.location)} was changed while it was read: run it again")
