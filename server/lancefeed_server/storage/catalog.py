"""From a name and a version to a pinned snapshot."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import lance
from cachetools import LRUCache, cachedmethod

from lancefeed_core.messages import quoted, unknown
from lancefeed_server.request import callers
from lancefeed_server.storage import namespaces
from lancefeed_server.storage.fence import Fence
from lancefeed_server.storage.file_names import import_advice
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.root import BRANCHES, Anywhere, Root, extended, without_query
from lancefeed_server.storage.snapshot import Snapshot
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_INDEX_CACHE_BYTES = 64 << 20
_METADATA_CACHE_BYTES = 128 << 20
_FOLDERS_SEARCHED_FOR_A_HINT = 100
_MAX_OPEN_SNAPSHOTS = 4096
_MAIN = "main"


@dataclass(frozen=True)
class _Tip:
    """The latest version under a name."""

    dataset: lance.LanceDataset
    session: lance.Session
    location: str  # of the main branch
    branch: str


class _Open(LRUCache):
    """Caches the open snapshots.

    It notes what comes and goes, so that nothing has to look at a thousand snapshots.
    """

    def __init__(self, most: int) -> None:
        super().__init__(most)
        self.holding: set[Snapshot] = set()
        self.dropped: list[Snapshot] = []

    def __setitem__(self, key: Hashable, snapshot: Snapshot) -> None:
        super().__setitem__(key, snapshot)
        self.holding.add(snapshot)

    def popitem(self) -> tuple[Hashable, Snapshot]:
        key, snapshot = super().popitem()
        self.holding.discard(snapshot)
        self.dropped.append(snapshot)
        return key, snapshot


class Catalog:
    def __init__(
        self, root: Root, capacity_bytes: int, on_close: Callable[[Snapshot], None]
    ) -> None:
        self.root = root
        self.nbytes = 0
        self._capacity_bytes, self._on_close = capacity_bytes, on_close
        self._snapshots = _Open(_MAX_OPEN_SNAPSHOTS)
        self._by_name: dict[str, set[Snapshot]] = {}
        self._sizes: dict[Snapshot, int] = {}
        self._opening = threading.Condition()

    def list(self, folder: str) -> pb.ListResponse:
        response = pb.ListResponse()
        try:
            names = self._shown(self.root.names(folder))
        except (FileNotFoundError, PermissionError):
            if self._fence.patterns is None:
                raise
            names = []  # a team must not learn which folders there are
        for name in names:
            entry = response.datasets.add(name=name)
            try:
                dataset = self._confined(name, self._latest(name).dataset)
                with reading(f"dataset {quoted(name)}"):
                    entry.version, entry.rows = dataset.version, dataset.count_rows()
            except (OSError, ValueError) as error:
                entry.error = str(error)
        return response

    def snapshot(self, query: pb.Query) -> tuple[Snapshot, str]:
        """Returns the snapshot, and the value of `Query.snapshot` that leads to it again."""
        name, (files_id, _, branch) = query.dataset, query.snapshot.partition("@")
        patterns = self._fence.patterns  # what one team has opened is not open for another
        if files_id:
            found = self._pinned(name, query.version, files_id, branch, query.identity, patterns)
        else:
            revision = query.WhichOneof("revision")
            found, branch = self._open(name, getattr(query, revision) if revision else None, branch)
            with self._opening:
                key = (name, found.dataset.version, found.id, branch, found.identity, patterns)
                found = self._snapshots.setdefault(key, found)
        if found not in self._sizes:
            self._weigh([found])
        return found, f"{found.id}@{branch}" if branch else found.id

    def is_open(self, name: str) -> bool:
        return name in self._by_name

    def weigh(self, names: Iterable[str]) -> None:
        """Measures the memory of these snapshots again.

        Lance's caches grow as a snapshot is read.
        """
        self._weigh(self._named(names))

    def storage_traffic(self, names: Iterable[str]) -> Iterator[tuple[str, int, int]]:
        """Yields the name of each of their open snapshots, with its requests and bytes since the
        last call."""
        for snapshot in self._named(names):
            stats = snapshot.dataset.io_stats_incremental()
            requests, size = snapshot.own_traffic.take()
            yield snapshot.name, stats.read_iops + requests, stats.read_bytes + size

    def _named(self, names: Iterable[str]) -> Sequence[Snapshot]:
        return [snapshot for name in names for snapshot in self._by_name.get(name, ())]

    def _weigh(self, snapshots: Sequence[Snapshot]) -> None:
        """Closes those used longest ago, if the open ones take too much."""
        sizes = {snapshot: snapshot.nbytes for snapshot in snapshots}
        with self._opening:
            closed = []
            for snapshot in (each for each in sizes if each in self._snapshots.holding):
                self.nbytes += sizes[snapshot] - self._sizes.get(snapshot, 0)
                self._sizes[snapshot] = sizes[snapshot]
                self._by_name[snapshot.name] = self._by_name.get(snapshot.name, set()) | {snapshot}
            while self._snapshots.dropped or (
                self.nbytes > self._capacity_bytes and len(self._snapshots) > 1
            ):
                if not self._snapshots.dropped:
                    self._snapshots.popitem()
                closed.append(snapshot := self._snapshots.dropped.pop())
                self.nbytes -= self._sizes.pop(snapshot, 0)
                if others := self._by_name.pop(snapshot.name, set()) - {snapshot}:
                    self._by_name[snapshot.name] = others
        for snapshot in closed:
            self._on_close(snapshot)

    @cachedmethod(lambda self: self._snapshots, condition=lambda self: self._opening)
    def _pinned(
        self, name: str, version: int, files_id: str, branch: str, identity: str, _: Hashable
    ) -> Snapshot:
        opened = self._open(name, version, branch)[0]
        if opened.id != files_id or identity not in ("", opened.identity):
            raise FileNotFoundError(
                f"{opened.label} is not the data that was pinned: the dataset was written anew, "
                "or this worker serves other storage"
            )
        return opened

    def _open(self, name: str, revision: int | str | None, branch: str) -> tuple[Snapshot, str]:
        """Returns the snapshot, and its branch if that is another than the name's own."""
        tip = self._latest(name)
        dataset = tip.dataset
        if isinstance(revision, str):
            branch, revision = self._tagged(name, dataset, revision)
        branch = "" if branch == tip.branch else branch
        if branch:
            self.root.check_name(branch)
            tip = self._tip(name, tip.location, branch)
            dataset = tip.dataset
        if revision is not None and revision != dataset.version:
            dataset = self._checkout(name, dataset, revision)
        self._confined(name, dataset)
        own = "" if tip.branch == _MAIN else tip.branch
        with reading(f"dataset {quoted(name)} version {dataset.version}"):
            location = _location(tip.location, tip.branch)
            return Snapshot.of(name, own, dataset, tip.session, location), branch

    def _confined(self, name: str, dataset: lance.LanceDataset) -> lance.LanceDataset:
        """Raises if any of the dataset's files lie outside the root.

        A clone or a branch keeps its files under other base paths.
        """
        for base in dataset.base_paths().values():
            self._confine(name, base.path)
        return dataset

    def _confine(self, name: str, location: str) -> None:
        fence = self._fence
        if fence.patterns is not None and not all(
            map(fence.holds, self.root.reached(name, location))
        ):
            raise PermissionError(
                f"{quoted(name)} refers to a dataset that the token does not open"
            )
        self.root.confine(name, location)

    @property
    def _fence(self) -> Fence:
        return Fence(self.root, callers.current().datasets)

    def check_name(self, name: str) -> None:
        self.root.candidates(name)
        self._fence.check_name(name)

    def _shown(self, folders: Sequence[str]) -> Sequence[str]:
        return [*filter(self._fence.shows, namespaces.renamed(self.root, folders))]

    def _tagged(self, name: str, latest: lance.LanceDataset, tag: str) -> tuple[str, int]:
        subject = f"dataset {quoted(name)}"
        with reading(subject):
            tags = latest.tags.list()
        if tag not in tags:
            hint = " (give a version number as an int)" if tag.isdecimal() else ""
            raise FileNotFoundError(f"{subject}: {unknown('tag', tag, tags)}{hint}")
        return tags[tag].get("branch") or _MAIN, tags[tag]["version"]

    def _checkout(self, name: str, latest: lance.LanceDataset, version: int) -> lance.LanceDataset:
        subject = f"dataset {quoted(name)}"
        try:
            with reading(subject):
                return latest.checkout_version(version)
        except FileNotFoundError:
            why = ", which was cleaned up" if 0 < version < latest.version else ""
            raise FileNotFoundError(
                f"{subject} has no version {version}{why}; the latest is {latest.version}"
            ) from None

    def _tip(self, name: str, location: str, branch: str) -> _Tip:
        own = _location(location, branch)
        self._confine(name, own)
        # Lance keys its caches by path and version, which a dataset written anew reuses.
        session = lance.Session(
            index_cache_size_bytes=_INDEX_CACHE_BYTES,
            metadata_cache_size_bytes=_METADATA_CACHE_BYTES,
        )
        options = dict(self.root.storage_options or {})
        with reading(f"dataset {quoted(name)}"):
            dataset = lance.dataset(own, session=session, storage_options=options or None)
        return _Tip(dataset, session, location, branch)

    def _places(self, name: str) -> Iterator[tuple[str, str]]:
        """Returns each location and branch that the name may mean, the likeliest first."""
        path, query = without_query(name)
        stem, has_branch, branch = path.rpartition(BRANCHES)
        readings = [*([(stem + query, branch)] if has_branch and stem else []), (name, _MAIN)]
        for table, branch in readings:
            yield from ((each, branch) for each in self.root.candidates(table))
        for table, branch in readings:
            with suppress(PermissionError):  # a folder above a user's own may be closed to them
                for folder in namespaces.folders_of(self.root, table):
                    yield self.root.candidates(folder)[0], branch

    def _latest(self, name: str) -> _Tip:
        self.check_name(name)
        for location, branch in self._places(name):
            is_dataset = self.root.may_hold_dataset
            if is_dataset(location) and is_dataset(_location(location, branch)):
                with suppress(FileNotFoundError):
                    return self._tip(name, location, branch)
        if advice := self._import_advice(name):
            raise FileNotFoundError(f"there is no dataset {quoted(name)}: {advice}")
        nearby: Sequence[str] = []
        with suppress(OSError, ValueError):
            folder = name.rpartition("/")[0] if isinstance(self.root, Anywhere) else ""
            nearby = self._shown(self.root.names(folder, _FOLDERS_SEARCHED_FOR_A_HINT))
        raise FileNotFoundError(unknown("dataset", name, nearby))

    def _import_advice(self, name: str) -> str | None:
        with suppress(OSError, ValueError):
            location = self.root.candidates(name)[0]
            self.root.refuse_outside(name, location)
            if self._fence.holds(location):
                source = name if isinstance(self.root, Anywhere) else f"ROOT/{name}"
                return import_advice(source, self.root.some_files(location))
        return None


def _location(main: str, branch: str) -> str:
    return main if branch == _MAIN else extended(main, BRANCHES + branch)
