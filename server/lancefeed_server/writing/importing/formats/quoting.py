"""What the quotes in a file of separated text mean. All of them must bear a reading out."""

import copy
import re
from dataclasses import dataclass

import numpy as np

NONE, DOUBLED = "", '"'  # Any other reading is the character that escapes a quote.
QUOTE = ord('"')
QUOTED_CELL = re.compile(rb'("[^"]*")')  # or the part of one between two doubled quotes
_BACKSLASH = "\\"


def doubled(data: bytes, escape: str) -> bytes:
    """Writes each escaped quote as two, which takes as many bytes."""
    mark = escape.encode()
    if escape in (NONE, DOUBLED) or mark + b'"' not in data:
        return data
    return (mark * 2).join(part.replace(mark + b'"', b'""') for part in data.split(mark * 2))


def unescaped(data: bytes, escape: str) -> bytes:
    """Undoes the doubling of the escape character.

    Within quotes, the escape also escapes itself.
    """
    mark = escape.encode()
    if escape in (NONE, DOUBLED) or mark * 2 not in data:
        return data
    return QUOTED_CELL.sub(lambda cell: cell[0].replace(mark * 2, mark), data)


@dataclass
class _Check:
    """Follows the quotes of one reading through a file."""

    beside: np.ndarray  # whether each byte may stand next to a quote that opens or closes a cell
    line: int
    is_inside: int = 0
    stray: int | None = None  # the line of the first quote that stands elsewhere
    opens_cell: bool = False
    joined: int | None = None  # the first line whose end is within quotes

    @property
    def holds(self) -> bool:
        return not (self.stray or self.is_inside)

    def add(self, data: bytes, finds_joins: bool) -> None:
        characters = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        quotes, beside = np.flatnonzero(characters == QUOTE), self.beside
        opening, closing = quotes[self.is_inside :: 2], quotes[1 - self.is_inside :: 2]
        before = characters[quotes - 1]
        self.opens_cell |= bool((beside[before] & (before != QUOTE)).any())
        wrong = np.append(
            opening[~beside[characters[opening - 1]]], closing[~beside[characters[closing + 1]]]
        )
        if len(wrong) and not self.stray:
            self.stray = self.line + data.count(b"\n", 0, wrong.min() - 1)
        if finds_joins and not self.joined:
            ends = np.flatnonzero(characters[:-1] == ord("\n"))[1:]
            within = np.flatnonzero((quotes.searchsorted(ends) + self.is_inside) % 2)
            self.joined = self.line + int(within[0]) if len(within) else None
        self.is_inside, self.line = (self.is_inside + len(quotes)) % 2, self.line + line_ends(data)


class Quotes:
    """Takes a file in whole lines, and finds the one reading of its quotes that holds."""

    def __init__(self, delimiter: str, columns: int, first_line: int, stated: str | None) -> None:
        """Prepares to find out how a file is quoted. `stated` is the value of --escape."""
        beside = np.zeros(256, bool)
        beside[list(f'{delimiter}\r\n"'.encode())] = True
        self._plain = _Check(beside, first_line)
        self._escaped: _Check | None = None  # from the first backslash before a quote
        self._has_tabs, self._columns, self._stated = delimiter == "\t", columns, stated
        self._lines_are_rows = self._has_tabs and not stated  # There, quotes are often just text.

    @property
    def next_line(self) -> int:
        return self._plain.line

    @property
    def is_between_records(self) -> bool:
        """Tells whether what it has taken ends outside quotes, by each reading that may yet
        hold."""
        checks = filter(None, [self._plain, self._escaped])
        return not any(check.is_inside and not check.stray for check in checks)

    def add(self, data: bytes) -> None:
        # A search for one byte is much faster than one for two.
        if not (self._escaped or self._stated) and b"\\" in data and b'\\"' in data:
            self._escaped = copy.copy(self._plain)
        if self._escaped and not self._escaped.stray:
            self._escaped.add(doubled(data, _BACKSLASH), finds_joins=False)
        self._plain.add(doubled(data, self._stated or DOUBLED), self._lines_are_rows)
        self._lines_are_rows = self._lines_are_rows and _has_whole_rows(data, self._columns)

    def reading(self) -> str:
        plain, escaped = self._plain, self._escaped
        if plain.holds and plain.joined and self._lines_are_rows:
            raise ValueError(
                f"has a quote in line {plain.joined} that a later line closes, and yet each line "
                "is a whole row. If quotes are plain text, pass --no-quotes. If they enclose "
                "cells, pass --escape '\"'"
            )
        if escaped and escaped.holds and escaped.opens_cell:
            if plain.holds or self._has_tabs:
                other = "--escape '\"'" if plain.holds else "--no-quotes"
                raise ValueError(
                    f"has \\\" in quotes. If that stands for a quote, pass --escape '\\'. If the "
                    f"backslash is plain text, pass {other}"
                )
            return _BACKSLASH
        if plain.holds:
            return self._stated or DOUBLED
        if not self._stated and (self._has_tabs or not plain.opens_cell):
            return NONE
        where = (
            f"line {plain.stray} has one within a cell"
            if plain.stray
            else "the last one is never closed"
        )
        raise ValueError(
            f"has cells in quotes, but {where}. Put such a cell in quotes too, and write each "
            'quote in it as "". If all its quotes are plain text, pass --no-quotes'
        )


def _has_whole_rows(data: bytes, columns: int) -> bool:
    return all(line.count(b"\t") == columns - 1 for line in data.splitlines() if line)


def line_ends(data: bytes) -> int:
    return count(data, ord("\n")) or count(data, ord("\r"))


def count(data: bytes, character: int) -> int:
    """Counts a character, several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == character))
