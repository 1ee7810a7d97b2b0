"""CSV and TSV. Arrow parses them, and Python the blocks that have a blank or a broken row."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lancefeed_core.columns.schemas import is_number
from lancefeed_core.messages import quoted
from lancefeed_server.writing.importing import streams
from lancefeed_server.writing.importing.formats import cells
from lancefeed_server.writing.importing.formats.dialect import (
    Dialect,
    dialect_of,
    is_blank,
    rows_in,
)
from lancefeed_server.writing.importing.formats.format import (
    Broken,
    Format,
    Header,
    Place,
    Records,
    Refuted,
    Span,
    Survey,
    Trait,
    reason_of,
)
from lancefeed_server.writing.importing.formats.separated_text import Block, Text
from lancefeed_server.writing.importing.streams import File
from lancefeed_server.writing.importing.types import cast, is_text, storable_name

_HAS_VALUE, _BY_COMMAS = "has a value", "stands between commas"
_STRAY = "has a word among numbers"
_NOT_UTF_8 = "it is not UTF-8: name the file's encoding, as in --encoding cp1252"


class Separated(Format):
    """A column's traits are the readings that one of its cells has ruled out."""

    def spans(self, file: File, most_bytes: int) -> Iterator[Span]:
        whole, encoding = Span(file, file.size), self.options.encoding
        if (
            streams.codec_of(file.location)
            or streams.encoding_of(file.location, encoding) != "utf-8"
        ):
            yield whole
            return
        text = Text(whole, dialect_of(file.location, self.options), self.options)
        (ends, quoting), cuts = text.record_ends(), [(0, 0)]
        for end, next_line in ends:
            if cuts[-1][0] + most_bytes <= end < file.size:
                cuts.append((end, next_line - 1))
        for (start, lines), (stop, _) in zip(cuts, [*cuts[1:], (file.size, 0)], strict=True):
            yield Span(file, stop - start, start, stop, lines, quoting)

    def survey(self, span: Span, found: Survey) -> Iterator[Broken]:
        return self._survey(span, found, blocks=None)

    def propose(self, parts: Sequence[Sequence[Span]]) -> Survey | None:
        """Proposes the columns' types from the start of the files.

        Decimal commas are left to a whole survey, since one column's decide for the others.
        """
        found: Survey = {}
        for spans in parts:
            for at, span in enumerate(spans):
                list(self._survey(span, found, blocks=0 if at else 1))
        has_commas = any(map(_has_decimal_commas, _by_column(found).values()))
        return None if has_commas or self.options.decimal else found

    def _survey(self, span: Span, found: Survey, blocks: int | None) -> Iterator[Broken]:
        dialect, place = dialect_of(span.file.location, self.options), Place(span.file.location)
        names = tuple(name for name in dialect.names if name and self.wants(name))
        if dialect.names:
            found.setdefault(Trait((), Header(names)), place)
        if dialect.delimiter == ",":
            for name in names:
                found.setdefault(Trait((name,), _BY_COMMAS), place)
        for records in islice(self._records(span, dialect, {}), blocks):
            if isinstance(records, Broken):
                yield records
                continue
            for name in (each for each in names if each not in self.options.types):
                self._survey_column(name, records, found, place)

    def _survey_column(self, name: str, records: Records, found: Survey, place: Place) -> None:
        column, decimal = records.batch[name], self.options.decimal
        left = [each for each in cells.READINGS if Trait((name,), each) not in found]
        if not left or (refuted := cells.refuted(column, left, decimal)) is None:
            return
        for kind in (_HAS_VALUE, *refuted):
            found.setdefault(Trait((name,), kind), place)
        if "float" in refuted and (at := cells.stray(column, decimal)) is not None:
            found.setdefault(Trait((name,), _STRAY), records.place_of(at))

    def schema(self, found: Survey, existing: pa.Schema | None) -> pa.Schema:
        traits = _by_column(found)
        texts = {field.name for field in existing or () if is_text(field.type)}
        given = {name: pa.string() for name in traits if storable_name(name) in texts}
        for name, declared in self.options.types.items():
            given[name] = declared.type if is_number(declared.type) else pa.string()
        has_commas = any(
            _has_decimal_commas(own) for name, own in traits.items() if name not in given
        )
        return pa.schema(
            (name, given.get(name) or _type_of(name, own, has_commas))
            for name, own in traits.items()
        )

    def read(self, spans: Sequence[Span], schema: pa.Schema) -> Iterator[Records | Broken]:
        types = dict(zip(schema.names, schema.types, strict=True))
        # Arrow parses numbers faster than it casts them, but then nothing of theirs can be checked.
        is_plain = not (self.options.decimal or self.is_proposed)
        direct = {
            n: t
            for n, t in types.items()
            if is_plain and is_number(t) and n not in self.options.types
        }
        for span in spans:
            dialect = dialect_of(span.file.location, self.options)
            for records in self._records(span, dialect, direct):
                if isinstance(records, Records):
                    batch = records.batch
                    names = (name for name in batch.schema.names if name in types)
                    typed = {name: self._typed(name, batch[name], types[name]) for name in names}
                    records = records._replace(batch=pa.record_batch(typed))
                yield records

    def _typed(self, name: str, column: pa.Array, kind: pa.DataType) -> pa.Array:
        """Cells that do not fit stay text, for the one who can name their row."""
        is_declared, decimal = name in self.options.types, self.options.decimal
        if column.type == kind:
            return column
        if self.is_proposed and not is_declared:
            if (values := cells.as_proposed(column, kind)) is None:
                raise Refuted(name)
            return values
        if pa.types.is_null(kind):
            return pa.nulls(len(column))
        column = cells.cleaned(column, decimal if is_number(kind) else None)
        if kind == pa.float64() and not (decimal or is_declared):  # The survey has found them so.
            column = pc.replace_substring(column, ",", ".")
        with suppress(ValueError):
            return cast(column, kind)
        return column

    def _records(
        self, span: Span, dialect: Dialect, types: dict[str, pa.DataType]
    ) -> Iterator[Records | Broken]:
        location = span.file.location
        try:
            for block in Text(span, dialect, self.options, self.on_read).blocks():
                by_python = cache(lambda block=block: list(_rows(block, dialect, location)))
                if (batch := self._parsed(block, dialect, types)) is None:
                    yield from (row for _, row in by_python() if isinstance(row, Broken))
                    good = [row for _, row in by_python() if isinstance(row, list)]
                    columns = ((at, n) for at, n in enumerate(dialect.names) if n and self.wants(n))
                    batch = pa.record_batch(
                        {n: self._text([row[at] for row in good]) for at, n in columns}
                    )
                yield Records(batch, _places(by_python), location)
        except OSError as error:
            yield Broken(Place(location), f"the rest of it cannot be read: {reason_of(error)}")
        except UnicodeError as error:
            raise ValueError(f"{quoted(location)} has another --encoding: {error}") from None

    def _text(self, cells: list[str]) -> pa.Array:
        nulls = {"", *self.options.nulls}
        return pa.array([None if cell in nulls else cell for cell in cells], pa.string())

    def _parsed(
        self, block: Block, dialect: Dialect, types: dict[str, pa.DataType]
    ) -> pa.RecordBatch | None:
        """Parses a block with Arrow, or returns None to leave it to Python."""
        names = [name or f"\0{at}" for at, name in enumerate(dialect.names)]
        wanted = [name for name in names if name.startswith("\0") or self.wants(name)]
        try:
            table = pa.csv.read_csv(
                pa.BufferReader(block.data),
                pa.csv.ReadOptions(
                    use_threads=False, block_size=len(block.data) + 1, column_names=names
                ),
                pa.csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=bool(block.quoting) and '"',
                    newlines_in_values=True,
                ),
                pa.csv.ConvertOptions(
                    column_types={name: types.get(name, pa.string()) for name in names},
                    include_columns=wanted or names[:1],
                    null_values=["", *self.options.nulls],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return self._parsed(block, dialect, {}) if types else None
        unnamed = [name for name in wanted if name.startswith("\0")]
        if not len(table) or any(table[name].null_count < len(table) for name in unnamed):
            return None
        (batch,) = table.drop_columns(unnamed).combine_chunks().to_batches()
        return None if _may_have_other_rows(batch, dialect) else batch


def _may_have_other_rows(batch: pa.RecordBatch, dialect: Dialect) -> bool:
    """Tells whether the batch may have blank rows, or the header of a file that was joined on."""
    odd = None
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        own = column.is_null()
        if column.type == pa.string():
            words = pa.array([name, f"\ufeff{name}", " ", "\x1a"][0 if dialect.header else 2 :])
            own = pc.or_(own, pc.is_in(column, words))
        if not pc.any(odd := own if odd is None else pc.and_(odd, own)).as_py():
            return False
    return True


def _rows(
    block: Block, dialect: Dialect, location: str
) -> Iterator[tuple[Place, list[str] | Broken]]:
    text, names = block.data.decode(errors="surrogateescape"), dialect.names
    reader, line = rows_in(text, dialect.delimiter, bool(block.quoting)), block.first_line
    named = max((at + 1 for at, name in enumerate(names) if name), default=0)
    for row in reader:
        place, line = Place(location, "line", line), block.first_line + reader.line_num
        is_header = (
            names[1:] and (row[0].removeprefix("\ufeff"), *row[1:]) == dialect.header
            if row
            else False
        )
        if is_blank(row) or is_header:
            continue
        if re.search("[\udc80-\udcff]", "".join(row)):
            yield place, Broken(place, _NOT_UTF_8)
        elif len(row) < named or any(row[len(names) :]):
            yield (
                place,
                Broken(
                    place,
                    f"it has {len(row)} cells for {len(names)} columns, by "
                    f"{dialect.written or dialect.delimiter!r}. "
                    "See --delimiter, --names and --skip-lines",
                ),
            )
        elif any(cell and not name for name, cell in zip(names, row, strict=False)):
            raise ValueError(
                f"{place} has a value in a column that the first row does not name. If that row is "
                "a title, pass over it with --skip-lines N. Else name the columns with --names"
            )
        else:
            yield place, row


def _places(by_python: Callable[[], list[tuple[Place, Any]]]) -> Callable[[int], Place]:
    return lambda at: [place for place, row in by_python() if isinstance(row, list)][at]


def _by_column(found: Survey) -> dict[Any, dict[Any, Place]]:
    traits: dict[Any, dict[Any, Place]] = defaultdict(dict)
    for (path, kind), place in found.items():
        if isinstance(kind, Header):
            traits |= {name: traits[name] for name in kind.names}
        elif path:
            traits[path[0]][kind] = place
    return traits


def _has_decimal_commas(refuted: dict[Any, Place]) -> bool:
    return {"float", cells.THOUSANDS} <= refuted.keys() and not refuted.keys() & {
        cells.COMMA,
        _BY_COMMAS,
    }


def _type_of(name: str, refuted: dict[Any, Place], has_commas: bool) -> pa.DataType:
    if _HAS_VALUE not in refuted:
        return pa.null()
    if _has_decimal_commas(refuted):
        return pa.float64()
    reading = next((each for each in cells.TYPES if each not in refuted), None)
    may_be_grouped = reading == "float" and has_commas and cells.THOUSANDS not in refuted
    if may_be_grouped or (reading is None and cells.LOCAL not in refuted):
        raise ValueError(
            f"column {quoted(name)} of {refuted['integer']} has numbers such as 1,234 or 1.234, "
            f"which can be read in two ways. Pass --decimal . or --decimal , for the mark before "
            f"a fraction, or keep them as text with --type {quoted(f'{name}=string')}"
        )
    if reading is None and _STRAY in refuted:
        raise ValueError(
            f"column {quoted(name)} holds numbers, but not in {refuted[_STRAY]}. Remove that row "
            "if it has totals or units, and name a word for a missing value with --null. Else pass "
            f"--type {quoted(f'{name}=string')}, or give a number's type and --on-error skip"
        )
    return cells.TYPES[reading] if reading else pa.string()
