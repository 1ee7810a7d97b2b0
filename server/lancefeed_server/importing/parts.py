"""The units of work. They follow from the sources alone, so any runner gives the same table."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import lance.fragment
import numpy as np
import pyarrow as pa

from lancefeed_server.importing.files import File
from lancefeed_server.importing.formats.format import Broken, Format, Records, Span, Survey
from lancefeed_server.importing.formats.known import FORMATS
from lancefeed_server.importing.journal import Journal, Written
from lancefeed_server.importing.recipe import Recipe
from lancefeed_server.importing.types import with_blobs

_PARTS = 32  # if each then has between these sizes
_MIN_PART_BYTES, _MAX_PART_BYTES = 32 << 20, 512 << 20
_MAX_FRAGMENT_BYTES, _MAX_FRAGMENT_ROWS = 2 << 30, 1 << 22
_PART_BITS = 40  # a row's place is its part's number, and then its own within that

OnRead = Callable[[int], object]


@dataclass(frozen=True)
class Part:
    number: int
    spans: list[Span]

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)


def parts_of(files: Sequence[File], format: Format) -> list[Part]:
    total = sum(file.size for file in files)
    most = min(_MAX_PART_BYTES, max(_MIN_PART_BYTES, total // _PARTS))
    parts, size = [Part(0, [])], 0
    for file in files:
        spans = [Span(file, file.size)]
        with suppress(pa.ArrowInvalid):  # reading it will say what is wrong
            spans = list(format.spans(file, most)) if file.size > most else spans
        for span in spans:
            if size + span.size > most and parts[-1].spans:
                parts.append(Part(len(parts), []))
                size = 0
            parts[-1].spans.append(span)
            size += span.size
    return parts


@dataclass(frozen=True)
class Work:
    """What every process is told. Its methods are the tasks."""

    format_name: str
    subfolders: Sequence[str]
    recipe: Recipe
    skips: bool
    journal: Journal
    appends: bool

    def format(self, on_read: OnRead = int) -> Format:
        kind = FORMATS[self.format_name]
        return kind(self.recipe.read_columns, self.subfolders, on_read, self.skips)

    def survey(self, part: Part, on_read: OnRead) -> Survey:
        found: Survey = {}
        for span in part.spans:
            for broken in self.format(on_read).survey(span, found):
                self._pass_over(broken)
        return found

    def write(self, part: Part, on_read: OnRead) -> Written:
        skipped: list[str] = []
        failures: list[Exception] = []

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                for batch in self._batches(part, on_read):
                    if isinstance(batch, Broken):
                        skipped.append(self._pass_over(batch))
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
        written = Written([json.dumps(each.to_json()) for each in fragments], skipped)
        self.journal.record(part.number, written)
        return written

    def _batches(self, part: Part, on_read: OnRead) -> Iterator[pa.RecordBatch | Broken]:
        place = part.number << _PART_BITS
        for records in self.format(on_read).read(part.spans, self.recipe.source):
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

    def _pass_over(self, broken: Broken) -> str:
        line = f"{broken.place}: {broken.reason}"
        if not self.skips:
            raise ValueError(f"{line}. To leave out what cannot be read, add --on-error skip")
        return line
