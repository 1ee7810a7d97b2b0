"""WebDataset: tar files in which the members of a sample share a name and stand together."""

import io
import re
import tarfile
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from lancefeed_server.storage import file_names
from lancefeed_server.writing.importing import streams
from lancefeed_server.writing.importing.declared import checked_json
from lancefeed_server.writing.importing.formats.format import (
    MAX_FILE_BYTES,
    Broken,
    Format,
    Place,
    Records,
    Row,
    Span,
    Survey,
    Trait,
    batched,
    blob_field,
    reason_of,
    too_large,
)

_TYPES = {"cls": pa.int64(), "txt": pa.string(), "json": pa.json_()}
_NAME = re.compile(r"((?:.*/)?[^./]+)((?:\.\d+)*)\.([^/]+)")  # with any numbers between the two
_NOT_A_SAMPLE = re.compile(r"__\w+__(/|$)|(.*/)?(__MACOSX/|Thumbs\.db$)")


class _Member(NamedTuple):
    key: str | None
    column: str
    value: Any  # or Broken
    size: int
    place: Place


class WebDataset(Format):
    def survey(self, span: Span, found: Survey) -> Iterator[Broken]:
        for row in self._rows(span, reads_bytes=False):
            if isinstance(row, Broken):
                yield row
            else:
                for column in row.values:
                    found.setdefault(Trait((column,), None), row.place)

    def schema(self, found: Survey, existing: pa.Schema | None) -> pa.Schema:
        return pa.schema(_field(str(trait.path[0])) for trait in found)

    def read(self, spans: Sequence[Span], schema: pa.Schema) -> Iterator[Records | Broken]:
        return batched((row for span in spans for row in self._rows(span, True)), schema)

    def _rows(self, span: Span, reads_bytes: bool) -> Iterator[Row | Broken]:
        keys: set[int] = set()
        held: Row | None = None  # it is whole only if the file does not break off after it
        for key, group in groupby(self._members(span, reads_bytes), lambda member: member.key):
            if held and key is not None:
                yield held
            values, size, fault, held = {"key": key}, 0, None, None
            for member in group:
                if isinstance(member.value, Broken):
                    fault = member.value
                elif member.column in values:
                    fault = Broken(member.place, "its sample has that column already")
                values[member.column], size = member.value, size + member.size
            if hash(key) in keys:
                raise ValueError(
                    f"{member.place} stands apart from the other members of its sample: make the "
                    "file with `tar --sort=name`"
                )
            keys.add(hash(key))
            if fault:
                yield fault
            else:
                held = Row({k: v for k, v in values.items() if self.wants(k)}, size, member.place)
        if held:
            yield held

    def _members(self, span: Span, reads_bytes: bool) -> Iterator[_Member]:
        place = Place(span.file.location)
        plain_keys = cache(partial(_plain_keys, span.file.location))
        try:
            with closing(_listed(span.file.location, self.on_read)) as members:
                for tar, info in members:
                    name = info.name.removeprefix("./")
                    if not (parts := _parts(info)):
                        continue
                    key, numbers, column = parts
                    if numbers and key in plain_keys():  # 7.0.png beside 7.json is one of its views
                        column = f"{numbers[1:]}.{column}"
                    else:
                        key += numbers
                    place, column = Place(place.location, "member", name), column.lower()
                    is_read = self.wants(column) and (reads_bytes or _ending(column) in _TYPES)
                    value = _value(tar, info, column, place, is_read)
                    yield _Member(key, column, value, info.size, place)
        except (tarfile.TarError, OSError, EOFError) as error:
            reason = f"from here on the file cannot be read: {reason_of(error)}"
            yield _Member(None, "", Broken(place, reason), 0, place)


def _listed(
    location: str, on_read: Callable[[int], object] = int
) -> Generator[tuple[tarfile.TarFile, tarfile.TarInfo], None, None]:
    with streams.open_plain(location, on_read) as stream:
        mode: Any = "r:" if stream.seekable() else "r|"
        tar = tarfile.open(None, mode, io.BufferedReader(stream, 1 << 18), tarinfo=_Strict)  # noqa: SIM115
        while info := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            yield tar, info


def _parts(info: tarfile.TarInfo) -> tuple[str, ...]:
    """Splits a member's name into its parts. There are none if it belongs to no sample."""
    name = info.name.removeprefix("./")
    found = None if info.isdir() or _NOT_A_SAMPLE.match(name) else _NAME.fullmatch(name)
    return found.groups() if found else ()


def _plain_keys(location: str) -> set[str]:
    keys: set[str] = set()
    with suppress(tarfile.TarError, OSError, EOFError):  # reading it will say what is wrong
        for parts in (_parts(info) for _, info in _listed(location)):
            keys.update(parts[:1] if parts and not parts[1] else ())
    return keys


class _Strict(tarfile.TarInfo):
    """`tarfile` takes a damaged or missing header for the end of the file."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None


def _value(
    tar: tarfile.TarFile, info: tarfile.TarInfo, column: str, place: Place, is_read: bool
) -> Any:
    if not info.isreg():
        return Broken(place, "it is a link: make the file with `tar -h --hard-dereference`")
    if info.size > MAX_FILE_BYTES:
        return Broken(place, too_large(MAX_FILE_BYTES))
    data = tar.extractfile(info).read() if is_read else None  # type: ignore[union-attr]
    kind = _TYPES.get(_ending(column))
    if data is None or kind is None:
        return data
    try:
        text = data.decode("utf-8-sig")
        if kind == pa.int64():
            return pa.scalar(int(text), kind).as_py()
        return text if kind == pa.string() else checked_json(text)
    except (ValueError, OverflowError, RecursionError):
        wanted = {"cls": "an integer", "txt": "UTF-8", "json": "JSON"}[_ending(column)]
        return Broken(place, f"it is not {wanted}")


def _ending(column: str) -> str:
    return column.rpartition(".")[2]


def _field(column: str) -> pa.Field:
    if file_names.format_of(f".{column}") == "video":
        return blob_field(column)
    return pa.field(
        column, pa.string() if column == "key" else _TYPES.get(_ending(column), pa.binary())
    )
