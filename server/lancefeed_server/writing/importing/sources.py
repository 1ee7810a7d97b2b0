"""From the command's SOURCE arguments to a format and its files, in order."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import takewhile

import lance

from lancefeed_core.columns.classes import class_names
from lancefeed_core.messages import quoted
from lancefeed_server.storage import file_names, files
from lancefeed_server.storage.files import Info
from lancefeed_server.storage.root import normal_location
from lancefeed_server.writing.importing import layout, streams
from lancefeed_server.writing.importing.classes import Folders
from lancefeed_server.writing.importing.streams import File
from lancefeed_server.writing.importing.target import table_at

_WILD = re.compile(r"[*?\[]")
_SIGNS = {
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1|\xff\xff\xff\xff",
    "webdataset": rb".{257}ustar",
    "tfrecord": rb".{4}\0{4}.{4}\n",
    "jsonl": rb'(\xef\xbb\xbf)?[\s\[]*\{\s*"',
}
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
_ICEBERG = re.compile(r"(.*/)?metadata/[^/]*\.metadata\.json(\.gz)?")
_METADATA = re.compile(r"metadata\.(jsonl|csv|parquet)")


@dataclass(frozen=True)
class Sources:
    format: str
    files: list[File]
    splits: dict[str, list[File]]  # empty unless each file is in one
    classes: list[str]
    metadata: list[File]  # that says more of the media beside it
    left_out: list[File]


@dataclass
class _Found:
    """Holds the files under one argument."""

    base: str  # the folder that it names, or that it is in
    kinds: dict[File, str | None] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)  # that are empty


def find(
    arguments: Sequence[str],
    format: str | None,
    dest: str,
    labels: str | None,
    names_media: bool,
    is_separated: bool,
) -> Sources:
    """Finds the files that the arguments name, and their format.

    `labels` is the value of --labels. With `names_media`, the data is a table beside the media.

    With `is_separated`, files whose names tell no format are separated text.
    """
    found = []
    for argument in arguments:
        is_url = "://" in argument and not argument.startswith("file:")
        found.append(
            _under((argument if is_url else normal_location(argument)).rstrip("/"), format, dest)
        )
        if not found[-1].kinds:
            raise FileNotFoundError(f"there are no files at {quoted(argument)}")
    root = layout.root_of([each.base for each in found])
    kinds: dict[str | None, list[File]] = defaultdict(list)
    by_file = {file: kind for each in found for file, kind in each.kinds.items()}
    for file in sorted(by_file, key=lambda file: file.location):
        kinds[by_file[file]].append(layout.placed(file, root))
    metadata = []
    if names_media and not format and kinds.keys() - file_names.MEDIA - {None}:
        kinds = defaultdict(list, {k: own for k, own in kinds.items() if k not in file_names.MEDIA})
    if format in file_names.MEDIA or (not format and kinds.keys() & file_names.MEDIA):
        for kind in ("jsonl", "csv", "parquet"):
            metadata += [
                f for f in kinds[kind] if _METADATA.fullmatch(posixpath.basename(f.location))
            ]
            kinds[kind] = [each for each in kinds[kind] if each not in metadata]
    if is_separated and not (format or kinds.keys() - {None, "text"}):
        format, kinds["csv"] = "csv", kinds.pop(None if None in kinds else "text")
    format = format or _only_format({kind: own for kind, own in kinds.items() if own})
    if not (chosen := kinds.pop(format, None) or kinds.pop(None, None)):
        raise FileNotFoundError(f"none of the files has the format {format}")
    left_out = sorted((file for own in kinds.values() for file in own), key=lambda f: f.location)
    if format not in file_names.MEDIA:
        return Sources(format, chosen, layout.splits_of(chosen, False), [], metadata, left_out)
    level = int(labels) - 1 if labels and labels.isdigit() else None
    groups = list(layout.splits_of(chosen, True, level).values()) or [chosen]
    empty = [folder.removeprefix(root).lstrip("/") for each in found for folder in each.folders]
    folders = Folders(groups, empty, left_out)
    chosen, classes = folders.labelled(level if labels else folders.level(_classes_at(dest)))
    if level is not None and not classes:
        raise ValueError(f"--labels {labels}: no file lies in a folder that deep")
    chosen.sort(key=lambda file: file.location)
    return Sources(
        format, chosen, layout.splits_of(chosen, True, level), classes, metadata, left_out
    )


def _classes_at(dest: str) -> list[str] | None:
    """Returns the classes of the table that is being added to, if there is one."""
    info = files.info_of(dest)
    for location in (dest, f"{dest}/train") if info and not info.is_file else ():
        if (table := table_at(location)) is not None:
            return class_names(table.schema).get("label", [])
    return None


def _only_format(kinds: dict[str | None, list[File]]) -> str:
    known = sorted(kind for kind in kinds if kind and kind not in file_names.ALSO_BESIDE_DATA)
    if known[1:]:
        listed = " and ".join(f"{kind} ({quoted(kinds[kind][0].location)})" for kind in known)
        raise ValueError(f"the sources hold {listed}: choose one with --format")
    if known := known or [kind for kind in file_names.ALSO_BESIDE_DATA if kind in kinds]:
        return known[0]
    if (unknown := kinds[None][0].location).lower().endswith(".zip"):
        raise ValueError(f"{quoted(unknown)} is a zip archive: unpack it, and import its files")
    raise ValueError(
        f"{quoted(unknown)} is of no known format. If it is one of "
        f"{', '.join(file_names.SUFFIXES)}, say which with --format"
    )


def _under(location: str, format: str | None, dest: str) -> _Found:
    info, parts = files.info_of(location), location.split("/")
    if info and info.is_file:
        _refuse_logged_tables(base := posixpath.dirname(location), {})
        return _Found(base, {(file := _file(location, info)): format or _kind_of(file)})
    is_folder = info is not None
    fixed = parts if is_folder else [*takewhile(lambda part: not _WILD.search(part), parts)]
    base, pattern = "/".join(fixed), parts[len(fixed) :]
    entries = files.listing(base, recursive=True) if is_folder or pattern else {}
    _refuse_logged_tables(base, entries)
    tables = {posixpath.dirname(n) for n in entries if posixpath.basename(n) == "_versions"}
    if "" in tables:
        return _Found(posixpath.dirname(base), {_table(base, entries, ""): "lance"})
    found, stale = _Found(base), {*_stale_caches(base, entries)}
    parents = {posixpath.dirname(name) for name in entries if not file_names.is_hidden(name)}
    for relative, entry in entries.items():
        own, path = posixpath.join(base, relative), relative.split("/")
        if file_names.is_hidden(relative) or f"{own}/".startswith(f"{dest}/") or relative in stale:
            continue
        if (pattern and not _fits(path, pattern)) or any(
            "/".join(path[:depth]) in tables for depth in range(len(path))
        ):
            continue
        if relative in tables:
            found.kinds[_table(own, entries, f"{relative}/")] = "lance"
        elif entry.is_file:
            file = _file(own, entry)
            found.kinds[file] = _kind_of(file)
        elif relative not in parents:
            found.folders.append(own)
    return found


def _refuse_logged_tables(base: str, entries: dict[str, Info]) -> None:
    logs = {f"{base}/{n}": _LOGS[name] for n in entries if (name := posixpath.basename(n)) in _LOGS}
    logs |= {f"{base}/{name}": "an Iceberg" for name in entries if _ICEBERG.fullmatch(name)}
    while "=" in posixpath.basename(base):
        base = posixpath.dirname(base)
    logs |= {log: kind for n, kind in _LOGS.items() if files.info_of(log := f"{base}/{n}")}
    if logs:
        log, kind = next(iter(logs.items()))
        raise ValueError(
            f"{quoted(log)} shows {kind} table, whose files hold old and deleted rows too: write "
            "it out as plain Parquet first"
        )


def _stale_caches(base: str, entries: dict[str, Info]) -> Iterator[str]:
    """Yields the files that Hugging Face has left behind.

    Beside the files that `save_to_disk` lists, each `map` of them leaves one of its own.
    """
    for state in (name for name in entries if posixpath.basename(name) == "state.json"):
        with suppress(ValueError, LookupError, TypeError):
            own = {
                each["filename"]
                for each in json.loads(files.read_text(f"{base}/{state}") or "")["_data_files"]
            }
            for folder, name in map(posixpath.split, entries):
                if (
                    folder == posixpath.dirname(state)
                    and name.endswith(".arrow")
                    and name not in own
                ):
                    yield posixpath.join(folder, name)


def _fits(path: list[str], pattern: list[str]) -> bool:
    """Matches a path as a shell's glob does, with `**`. What lies in a folder that fits, fits."""
    if not (path and pattern):
        return not pattern
    if pattern[0] == "**":
        return _fits(path, pattern[1:]) or _fits(path[1:], pattern)
    return fnmatchcase(path[0], pattern[0]) and _fits(path[1:], pattern[1:])


def _file(location: str, info: Info) -> File:
    return File(location, info.size, info.changed)


def _table(location: str, entries: dict[str, Info], prefix: str) -> File:
    size = sum(info.size for name, info in entries.items() if name.startswith(prefix + "data"))
    return File(location, size, lance.dataset(location).version, is_table=True)


def _kind_of(file: File) -> str | None:
    if kind := file_names.format_of(file.location):
        if file.location.lower().endswith(".webm") and _is_only_sound(file):
            return "audio"
        return None if kind == "lance" else kind  # a data file without its table
    with suppress(OSError), streams.open_plain(file.location) as stream:
        head = stream.read(512)
        return next((kind for kind, sign in _SIGNS.items() if re.match(sign, head, re.S)), None)
    return None


def _is_only_sound(file: File) -> bool:
    """Tells by the codecs in its header whether a file has only sound."""
    with files.open_raw(file.location) as raw:
        head = raw.read(16 << 10).partition(b"\x1f\x43\xb6\x75")[0]  # up to the first cluster
    return bool(re.search(rb"\x86.A_", head, re.S)) and not re.search(rb"\x86.V_", head, re.S)
