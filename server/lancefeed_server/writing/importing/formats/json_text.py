"""Cuts JSON text into blocks that have a record on each line."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lancefeed_server.writing.importing import streams
from lancefeed_server.writing.importing.formats.format import (
    MAX_RECORD_BYTES,
    Broken,
    Place,
    Span,
    reason_of,
    too_large,
)

BLOCK_BYTES = 2 << 20
_HEAD_BYTES = 4096
_BOM = b"\xef\xbb\xbf"
# One array, or objects that are laid out over several lines.
_NOT_BY_LINE = re.compile(r"\ufeff?\s*(\[|\{[ \t]*[\r\n])")
_BETWEEN = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class Block:
    data: bytes
    location: str
    numbers: Sequence[int]  # of its lines in the file, or in what follows `after_bytes`
    after_bytes: int = 0

    def place(self, line: int) -> Place:
        return Place(self.location, "line", self.numbers[line], self.after_bytes)


def layout(location: str) -> tuple[str, bool]:
    """Returns its encoding, and whether each record is a line."""
    with streams.open_plain(location) as stream:
        head = stream.read(_HEAD_BYTES)
    encoding = streams.encoding_in(head, location)
    return encoding.removesuffix("-sig"), not _NOT_BY_LINE.match(head.decode(encoding, "ignore"))


def blocks(span: Span, on_read: Callable[[int], object]) -> Iterator[Block | Broken]:
    location = span.file.location
    try:
        encoding, is_by_line = layout(location)
        with streams.open_plain(location, on_read) as stream:
            if is_by_line:
                yield from _lines(pa.transcoding_input_stream(stream, encoding, "utf-8"), span)
            else:
                encoding = "utf-8-sig" if encoding == "utf-8" else encoding
                yield from _documents(io.TextIOWrapper(stream, encoding), location)
    except (OSError, UnicodeError) as error:
        yield Broken(Place(location), f"the rest of it cannot be read: {reason_of(error)}")


def _lines(stream: pa.NativeFile, span: Span) -> Iterator[Block | Broken]:
    """Yields the lines of a span. A span has the lines that start within its bytes."""
    location, position, number, rest = span.file.location, max(0, span.start - 1), 1, b""
    after_bytes, is_dropping = position, span.start > 0
    if span.start:
        stream.seek(position)
    stop = float("inf") if span.stop is None else span.stop
    is_after_newline = True  # which is the only place where the next span can start
    while position < stop or not (is_after_newline or is_dropping):
        more = stream.read(max(BLOCK_BYTES, min(len(rest), MAX_RECORD_BYTES + 1 - len(rest))))
        data = rest + more
        if is_dropping:
            size = data.find(b"\n") + 1
            is_dropping, number, size = not size, number + bool(size), size or len(data)
        else:
            size = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1 if more else len(data)
            if position + size > stop:
                size = data.find(b"\n", max(0, int(stop) - position - 1)) + 1 or size
            if size:
                lines = data[:size].removeprefix(_BOM)
                yield Block(lines, location, range(number, number + size + 1), after_bytes)
                ends = np.count_nonzero(np.frombuffer(lines, np.uint8) == ord("\n"))  # quickly
                number += int(ends) or lines.count(b"\r")
            elif len(data) > MAX_RECORD_BYTES:
                yield Broken(
                    Place(location, "line", number, after_bytes), too_large(MAX_RECORD_BYTES)
                )
                is_dropping, size = True, len(data)
        position, rest = position + size, data[size:]
        is_after_newline = data.endswith(b"\n", 0, size)
        if not (more or rest):
            return


def _documents(file: io.TextIOWrapper, location: str) -> Iterator[Block | Broken]:
    """Yields the JSON values in a file.

    After a broken record nothing tells where the next one starts, so the file ends there.
    """
    decode, text, number, depth = json.JSONDecoder().raw_decode, "", 1, 0
    while True:
        more = file.read(max(BLOCK_BYTES, len(text)))
        text, at, lines, numbers, fault = text + more, 0, [], [], None
        while (start := _BETWEEN.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            number, at = number + text.count("\n", at, start), start
            if text[at] == "[]"[depth]:
                at, depth = at + 1, 1 - depth
                continue
            try:
                end = decode(text, at)[1]
            except (ValueError, RecursionError) as error:
                fault = getattr(error, "msg", "it is nested too deeply")
                break
            lines.append(text[at:end].replace("\n", " "))
            numbers.append(number)
            number, at = number + text.count("\n", at, end), end
        if lines:
            yield Block("\n".join(lines).encode(), location, numbers)
        text = text[at:]
        if len(text) > MAX_RECORD_BYTES or (not more and (fault or depth)):
            reason = f"it is broken, or {too_large(MAX_RECORD_BYTES)}" if more else fault
            place = Place(location, "from line", number)
            yield Broken(place, reason or "the file ends before its array does")
            return
        if not more:
            return
