"""Cuts separated text into blocks of whole records, although a quoted cell may hold line ends."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lancefeed_core.messages import quoted
from lancefeed_server.writing.importing import streams
from lancefeed_server.writing.importing.formats.dialect import Dialect
from lancefeed_server.writing.importing.formats.format import (
    MAX_RECORD_BYTES,
    Options,
    Span,
    too_large,
)
from lancefeed_server.writing.importing.formats.quoting import (
    NONE,
    QUOTE,
    QUOTED_CELL,
    Quotes,
    count,
    doubled,
    line_ends,
    unescaped,
)

BLOCK_BYTES = 2 << 20


@dataclass(frozen=True)
class Block:
    data: bytes  # with any quote in a cell doubled
    first_line: int
    quoting: str | None  # None if the file has had no quote so far


@dataclass(frozen=True)
class Text:
    span: Span  # its `detail` is the file's quoting, if that is known
    dialect: Dialect
    options: Options
    on_read: Callable[[int], object] = int

    def blocks(self) -> Iterator[Block]:
        quoting = NONE if self.options.no_quotes else self.span.detail
        held, line = b"", self._first_line
        for data, _ in self._lines():
            if quoting is None and b'"' in data:
                quoting = self.record_ends()[1]
            held += doubled(data, quoting or NONE)
            size = _whole_records(held) if quoting else len(held)
            if size:
                whole, held = held[:size], held[size:]
                yield Block(self._plain(whole, quoting), line, quoting)
                line += line_ends(whole)
            self._check_size(held)

    @property
    def _first_line(self) -> int:
        return 1 + (self.span.records_before or self.dialect.header_lines)

    def _lines(self) -> Iterator[tuple[bytes, int]]:
        """Yields some whole lines at a time, and where they end."""
        span, rest = self.span, b""
        with streams.open_text(span.file.location, self.options.encoding, self.on_read) as stream:
            position = span.start or self.dialect.header_bytes
            stream.seek(position) if span.start else stream.read(position)
            while more := stream.read(min(BLOCK_BYTES, (span.stop or 1 << 62) - position)):
                data, position = rest + more, position + len(more)
                size = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
                self._check_size(rest := data[size:])
                if size:
                    yield data[:size], position - len(rest)
            if rest:
                yield rest, position

    def _check_size(self, record: bytes) -> None:
        if len(record) > MAX_RECORD_BYTES:
            raise OSError(f"a record does not end, or {too_large(MAX_RECORD_BYTES)}")

    def record_ends(self) -> tuple[list[tuple[int, int]], str]:
        """Gives places between records, each as its byte and next line, and the file's quoting."""
        dialect, again = self.dialect, Text(self.span, self.dialect, self.options)
        quotes = Quotes(
            dialect.delimiter, len(dialect.names), self._first_line, self.options.escape
        )
        ends = []
        for data, end in again._lines():
            quotes.add(self._plain(data, NONE))
            if self.options.no_quotes or quotes.is_between_records:
                ends.append((end, quotes.next_line))
        try:
            return ends, NONE if self.options.no_quotes else quotes.reading()
        except ValueError as error:
            raise ValueError(f"{quoted(self.span.file.location)} {error}") from None

    def _plain(self, data: bytes, quoting: str | None) -> bytes:
        """Gives it a delimiter of one byte, with no space after it."""
        delimiter = self.dialect.delimiter.encode()
        written = self.dialect.written.encode() or delimiter
        if self.dialect.is_spaced:
            written += b" "
        if written != delimiter:
            pieces = QUOTED_CELL.split(data) if quoting else [data]
            pieces[::2] = [piece.replace(written, delimiter) for piece in pieces[::2]]
            data = b"".join(pieces)
        return unescaped(data, quoting or NONE)


def _whole_records(data: bytes) -> int:
    """Returns the size of the whole records at the start of the data. It begins outside quotes."""
    size, is_inside = len(data), count(data, QUOTE) % 2
    while is_inside and size:
        start = data.rfind(b"\n", 0, size - 1) + 1
        size, is_inside = start, (is_inside + data.count(b'"', start, size)) % 2
    return size
