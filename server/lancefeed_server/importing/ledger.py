"""The files that a table holds, kept beside it, so that `--append` adds none of them twice."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import lance
import xxhash

from lancefeed_core.messages import quoted
from lancefeed_server.importing import files
from lancefeed_server.importing.files import File

FOLDER = "_imported"
_READ_BYTES, _REQUESTS_AT_ONCE = 4 << 20, 16


class Entry(NamedTuple):
    """Users' tables hold these as lists, so the fields never change."""

    name: str  # with its partitions and its class
    location: str
    size: int
    changed: int
    digest: str

    @classmethod
    def of(cls, file: File, digest: str | None = None) -> "Entry":
        return cls(_name(file), file.location, file.size, file.changed, digest or _digest(file))


@dataclass(frozen=True)
class Ledger:
    entries: dict[str, list[Entry]]  # by name
    columns: set[str] | None  # that imports have written, if that is known

    @classmethod
    def read(cls, dest: str, table: lance.LanceDataset | None) -> "Ledger":
        """Without the imports that a restore or an overwrite has undone."""
        names = [
            name for name in files.listing(f"{dest}/{FOLDER}", False) if name.endswith(".json")
        ]
        versions = {int(name.partition(".")[0]) for name in names}
        standing = {*_standing(versions, table)}
        for version in versions - standing:
            files.remove(_file_for(dest, version))
        entries, columns = defaultdict(list), set()
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            for text in threads.map(files.read_text, [_file_for(dest, each) for each in standing]):
                page = json.loads(text or "")
                columns |= {*page["columns"]}
                for entry in (Entry(*each) for each in page["files"]):
                    entries[entry.name].append(entry)
        return cls(dict(entries), columns or None)

    def new_among(self, given: Sequence[File]) -> list[File]:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            held = threads.map(self._holds, given) if self.entries else [False] * len(given)
            return [file for file, is_held in zip(given, held, strict=True) if not is_held]

    def _holds(self, file: File) -> bool:
        namesakes = self.entries.get(_name(file), [])
        if any(each[1:4] == (file.location, file.size, file.changed) for each in namesakes):
            return True
        same_size = {each.digest for each in namesakes if each.size == file.size}
        if same_size and _digest(file) in same_size:
            return True
        for entry in (each for each in namesakes if each.location == file.location):
            if file.is_table or (
                entry.size < file.size and _digest(file, entry.size) == entry.digest
            ):
                raise ValueError(
                    f"{quoted(file.location)} has grown since it was imported, and its first rows "
                    "would come twice: put the new rows in a file of their own"
                )
        return False


def record(dest: str, version: int, columns: list[str], entries: Sequence[Any]) -> None:
    page = {"format": 1, "columns": columns, "files": entries}
    files.write_text(_file_for(dest, version), json.dumps(page))


def operations(table: lance.LanceDataset, after: int) -> Iterator[tuple[int, Any]]:
    """Of each later version that has not been cleaned up, from the newest back."""
    with suppress(OSError, ValueError):
        for version in range(table.version, after, -1):
            yield version, getattr(table.read_transaction(version), "operation", None)


def _standing(versions: set[int], table: lance.LanceDataset | None) -> Iterator[int]:
    """What happened before the newest was looked at when that was written."""
    if table is None or not versions:
        return
    last = table.version
    for version, operation in operations(table, max(versions)):
        if version <= last and isinstance(operation, lance.LanceOperation.Overwrite):
            return
        if version <= last and isinstance(operation, lance.LanceOperation.Restore):
            last = operation.version
    yield from (version for version in versions if version <= last)


def _file_for(dest: str, version: int) -> str:
    return f"{dest}/{FOLDER}/{version}.json"


def _name(file: File) -> str:
    folders = [f"{name}={value}" for name, value in file.partitions]
    return "/".join([*folders, *filter(None, [file.label]), posixpath.basename(file.location)])


def _digest(file: File, size: int | None = None) -> str:
    """Of its first bytes, or of all. A table's files have names that no other's have."""
    if file.is_table:
        fragments = lance.dataset(file.location, version=file.changed).get_fragments()
        return xxhash.xxh3_128_hexdigest(
            json.dumps([f.metadata.to_json() for f in fragments]).encode()
        )
    found, left = xxhash.xxh3_128(), file.size if size is None else size
    with files.open_raw(file.location) as raw:
        while data := raw.read(min(left, _READ_BYTES)):
            found.update(data)
            left -= len(data)
    return found.hexdigest()
