"""Sorts the files that an import is given: held already, moved, changed or new."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache

from lancefeed_server.storage import files
from lancefeed_server.storage.file_names import uncompressed
from lancefeed_server.writing.importing.content import Content
from lancefeed_server.writing.importing.ledger import Entry, name_of
from lancefeed_server.writing.importing.streams import File

_REQUESTS_AT_ONCE = 16
_DATE = re.compile(r"(?<!\d)(?:19|20)\d\d([-_/.]?)[01]\d\1[0-3]\d(?:[-_/T:]?\d\d){0,3}(?!\d)")


@dataclass
class Sorted:
    new: list[File] = field(default_factory=list)
    changed: dict[File, Entry] = field(default_factory=dict)  # with what the table holds of it
    moved: dict[Entry, Entry] = field(default_factory=dict)  # from the old entry to its successor
    outdated: list[Entry] = field(default_factory=list)  # of new files that gave no rows before


def sort(given: Sequence[File], entries: Collection[Entry], retries_empty: bool) -> Sorted:
    """Sorts the given files into new, held and changed ones.

    With `retries_empty`, a file that gave no rows is read again even if it is the same.
    """
    usable = (each for each in entries if not (retries_empty and each.rows == 0))
    stamps = {(each.location, each.size, each.changed): each for each in usable}
    held = {file: stamps.get((file.location, file.size, file.changed)) for file in given}
    unclaimed = {*entries} - {*held.values()}
    sorter = _Sorter([file for file in given if not held[file]], entries, unclaimed)
    # Each rule sees all the files before the next, so a rotated log is not taken for a changed one.
    for rule in (sorter.is_in_place, sorter.has_moved, sorter.has_changed):
        sorter.left = [file for file in sorter.left if not rule(file)]
    sorter.found.new = sorter.without_twins()
    return sorter.found


class _Sorter:
    def __init__(self, left: list[File], entries: Collection[Entry], unclaimed: set[Entry]) -> None:
        self.left, self.found, self._unclaimed = left, Sorted(), unclaimed
        self._locations = {file.location for file in left}
        self._copied: set[str] = set()  # the earlier sources that this one has files of
        self._exists = cache(lambda location: files.info_of(location) is not None)
        free = [each for each in entries if each in unclaimed]
        self._by_place = _grouped(entries, lambda each: uncompressed(each.location))
        self._by_digest = _grouped(free, lambda each: each.digest)
        self._by_path = _grouped(free, lambda each: (each.path, _partitions(each.name)))
        self._by_copy = _grouped(free, lambda each: (each.digest, each.path or each.name))
        self._has_format_1 = any(each.path is None for each in entries)
        self._contents = self._read(
            {size for each in free for size in (each.size, each.plain_size)}
        )

    def is_in_place(self, file: File) -> bool:
        """Tells whether the file has only been touched or compressed where it was."""
        for entry in self._by_place.get(uncompressed(file.location), ()):
            if entry.rows != 0 and entry.digest in self._digests(file):
                return entry not in self._unclaimed or self._move(entry, file)
        return False

    def has_moved(self, file: File) -> bool:
        """Tells whether the file is one that the table holds under another name.

        The same bytes were under the same path of another source, or are no longer elsewhere.
        """
        for digest in self._digests(file):
            paths = uncompressed(file.relative), name_of(file)
            copies = (e for path in paths for e in self._by_copy.get((digest, path), ()))
            gone = (e for e in self._by_digest.get(digest, ()) if self._is_gone(e))
            for entries in (copies, gone):
                if entry := next((e for e in entries if e.rows != 0 and _may_be(e, file)), None):
                    is_same_class = posixpath.dirname(entry.name) == posixpath.dirname(paths[1])
                    return self._move(entry, file) if is_same_class else self._change(entry, file)
        return False

    def has_changed(self, file: File) -> bool:
        here = (
            e for e in self._by_place.get(uncompressed(file.location), ()) if e in self._unclaimed
        )
        key = uncompressed(file.relative), _partitions(name_of(file))
        namesakes = (e for e in self._by_path.get(key, ()) if _may_be(e, file))
        moved = (e for e in namesakes if _source_of(e) in self._copied or self._is_gone(e))
        if not (entry := max(here, key=lambda e: e.changed, default=None) or next(moved, None)):
            return False
        if entry.rows == 0 or entry.size == 0:
            self.found.outdated.append(self._claim(entry))
            return False
        return self._change(entry, file)

    def without_twins(self) -> list[File]:
        """Returns the new files without duplicates.

        A file that lies beside its own compressed copy comes in once.
        """
        first: dict[object, File] = {}
        for file in self.left:
            first.setdefault((uncompressed(file.location), *self._digests(file)[:1]), file)
        return list(first.values())

    def _read(self, sizes: set[int | None]) -> dict[File, list[Content]]:
        """Reads only the files that might be known, since most are new."""
        places = Counter(uncompressed(file.location) for file in self.left)

        def might_be_known(file: File) -> bool:
            place = uncompressed(file.location)
            is_compressed = place != file.location or file.is_table
            is_alike = file.size in sizes or (is_compressed and bool(sizes))
            return is_alike or place in self._by_place or places[place] > 1

        def contents(file: File) -> list[Content]:
            plain = Content.of(file)
            needs_both = self._has_format_1 and plain.size != file.size and not file.is_table
            return [plain, Content.as_stored(file)] if needs_both else [plain]

        wanted = list(filter(might_be_known, self.left))
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            return dict(zip(wanted, threads.map(contents, wanted), strict=True))

    def _digests(self, file: File) -> list[str]:
        return [content.digest for content in self._contents.get(file, ())]

    def _is_gone(self, entry: Entry) -> bool:
        return entry.location in self._locations or not self._exists(entry.location)

    def _move(self, entry: Entry, file: File) -> bool:
        now = Entry.of(file, self._contents[file][0])
        if now.path == entry.path:
            self._copied.add(_source_of(entry))
        self.found.moved[self._claim(entry)] = now._replace(
            rows=entry.rows, first_id=entry.first_id
        )
        return True

    def _change(self, entry: Entry, file: File) -> bool:
        self.found.changed[file] = self._claim(entry)
        return True

    def _claim(self, entry: Entry) -> Entry:
        self._unclaimed.remove(entry)
        del self._by_digest[entry.digest][entry]
        del self._by_path[entry.path, _partitions(entry.name)][entry]
        del self._by_copy[entry.digest, entry.path or entry.name][entry]
        return entry


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], object]) -> dict[object, dict]:
    """Groups the ledger's entries by a key. Each group is an ordered set."""
    groups: dict[object, dict] = defaultdict(dict)
    for entry in entries:
        groups[key(entry)][entry] = None
    return groups


def _source_of(entry: Entry) -> str:
    return uncompressed(entry.location).removesuffix(entry.path or "")


def _partitions(name: str) -> tuple[str, ...]:
    return tuple(folder for folder in name.split("/")[:-1] if "=" in folder)


def _may_be(entry: Entry, file: File) -> bool:
    """Tells whether a file may be the one in this entry.

    Another partition's file, or another day's, is a different one even with the same bytes.
    """
    was, now = uncompressed(entry.location), uncompressed(file.location)
    is_other_day = _DATE.sub("", was) == _DATE.sub("", now) and was != now
    return not is_other_day and _partitions(entry.name) == _partitions(name_of(file))
