"""The files that a table holds, so that `--append` adds none of them twice.

Each import writes a page beside the table, which names the page before it. The commit that adds
the rows also puts that page's name in the schema. So the version that is open says which files it
holds, whatever has been restored, compacted or cleaned up.
"""

import json
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import lance

from lancefeed_core.messages import quoted
from lancefeed_server.storage import file_names, files
from lancefeed_server.writing.importing.content import Content
from lancefeed_server.writing.importing.streams import File

FOLDER = "_imported"
PAGE_KEY = b"lancefeed:ledger"
_REQUESTS_AT_ONCE = 16


class Entry(NamedTuple):
    """Users' tables hold these as lists, so fields are only ever added at the end."""

    name: str  # with its partitions and its class
    location: str
    size: int
    changed: int
    digest: str
    # Pages of format 1 end here, and their digest is of the bytes as they were stored.
    plain_size: int | None = None
    path: str | None = None  # below the source, and as if it were not compressed
    rows: int | None = None
    first_id: int | None = None  # Its rows have the ids from here on, if the table's are stable.

    @classmethod
    def of(cls, file: File, content: Content) -> "Entry":
        path = file_names.uncompressed(file.relative)
        return cls(name_of(file), file.location, file.size, file.changed, *content, path)

    @property
    def key(self) -> tuple[str, str]:
        return self.location, self.digest


def name_of(file: File) -> str:
    folders = [f"{name}={value}" for name, value in file.partitions]
    return "/".join([*folders, *filter(None, [file.label]), posixpath.basename(file.location)])


@dataclass
class Ledger:
    dest: str
    page: str | None = None  # the latest
    entries: dict[tuple[str, str], Entry] = field(default_factory=dict)
    columns: set[str] = field(default_factory=set)  # that imports have written, as far as is known
    functions: list[Any] | None = None  # that made the rows, if that is known
    imports: set[str] = field(default_factory=set)  # their ids
    numbered: list[str] = field(default_factory=list)  # the pages of format 1 that count

    @classmethod
    def read(cls, dest: str, table: lance.LanceDataset | None) -> "Ledger":
        if table is None:
            return cls(dest)
        ledger, pages = cls(dest, page_of(table)), _pages(dest)
        chain, name = [], ledger.page
        while name:
            if name not in pages:
                raise FileNotFoundError(
                    f"{quoted(f'{dest}/{FOLDER}/{name}.json')} is missing, so nothing says which "
                    "files the table holds. Copy a table with its whole folder"
                )
            chain.append(pages[name])
            name = pages[name]["previous"]
        ledger.numbered = chain[0]["numbered"] if chain else _standing(pages, table)
        for page in [*(pages[name] for name in ledger.numbered), *reversed(chain)]:
            ledger._add(page)
        return ledger

    def write_page(
        self,
        import_id: str,
        columns: Sequence[str],
        functions: list[Any] | None,
        added: Sequence[Entry],
        dropped: Iterable[Entry],
    ) -> str:
        """Gives its name. It counts only once a commit has put that in the schema."""
        name = f"p{os.urandom(8).hex()}"
        page: dict[str, Any] = {"format": 2, "previous": self.page, "numbered": self.numbered}
        page |= {"columns": columns, "functions": functions, "files": added}
        page |= {"import": import_id, "dropped": [entry.key for entry in dropped]}
        files.write(f"{self.dest}/{FOLDER}/{name}.json", json.dumps(page))
        return name

    def _add(self, page: dict[str, Any]) -> None:
        for key in page.get("dropped", ()):
            del self.entries[tuple(key)]
        self.entries |= {entry.key: entry for each in page["files"] for entry in [Entry(*each)]}
        self.columns |= {*page["columns"]}
        self.functions = page.get("functions")
        self.imports.add(page.get("import", ""))


def page_of(table: lance.LanceDataset) -> str | None:
    return (table.schema.metadata or {}).get(PAGE_KEY, b"").decode() or None


def _pages(dest: str) -> dict[str, Any]:
    """Reads them all side by side, which on a store is quicker than following their names."""
    names = [name for name in files.listing(f"{dest}/{FOLDER}", False) if name.endswith(".json")]
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        texts = threads.map(files.read_bytes, [f"{dest}/{FOLDER}/{name}" for name in names])
        return {n.removesuffix(".json"): json.loads(t) for n, t in zip(names, texts, strict=True)}


def _standing(pages: dict[str, Any], table: lance.LanceDataset) -> list[str]:
    """Pages of format 1 go by their version, so only history tells if that has been undone."""
    versions, last = sorted(int(name) for name in pages if name.isdigit()), table.version
    for version, operation in _operations(table, after=versions[-1] if versions else last):
        if version <= last and isinstance(operation, lance.LanceOperation.Overwrite):
            return []
        if version <= last and isinstance(operation, lance.LanceOperation.Restore):
            last = operation.version
    return [str(version) for version in versions if version <= last]


def _operations(table: lance.LanceDataset, after: int) -> Iterator[tuple[int, Any]]:
    """Yields the operation of each later version that has not been cleaned up, from the newest
    back."""
    with suppress(OSError, ValueError):
        for version in range(table.version, after, -1):
            yield version, getattr(table.read_transaction(version), "operation", None)
