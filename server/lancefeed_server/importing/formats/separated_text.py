"""Cuts separated text into blocks of whole records, although a quoted cell may hold line ends."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from lancefeed_core.messages import quoted
from lancefeed_server.importing import files
from lancefeed_server.importing.formats.dialect import Dialect
from lancefeed_server.importing.formats.format import MAX_RECORD_BYTES, Span, too_large

BLOCK_BYTES = 2 << 20
_QUOTE = ord('"')


@dataclass(frozen=True)
class Block:
    data: bytes
    first_line: int
    end: int  # in the file
    is_quoted: bool | None  # None if the file has had no quote so far


@dataclass(frozen=True)
class Text:
    span: Span  # its `detail` is whether the file is quoted, if that is known
    dialect: Dialect
    encoding: str | None
    on_read: Callable[[int], object] = int

    def blocks(self) -> Iterator[Block]:
        is_quoted, held, line = self.span.detail, b"", self._first_line
        for data, end in self._lines():
            if is_quoted is None and b'"' in data:
                is_quoted = self._is_quoted()
            held += data
            if not (is_quoted and _count(held, _QUOTE) % 2):
                yield Block(self._unspaced(held, is_quoted), line, end, is_quoted)
                held, line = b"", line + _line_ends(held)
                continue
            characters = np.frombuffer(held, np.uint8)
            ends = np.flatnonzero(characters == ord("\n"))
            outside = ends[np.flatnonzero(characters == _QUOTE).searchsorted(ends) % 2 == 0]
            if len(outside):
                whole, held = held[: outside[-1] + 1], held[outside[-1] + 1 :]
                yield Block(self._unspaced(whole, True), line, end - len(held), True)
                line += _line_ends(whole)
            self._check_size(held)

    @property
    def _first_line(self) -> int:
        return 1 + (self.span.records_before or self.dialect.header_lines)

    def _lines(self) -> Iterator[tuple[bytes, int]]:
        """Some whole lines at a time, and where they end."""
        span, rest = self.span, b""
        with files.open_text(span.file.location, self.encoding, self.on_read) as stream:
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

    def _is_quoted(self) -> bool:
        """Whether quotes enclose cells. They do if all of the file's stand where they then must."""
        delimiter, line = self.dialect.delimiter, self._first_line
        beside = np.zeros(256, bool)
        beside[list(f'{delimiter}\r\n"'.encode())] = True
        is_inside, stray, opens_cell = 0, None, False
        for data, _ in Text(self.span, self.dialect, self.encoding)._lines():
            characters = np.frombuffer(b"\n" + self._unspaced(data, False) + b"\n", np.uint8)
            quotes = np.flatnonzero(characters == _QUOTE)
            opening, closing = quotes[is_inside::2], quotes[1 - is_inside :: 2]
            before = characters[quotes - 1]
            opens_cell |= bool((beside[before] & (before != _QUOTE)).any())
            wrong = np.append(
                opening[~beside[characters[opening - 1]]], closing[~beside[characters[closing + 1]]]
            )
            if len(wrong) and not stray:
                stray = line + int(np.count_nonzero(characters[1 : wrong.min()] == ord("\n")))
            is_inside, line = (is_inside + len(quotes)) % 2, line + _line_ends(data)
        if not (stray or is_inside):
            return True
        if delimiter == "\t" or not opens_cell:
            return False
        where = f"line {stray} has one within a cell" if stray else "the last one is never closed"
        raise ValueError(
            f"{quoted(self.span.file.location)} has cells in quotes, but {where}. Put such a cell "
            'in quotes too, and write each quote in it as ""'
        )

    def _unspaced(self, data: bytes, is_quoted: bool | None) -> bytes:
        if not self.dialect.is_spaced:
            return data
        characters = np.frombuffer(data, np.uint8)
        is_space = (characters == ord(" ")) & (
            np.roll(characters, 1) == ord(self.dialect.delimiter)
        )
        if is_quoted:
            is_space &= np.cumsum(characters == _QUOTE) % 2 == 0
        return characters[~is_space].tobytes()


def _line_ends(data: bytes) -> int:
    return _count(data, ord("\n")) or _count(data, ord("\r"))


def _count(data: bytes, character: int) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == character))
