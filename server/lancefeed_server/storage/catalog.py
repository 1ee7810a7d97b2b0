"""From a name and a version to a pinned snapshot."""

import threading
from contextlib import suppress

import lance
from cachetools import LRUCache, cachedmethod

from lancefeed_core.messages import quoted, unknown
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.root import Anywhere, Root
from lancefeed_server.storage.snapshot import Snapshot
from lancefeed_wire.v1 import lancefeed_pb2 as pb

MAX_OPEN_SNAPSHOTS = 8
_INDEX_CACHE_BYTES = 64 << 20
_METADATA_CACHE_BYTES = 128 << 20
_FOLDERS_SEARCHED_FOR_A_HINT = 100


class Catalog:
    def __init__(self, root: Root) -> None:
        self.root = root
        self._snapshots: LRUCache = LRUCache(MAX_OPEN_SNAPSHOTS)
        self._opening = threading.Condition()

    def list(self, folder: str) -> pb.ListResponse:
        response = pb.ListResponse()
        for name in self.root.names(folder):
            entry = response.datasets.add(name=name)
            try:
                dataset = self._confined(name, self._latest(name))
                with reading(f"dataset {quoted(name)}"):
                    entry.version, entry.rows = dataset.version, dataset.count_rows()
            except (OSError, ValueError) as error:
                entry.error = str(error)
        return response

    def snapshot(self, query: pb.Query) -> Snapshot:
        if query.snapshot:
            return self._pinned(query.dataset, query.version, query.snapshot)
        revision = query.WhichOneof("revision")
        opened = self._open(query.dataset, getattr(query, revision) if revision else None)
        if revision == "tag" and not self._is_on_main(opened):
            raise ValueError(
                f"tag {quoted(query.tag)} is on a branch: add /tree/<branch> to the dataset's "
                "name and give the version number"
            )
        with self._opening:
            key = (query.dataset, opened.dataset.version, opened.id)
            return self._snapshots.setdefault(key, opened)

    def storage_traffic(self) -> tuple[int, int]:
        """The requests made and the bytes read since the last call."""
        with self._opening:
            stats = [s.dataset.io_stats_incremental() for s in self._snapshots.values()]
        return sum(each.read_iops for each in stats), sum(each.read_bytes for each in stats)

    @cachedmethod(lambda self: self._snapshots, condition=lambda self: self._opening)
    def _pinned(self, name: str, version: int, snapshot_id: str) -> Snapshot:
        opened = self._open(name, version)
        if opened.id != snapshot_id:
            raise FileNotFoundError(
                f"{opened.label} is not the data that was pinned: the dataset was written anew, "
                "or this worker serves other storage"
            )
        return opened

    def _is_on_main(self, tagged: Snapshot) -> bool:
        with suppress(FileNotFoundError):
            return self._open(tagged.name, tagged.dataset.version).id == tagged.id
        return False

    def _open(self, name: str, revision: int | str | None) -> Snapshot:
        dataset = self._latest(name)
        if revision is not None and revision != dataset.version:
            dataset = self._checkout(name, dataset, revision)
        self._confined(name, dataset)
        with reading(f"dataset {quoted(name)} version {dataset.version}"):
            return Snapshot.of(name, dataset)

    def _confined(self, name: str, dataset: lance.LanceDataset) -> lance.LanceDataset:
        """A clone or a branch keeps its files under other base paths."""
        for base in dataset.base_paths().values():
            self.root.confine(name, base.path)
        return dataset

    def _checkout(
        self, name: str, latest: lance.LanceDataset, revision: int | str
    ) -> lance.LanceDataset:
        subject = f"dataset {quoted(name)}"
        if isinstance(revision, str):
            with reading(subject):
                tags = latest.tags.list()
            if revision not in tags:
                hint = " (give a version number as an int)" if revision.isdecimal() else ""
                raise FileNotFoundError(f"{subject}: {unknown('tag', revision, tags)}{hint}")
        try:
            with reading(subject):
                return latest.checkout_version(revision)
        except FileNotFoundError:
            cleaned = isinstance(revision, str) or 0 < revision < latest.version
            why = ", which was cleaned up" if cleaned else ""
            raise FileNotFoundError(
                f"{subject} has no version {revision}{why}; the latest is {latest.version}"
            ) from None

    def _latest(self, name: str) -> lance.LanceDataset:
        for location in filter(self.root.may_hold_dataset, self.root.candidates(name)):
            self.root.confine(name, location)
            # Lance keys its caches by path and version, which a dataset written anew reuses.
            session = lance.Session(
                index_cache_size_bytes=_INDEX_CACHE_BYTES,
                metadata_cache_size_bytes=_METADATA_CACHE_BYTES,
            )
            options = dict(self.root.storage_options or {})
            with suppress(FileNotFoundError), reading(f"dataset {quoted(name)}"):
                return lance.dataset(location, session=session, storage_options=options or None)
        nearby: list[str] = []
        with suppress(OSError, ValueError):
            folder = name.rpartition("/")[0] if isinstance(self.root, Anywhere) else ""
            nearby = self.root.names(folder, _FOLDERS_SEARCHED_FOR_A_HINT)
        raise FileNotFoundError(unknown("dataset", name, nearby))
