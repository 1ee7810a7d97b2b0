"""Lance's directory namespaces, whose tables have folders that only a manifest can name."""

import posixpath
from collections.abc import Iterable, Iterator

import lance

from lancefeed_core.messages import quoted
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.root import Root, without_query

MANIFEST = "__manifest"
_MAX_DEPTH = 6


def folders_of(root: Root, name: str) -> Iterator[str]:
    """Returns the name under the root of the folder that holds this table, if a namespace has
    it."""
    path, query = without_query(name)
    for _ in range(_MAX_DEPTH):
        path, has_parent, _ = path.rpartition("/")
        if path.endswith((":", ":/")):  # only a URL's scheme is left
            return
        if folder := _tables(root, path, query).get(without_query(name)[0]):
            yield folder + query
        if not (has_parent and path):
            return


def table_in(root: Root, folder: str) -> str | None:
    """Returns what a namespace beside this folder calls it."""
    tables = _tables(root, posixpath.dirname(folder), "")
    return next((table for table, own in tables.items() if own == folder), None)


def renamed(root: Root, names: Iterable[str]) -> list[str]:
    """Returns folders' names, with each manifest left out and its tables as it names them."""
    names = set(names)
    tables: dict[str, str] = {}
    for name in list(names):
        path, query = without_query(name)
        if posixpath.basename(path) == MANIFEST:
            names.remove(name)
            found = _tables(root, posixpath.dirname(path), query)
            tables |= {folder + query: table + query for table, folder in found.items()}
    return sorted({tables.get(name, name) for name in names})


def _tables(root: Root, folder: str, query: str) -> dict[str, str]:
    name = posixpath.join(folder, MANIFEST) + query
    location = root.candidates(name)[0]
    if not root.may_hold_dataset(location):
        return {}
    root.confine(name, location)
    try:
        with reading(f"the namespace {quoted(folder)}"):
            manifest = lance.dataset(
                location, storage_options=dict(root.storage_options or {}) or None
            )
            rows = manifest.to_table(["object_id", "location"], filter="object_type = 'table'")
    except FileNotFoundError:
        return {}
    return {
        posixpath.join(folder, row["object_id"].replace("$", "/")): posixpath.join(
            folder, row["location"]
        )
        for row in rows.to_pylist()
        if row["location"]
    }
