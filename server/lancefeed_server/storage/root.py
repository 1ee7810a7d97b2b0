"""Where datasets are: names under a root, and the fence around it."""

import glob
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from urllib.parse import unquote, urlsplit

from lance.file import LanceFileSession

from lancefeed_core.messages import quoted
from lancefeed_server.storage.lance_errors import reading

_MAX_NAME_LENGTH = 1024
_MAX_FOLDER_DEPTH = 6
_MAX_FOLDERS = 10_000
SUFFIX = ".lance"
BRANCHES = "/tree/"


def normal_location(location: str) -> str:
    """Returns an absolute path, or an object-store URL, with no slash at the end."""
    if location.startswith("file:"):
        location = unquote(urlsplit(location).path)
    if "://" in location:
        path, query = without_query(location)
        return path.rstrip("/") + query
    return os.path.abspath(os.path.expanduser(location))


def without_query(location: str) -> tuple[str, str]:
    """Returns a URL up to its `?`, and the rest. A path has no query."""
    path, mark, query = location.partition("?") if "://" in location else (location, "", "")
    return path, mark + query


def extended(location: str, suffix: str) -> str:
    path, query = without_query(location)
    return path + suffix + query


@dataclass(frozen=True)
class Root:
    location: str  # as normal_location gives it
    storage_options: Mapping[str, str] | None = field(default=None, repr=False)
    allow_outside: bool = False

    @property
    def is_local(self) -> bool:
        return "://" not in self.location

    def candidates(self, name: str) -> list[str]:
        """Returns where the dataset with this name may be."""
        if not name:
            raise ValueError("the URI names no dataset: write grpc://host:port/name")
        location = self._join(name)
        return [location] if name.endswith(SUFFIX) else [location, extended(location, SUFFIX)]

    def check_name(self, name: str) -> None:
        """Refuses a name that could lead out of the folder to which it is joined."""
        self._join(name)

    def names(self, folder: str = "", max_folders: int = _MAX_FOLDERS) -> list[str]:
        location = self._join(folder)
        if self.is_local and not os.path.isdir(location):
            raise FileNotFoundError(f"there is no folder {quoted(folder)}")
        self.refuse_outside(folder, location)
        with reading("the list of datasets"):
            folders = islice(self._walk(folder, 0), max_folders)
            found = {name for name, is_dataset in folders if is_dataset}
        return sorted(
            name if name.removesuffix(SUFFIX) in found else name.removesuffix(SUFFIX)
            for name in found
        )

    def confine(self, name: str, location: str) -> None:
        """Refuses a location that is, or holds a link to something, outside the root."""
        if not self.allow_outside:
            for place in self.reached(name, location):
                self.refuse_outside(name, place)

    def reached(self, name: str, location: str) -> Iterator[str]:
        """Returns the location, and each link under it."""
        pending = [normal_location(location)]
        seen: set[str] = set()
        while pending:
            folder = pending.pop()
            if not seen or os.path.islink(folder):
                yield folder
            if self.is_local and os.path.isdir(folder) and os.path.realpath(folder) not in seen:
                seen.add(os.path.realpath(folder))
                try:
                    with os.scandir(folder) as entries:
                        pending += [e.path for e in entries if e.is_symlink() or e.is_dir()]
                except PermissionError as error:
                    raise PermissionError(f"the worker cannot read {quoted(name)}") from error
                except OSError as error:  # such as too many open files
                    raise ConnectionError(f"storage failed to list {quoted(name)}") from error

    def some_files(self, location: str) -> list[str]:
        """Returns the file or the glob that is there, or the first files of that folder."""
        if "://" not in location and not os.path.isdir(location):
            return [location] if os.path.isfile(location) else [*islice(glob.iglob(location), 100)]
        found: list[str] = []
        folder = location
        for _ in range(_MAX_FOLDER_DEPTH):
            listing = LanceFileSession(folder, self.storage_options).list_with_delimiter()
            found += listing.objects[:100]
            inner = [prefix.rstrip("/").rpartition("/")[2] for prefix in listing.common_prefixes]
            if not (inner := sorted(name for name in inner if name[0] not in "._")):
                break
            folder = extended(folder, f"/{inner[0]}")
        return found or ([location] if "://" in location else [])

    def is_dataset(self, name: str) -> bool:
        return self.may_hold_dataset(self._join(name)) and bool(self.names(name, max_folders=1))

    def may_hold_dataset(self, location: str) -> bool:
        return "://" in location or os.path.isdir(os.path.join(location, "_versions"))

    def _holds(self, location: str) -> bool:
        if self.allow_outside:
            return True
        if not self.is_local:
            location, root = without_query(location)[0], without_query(self.location)[0]
            inside = f"{location}/".startswith(f"{root}/")
            return inside and ".." not in unquote(location).split("/")
        real = Path(os.path.realpath(location))
        return "://" not in location and real.is_relative_to(os.path.realpath(self.location))

    def refuse_outside(self, name: str, location: str) -> None:
        if not self._holds(location):
            raise outside_root(f"{quoted(name)} refers to files outside the worker's root")

    def _join(self, name: str) -> str:
        if not name:
            return self.location
        parts = name.split("/")
        if ".." in parts or name.startswith("/"):
            raise PermissionError(f"{quoted(name)} is outside the worker's root")
        reserved = "\\" if self.is_local else "\\%?#"  # Lance reads a remote location as a URL
        if (
            len(name) > _MAX_NAME_LENGTH
            or not name.isprintable()
            or any(part in ("", ".") for part in parts)
            or any(character in name for character in reserved)
        ):
            raise ValueError(f"{quoted(name)} is not a name that a dataset can have")
        return extended(self.location.rstrip("/"), f"/{name}")

    def _walk(self, folder: str, depth: int) -> Iterator[tuple[str, bool]]:
        try:
            # A path given to the listing call would be percent-encoded, so each folder is a base.
            store = LanceFileSession(extended(self.location, f"/{folder}"), self.storage_options)
            listing = store.list_with_delimiter()
        except OSError:
            if not (self.is_local and depth):
                raise
            return  # such as lost+found, which only its owner can read
        children = [prefix.rstrip("/").rpartition("/")[2] for prefix in listing.common_prefixes]
        yield folder, "_versions" in children
        if "_versions" not in children and depth < _MAX_FOLDER_DEPTH:
            for child in sorted(children):
                name = f"{folder}/{child}" if folder else child
                if not child.startswith(".") and self._holds(extended(self.location, f"/{name}")):
                    yield from self._walk(name, depth + 1)


class Anywhere(Root):
    """The root of an embedded worker, whose user names datasets by their whole location."""

    def __init__(self, storage_options: Mapping[str, str] | None) -> None:
        super().__init__("", storage_options, allow_outside=True)

    def candidates(self, name: str) -> list[str]:
        return [name] if without_query(name)[0].endswith(SUFFIX) else [name, extended(name, SUFFIX)]

    def names(self, folder: str = "", max_folders: int = _MAX_FOLDERS) -> list[str]:
        names = Root(folder, self.storage_options, allow_outside=True).names("", max_folders)
        return [extended(folder, f"/{name}".rstrip("/")) for name in names]


def outside_root(reason: str) -> PermissionError:
    return PermissionError(f"{reason}; the operator can allow that with --allow-outside-root")
