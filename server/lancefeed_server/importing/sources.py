"""From the command's SOURCE arguments to a format and its files, in order."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile

import lance
from pyarrow import fs

from lancefeed_core.messages import quoted
from lancefeed_server.importing import files
from lancefeed_server.importing.files import File
from lancefeed_server.storage import file_names
from lancefeed_server.storage.root import normal_location

_WILD = re.compile(r"[*?\[]")
_SIGNS = {
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1|\xff\xff\xff\xff",
    "webdataset": rb".{257}ustar",
    "tfrecord": rb".{4}\0{4}.{4}\n",
    "jsonl": rb'(\xef\xbb\xbf)?[\s\[]*\{\s*"',
}


@dataclass(frozen=True)
class Sources:
    format: str
    files: list[File]
    subfolders: list[str]
    left_out: list[File]


def find(arguments: Sequence[str], format: str | None, dest: str) -> Sources:
    found: dict[str, File] = {}
    kinds: dict[str | None, list[str]] = defaultdict(list)
    subfolders: set[str] = set()
    for argument in arguments:
        location, count = argument if "://" in argument else normal_location(argument), 0
        for file, kind in _under(location.rstrip("/"), format, dest, subfolders):
            count += 1
            if found.setdefault(file.location, file) is file:
                kinds[kind].append(file.location)
        if not count:
            raise FileNotFoundError(f"there are no files at {quoted(argument)}")
    format = format or _only_format(kinds)
    chosen = set(kinds[format] or kinds[None])
    if not chosen:
        raise FileNotFoundError(f"none of the files has the format {format}")
    in_order = [found[location] for location in sorted(found)]
    return Sources(
        format,
        [file for file in in_order if file.location in chosen],
        sorted(subfolders),
        [file for file in in_order if file.location not in chosen],
    )


def _only_format(kinds: dict[str | None, list[str]]) -> str:
    known = sorted(kind for kind in kinds if kind and kind != file_names.CSV)
    if known[1:]:
        listed = " and ".join(f"{kind} ({quoted(kinds[kind][0])})" for kind in known)
        raise ValueError(f"the sources hold {listed}: choose one with --format")
    if known:
        return known[0]
    if file_names.CSV in kinds:
        raise ValueError(file_names.csv_advice(kinds[file_names.CSV][0]))
    raise ValueError(
        f"{quoted(kinds[None][0])} is of no known format. If it is one of "
        f"{', '.join(file_names.SUFFIXES)}, say which with --format"
    )


def _under(
    location: str, format: str | None, dest: str, subfolders: set[str]
) -> Iterator[tuple[File, str | None]]:
    info, parts = files.info_of(location), location.split("/")
    if info.is_file:
        partitions = [*takewhile(lambda part: "=" in part, reversed(parts[:-1]))][::-1]
        file = _file(location, info, "/".join([*partitions, parts[-1]]))
        yield file, format or _kind_of(file)
        return
    is_folder = info.type == fs.FileType.Directory
    fixed = parts if is_folder else [*takewhile(lambda part: not _WILD.search(part), parts)]
    base, pattern = "/".join(fixed), parts[len(fixed) :]
    entries = files.listing(base, recursive=True) if is_folder or pattern else {}
    for log in (name for name in entries if posixpath.basename(name) == "_delta_log"):
        raise ValueError(
            f"{quoted(f'{base}/{log}')} shows a Delta table, whose files hold deleted rows too: "
            "write it out as plain Parquet first"
        )
    tables = {posixpath.dirname(n) for n in entries if posixpath.basename(n) == "_versions"}
    for relative, entry in entries.items():
        own, path = posixpath.join(base, relative), relative.split("/")
        if file_names.is_hidden(relative) or f"{own}/".startswith(f"{dest}/"):
            continue
        if pattern and not _fits(path, pattern):
            continue
        if any("/".join(path[:depth]) in tables for depth in range(len(path))):
            if path == ["_versions"]:
                yield _table(base, entries, ""), "lance"
        elif relative in tables:
            yield _table(own, entries, f"{relative}/"), "lance"
        else:
            if path[1:] or not entry.is_file:
                subfolders.add(path[0])
            if entry.is_file:
                yield (file := _file(own, entry, relative)), _kind_of(file)


def _fits(path: list[str], pattern: list[str]) -> bool:
    """As a shell's glob, with `**`. What lies in a folder that fits, fits."""
    if not (path and pattern):
        return not pattern
    if pattern[0] == "**":
        return _fits(path, pattern[1:]) or _fits(path[1:], pattern)
    return fnmatchcase(path[0], pattern[0]) and _fits(path[1:], pattern[1:])


def _file(location: str, info: fs.FileInfo, relative: str) -> File:
    return File(location, info.size, info.mtime_ns or 0, relative)


def _table(location: str, entries: dict[str, fs.FileInfo], prefix: str) -> File:
    size = sum(info.size or 0 for name, info in entries.items() if name.startswith(prefix + "data"))
    return File(location, size, lance.dataset(location).version, prefix.rstrip("/"))


def _kind_of(file: File) -> str | None:
    if kind := file_names.format_of(file.location):
        return None if kind == "lance" else kind  # a data file without its table
    with suppress(OSError), files.open_plain(file.location) as stream:
        head = stream.read(512)
        return next((kind for kind, sign in _SIGNS.items() if re.match(sign, head, re.S)), None)
    return None
