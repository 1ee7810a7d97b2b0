"""How a file of separated text is written. Its first lines propose that, and all are checked."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

from lancefeed_core.messages import quoted
from lancefeed_server.writing.importing import streams
from lancefeed_server.writing.importing.formats.format import MAX_COLUMNS, MAX_RECORD_BYTES, Options

_HEAD_BYTES, _TRIED_ROWS = 1 << 20, 50
_DELIMITERS = ",;\t|"
_STAND_IN = "\x1f"  # Parsers take only a delimiter of one byte.
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
_NO_HEADER = "If it has no header, name its columns with --names a,b,..."


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: tuple[str, ...]  # "" for an unnamed one, which must be empty
    header: tuple[str, ...] = ()
    header_bytes: int = 0  # as UTF-8, with all that is above it
    header_lines: int = 0
    is_spaced: bool = False  # after each delimiter
    written: str = ""  # the file's own delimiter, if `delimiter` stands for a longer one


def rows_in(text: str, delimiter: str, is_quoted: bool = True, is_spaced: bool = False) -> Any:
    csv.field_size_limit(MAX_RECORD_BYTES)
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=is_spaced)


def is_blank(row: list[str]) -> bool:
    return not "".join(row).strip().strip("\x1a")  # which ends a file from DOS


def dialect_of(location: str, options: Options) -> Dialect:
    with streams.open_text(location, options.encoding) as stream:
        head = stream.read(_HEAD_BYTES).decode(errors="surrogateescape")
    lines = io.StringIO(head, newline="").readlines()
    above, delimiter = options.skip_lines, options.delimiter
    bare = [line.removeprefix("\ufeff") for line in lines]
    if stated := re.fullmatch(r'"?sep=(.)"?\s*', "".join(bare[:1])):  # for a spreadsheet
        above, delimiter = max(above, 1), delimiter or stated[1]
    while above < len(lines) and not bare[above].strip(f"{_DELIMITERS} \r\n"):
        if options.names and bare[above].strip():
            break
        above += 1
    text, written = "".join(bare[above:]), ""
    if delimiter and len(delimiter.encode()) > 1:
        text, delimiter, written = text.replace(delimiter, _STAND_IN), _STAND_IN, delimiter
    try:
        delimiter = delimiter or _delimiter(text, location, options)
        names, header, is_spaced = options.names, [], False
        if text:
            first = next(reader := rows_in(text, delimiter, not options.no_quotes))
            is_spaced = bool(first[1:]) and all(cell.startswith(" ") for cell in first[1:])
        if text and (options.header or not names):
            header = next(rows_in(text, delimiter, not options.no_quotes, is_spaced))
            names = names or _names([cell.strip() for cell in header], options.header)
            above += reader.line_num
    except ValueError as error:
        raise ValueError(f"{quoted(location)}: {error}") from None
    skipped = "".join(lines[:above]) or head[: head.startswith("\ufeff")]
    size = len(skipped.encode(errors="surrogateescape"))
    return Dialect(delimiter, names or (), tuple(header), size, above, is_spaced, written)


def _delimiter(text: str, location: str, options: Options) -> str:
    def widths(delimiter: str) -> list[int]:
        rows = rows_in(text, delimiter, delimiter != "\t" and not options.no_quotes, True)
        return [len(row) for row in islice(rows, _TRIED_ROWS) if not is_blank(row)] or [0]

    if re.search(r"\.(tsv|tab)\b", location.rpartition("/")[2].lower()) and "\t" in text:
        return "\t"
    found = {each: widths(each) for each in _DELIMITERS}
    wanted = len(options.names or ())
    likely = [
        d for d, own in found.items() if (own[0] == wanted if wanted else own[0]) and own[0] > 1
    ]
    even = [d for d in likely if Counter(found[d]).most_common(1)[0][0] == found[d][0]] or likely
    if even[1:] and len({found[each][0] for each in even}) < len(even):
        raise ValueError(f"its cells may be separated by any of {even}: say which with --delimiter")
    if even:
        return max(even, key=lambda each: found[each][0])
    for own in found.values():
        usual, count = Counter(own).most_common(1)[0]
        if not wanted and usual > 1 and 2 * count >= len(own):
            raise ValueError(
                f"its first line has one cell, and later ones have {usual}. If that is a title, "
                "pass over the lines above the header with --skip-lines N. If there is one column, "
                "give a --delimiter that it does not hold"
            )
    return max(_DELIMITERS, key=lambda each: found[each][0])


def _names(header: list[str], is_stated: bool) -> tuple[str, ...]:
    if re.search("[\udc80-\udcff\0]", "".join(header)):
        raise ValueError("it is not UTF-8: name its encoding, as in --encoding cp1252")
    if len(header) > MAX_COLUMNS:
        raise ValueError(f"it has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}")
    numbers = [
        cell for cell in header if _NUMBER.fullmatch(cell) or re.match(r"\d{4}-\d\d-\d\d", cell)
    ]
    are_years = numbers[1:] and all(
        re.fullmatch(r"(19|20)\d\d", a) and b == str(int(a) + 1) for a, b in pairwise(numbers)
    )
    if numbers and not (is_stated or (are_years and len(numbers) < sum(map(bool, header)))):
        raise ValueError(
            f"its first row has the value {quoted(numbers[0])}, so it may not be a header. "
            f"{_NO_HEADER}. If it has one, pass --header"
        )
    for name, count in Counter(filter(None, header)).most_common(1):
        if count > 1:
            raise ValueError(f"its header has {quoted(name)} twice. {_NO_HEADER}")
    if not header[0] and "index" not in header:  # as pandas and R write it
        header[0] = "index"
    return tuple(header)
