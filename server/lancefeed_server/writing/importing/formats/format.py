"""What every format offers. Its files are gone through twice: for the schema, and for the rows."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import lance
import pyarrow as pa

from lancefeed_core.columns.schemas import is_blob
from lancefeed_core.messages import quoted
from lancefeed_server.storage import files
from lancefeed_server.writing.importing.content import Content
from lancefeed_server.writing.importing.declared import Declared
from lancefeed_server.writing.importing.streams import File

BATCH_BYTES = 8 << 20
MAX_RECORD_BYTES = 256 << 20
MAX_FILE_BYTES = 1 << 30  # of an image, a sound, a video or a tar member
MAX_COLUMNS = 5000
_COUNTED_BYTES = 16 << 20


@dataclass(frozen=True)
class Span:
    """A file, or a part of one. What `start` and `stop` count is up to its format."""

    file: File
    size: int
    start: int = 0
    stop: int | None = None
    records_before: int = 0
    detail: Any = None  # what its format has found out about the whole file


@dataclass(frozen=True)
class Place:
    location: str
    what: str = ""  # "line", "record", "row" or "member"
    which: int | str = 0
    after_bytes: int = 0  # the lines before which are counted only if it is shown

    def __str__(self) -> str:
        which = self.which
        if isinstance(which, str):
            return f"{quoted(self.location)}, {self.what} {quoted(which)}"
        for start in range(0, self.after_bytes, _COUNTED_BYTES):
            which += _lines_in(self.location, start, min(_COUNTED_BYTES, self.after_bytes - start))
        return (
            f"{quoted(self.location)}, {self.what} {which}" if self.what else quoted(self.location)
        )


@lru_cache(1 << 16)
def _lines_in(location: str, start: int, size: int) -> int:
    with files.open_raw(location) as raw:
        return raw.read_at(size, start).count(b"\n")


class Broken(NamedTuple):
    """A record that cannot be read."""

    place: Place
    reason: str


class Records(NamedTuple):
    batch: pa.RecordBatch
    place_of: Callable[[int], Place]
    location: str | None = None  # of their file, if they are all from one

    @property
    def rows_by_file(self) -> dict[str, int]:
        if self.location:
            return {self.location: len(self.batch)}
        return Counter(self.place_of(at).location for at in range(len(self.batch)))

    def between(self, start: int, stop: int) -> "Records":
        return Records(self.batch[start:stop], lambda at: self.place_of(start + at), self.location)


class Trait(NamedTuple):
    """Something that has been seen of a column, or of a field within one."""

    path: tuple[str | None, ...]  # None is a list's items
    kind: Hashable


Survey = dict[Trait, Place]  # where each was first seen, in that order


@dataclass(frozen=True)
class Header:
    """A trait: some file has just these columns."""

    names: tuple[str, ...]
    optional: frozenset[str] = frozenset()  # those that some of its records lack


class Refuted(Exception):
    """A later row does not bear out the types that the first ones proposed."""


@dataclass(frozen=True)
class Options:
    """The command's flags for reading."""

    names: tuple[str, ...] | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_lines: int = 0
    lines: bool = False
    types: dict[str, Declared] = field(default_factory=dict)
    nulls: tuple[str, ...] = ()
    escape: str | None = None
    no_quotes: bool = False
    header: bool = False


@dataclass
class Format(ABC):
    columns: Sequence[str] | None  # the only ones that are wanted
    classes: Sequence[str]
    options: Options
    on_read: Callable[[int], object] = int  # told of progress within a file that cannot be split
    skips: bool = False  # so `read` may meet broken records, at which a survey would else stop
    is_proposed: bool = False  # so `read` must check the schema against each row
    contents: dict[str, Content] = field(default_factory=dict)  # of the files that it read whole
    needs_survey: ClassVar[bool] = True

    def spans(self, file: File, most_bytes: int) -> Iterator[Span]:
        """Cuts a file that is larger than `most_bytes` into spans."""
        yield Span(file, file.size)

    @abstractmethod
    def survey(self, span: Span, found: Survey) -> Iterator[Broken]:
        """Adds to `found`. Whatever is broken is reported by `read` too."""

    def propose(self, parts: Sequence[Sequence[Span]]) -> Survey | None:
        """Surveys only their first rows, if `read` can check the schema that comes of those."""
        return None

    @abstractmethod
    def schema(self, found: Survey, existing: pa.Schema | None) -> pa.Schema:
        """Returns the schema for what the survey has found.

        `existing` is of a table that is being added to.
        """

    @abstractmethod
    def read(self, spans: Sequence[Span], schema: pa.Schema) -> Iterator[Records | Broken]:
        """Yields the records of a span.

        The batches may lack columns, or have narrower types. Blobs come as bytes.
        """

    def wants(self, name: str) -> bool:
        return self.columns is None or name in self.columns


def conflict(path: Sequence[str | None], *sides: tuple[object, Place]) -> ValueError:
    name = "".join("[]" if part is None else f".{part}" for part in path)[1:]
    told = ", and ".join(f"{what} in {place}" for what, place in sides)
    return ValueError(f"column {quoted(name)} is {told}")


def too_large(limit_bytes: int) -> str:
    return f"it is larger than {limit_bytes >> 20:,} MiB, which is the limit for one"


def blob_field(name: str) -> pa.Field:
    return lance.blob_field(name)


class Row(NamedTuple):
    values: dict[str, Any]
    size: int
    place: Place


def batched(rows: Iterator[Row | Broken], schema: pa.Schema) -> Iterator[Records | Broken]:
    texts = (f.with_type(pa.string()) if isinstance(f.type, pa.JsonType) else f for f in schema)
    plain = pa.schema(f.with_type(pa.large_binary()) if is_blob(f) else f for f in texts)
    held: list[Row] = []

    def flushed() -> Records:
        batch = pa.RecordBatch.from_pylist([row.values for row in held], plain)
        places = [row.place for row in held]
        held.clear()
        return Records(batch, places.__getitem__)

    size = 0
    for row in rows:
        if isinstance(row, Broken):
            yield row
            continue
        held.append(row)
        if (size := size + row.size + 256) > BATCH_BYTES:
            yield flushed()
            size = 0
    if held:
        yield flushed()


def reason_of(error: Exception) -> str:
    """Says why a record is broken.

    A disk that fails, or a file that may not be read, is not a broken record.
    """
    if isinstance(error, OSError) and error.errno:
        raise error
    return str(error)
