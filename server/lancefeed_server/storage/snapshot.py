"""One version of one dataset, and the table of its fragments."""

import hashlib
import json
import re
import threading
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from lance.file import LanceFileSession

from lancefeed_core.arrays import Indices, running_total
from lancefeed_core.columns.schemas import read_storage_schema
from lancefeed_core.messages import quoted
from lancefeed_core.order.windows import window_rows_for
from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.page_index import proto_fields
from lancefeed_server.storage.root import extended

# Old manifests do not record file sizes. The order must follow from the manifest alone.
_ASSUMED_ROW_BYTES = 4096
_TRUST_SECONDS = 1.0
_NOT_YET = -2
_OPEN_BYTES = 256 << 10
_BYTES_PER_FRAGMENT = 2 << 10


class Traffic:
    """Requests to storage, and their bytes, that have not been reported yet."""

    def __init__(self) -> None:
        self._lock, self._counts = threading.Lock(), (0, 0)

    def add(self, requests: int, size: int) -> None:
        with self._lock:
            self._counts = self._counts[0] + requests, self._counts[1] + size

    def take(self) -> tuple[int, int]:
        with self._lock:
            counts, self._counts = self._counts, (0, 0)
        return counts


@dataclass(frozen=True, eq=False)
class Snapshot:
    name: str
    branch: str  # empty on main
    dataset: lance.LanceDataset
    session: lance.Session
    location: str  # of the branch's own files
    id: str  # of the version and its files
    identity: str  # of that, and of which stored field each column is
    fragments: list[lance.LanceFragment]
    fragment_ids: Indices
    starts: Indices  # the offset of each fragment's first live row, then the total
    has_deletions: np.ndarray  # for each fragment
    window_rows: int
    stored_row_bytes: int
    own_traffic: Traffic = field(default_factory=Traffic)  # which Lance has not seen
    _folders: dict[str, LanceFileSession] = field(default_factory=dict)
    _opening: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def of(
        cls,
        name: str,
        branch: str,
        dataset: lance.LanceDataset,
        session: lance.Session,
        location: str,
    ) -> "Snapshot":
        fragments = dataset.get_fragments()
        manifests = [fragment.metadata for fragment in fragments]
        sizes = [file.file_size_bytes for manifest in manifests for file in manifest.files]
        starts = running_total(np.array([f.count_rows() for f in fragments], np.int64))
        physical_rows = sum(fragment.physical_rows for fragment in fragments)
        stored_bytes = sum(sizes) if all(sizes) else physical_rows * _ASSUMED_ROW_BYTES
        return cls(
            name=name,
            branch=branch,
            dataset=dataset,
            session=session,
            location=location,
            id=_files_id(dataset.version, manifests),
            identity=_identity(dataset, manifests),
            fragments=fragments,
            fragment_ids=np.array([manifest.id for manifest in manifests], np.int64),
            starts=starts,
            has_deletions=np.array(
                [manifest.deletion_file is not None for manifest in manifests], bool
            ),
            window_rows=window_rows_for(stored_bytes, physical_rows),
            stored_row_bytes=stored_bytes // max(1, physical_rows),
        )

    @property
    def rows(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def storage_schema(self) -> pa.Schema:
        return read_storage_schema(self.dataset.schema.serialize().to_pybytes())

    @property
    def nbytes(self) -> int:
        """Returns what keeping it open takes now."""
        files = len(self.fragments) * (_BYTES_PER_FRAGMENT + 16 * len(self.storage_schema))
        return _OPEN_BYTES + files + self.session.size_bytes()

    def first_ids(self, fragments: Indices) -> Indices:
        """Returns each fragment's first stored row id if the others count up from that, and else
        -1."""
        known = self._first_ids
        for index in np.unique(fragments[known[fragments] == _NOT_YET]).tolist():
            known[index] = _first_id(self.fragments[index].metadata)
        return known[fragments]

    @cached_property
    def _first_ids(self) -> Indices:
        return np.full(len(self.fragments), _NOT_YET)

    def compile(self, **options: Any) -> None:
        """Raises what Lance has against a scan's SQL."""
        self.dataset.scanner(with_row_id=True, **options).explain_plan()

    def mentioned_in(self, sql: str) -> list[str]:
        """Returns the columns that this SQL may read."""
        text = sql.lower().replace("``", "`")
        words = set(re.findall(r"\w+", text))
        return [
            name
            for name in self.storage_schema.names
            if name.lower() in (words if name.isidentifier() else text)
        ]

    def check_still_stored(self, fragment: int) -> None:
        """Raises if the dataset has been deleted. It asks storage at most once a second."""
        if time.monotonic() - self._found_at[0] > _TRUST_SECONDS:
            file = self.fragments[fragment].metadata.files[0]
            with reading(self.label):
                self.files_in(self.folder_of(file), file.base_id).size(file.path)
            self._found_at[0] = time.monotonic()

    @cached_property
    def _found_at(self) -> list[float]:
        return [-_TRUST_SECONDS]

    def files_in(self, folder: str, base_id: int | None) -> LanceFileSession:
        """Returns the session for the files in a folder.

        One is kept for each folder, since a new one would fetch its credentials again.
        """
        with self._opening:
            if folder not in self._folders:
                options, own = self.dataset.latest_storage_options() or {}, f"base_{base_id}."
                options |= {k.removeprefix(own): v for k, v in options.items() if k.startswith(own)}
                self._folders[folder] = LanceFileSession(folder, options, session=self.session)
            return self._folders[folder]

    def folder_of(self, file: Any) -> str:
        if file.base_id is None:
            return extended(self.location, "/data")
        base = self.dataset.base_paths()[file.base_id]
        return extended(base.path, "/data") if base.is_dataset_root else base.path

    @property
    def label(self) -> str:
        return f"dataset {quoted(self.name)} version {self.dataset.version}"

    @property
    def is_legacy(self) -> bool:
        """Tells whether it has file format 0.1, where scalar indexes scramble scans and row lists
        are not honoured."""
        return self.dataset.data_storage_version == "0.1"


def _first_id(manifest: lance.FragmentMetadata) -> int:
    """Returns a fragment's first row id if the others count up from it, and else -1.

    Stable ids are a protobuf `RowIdSequence`, in which a plain range is field 1 of field 1.
    """
    if manifest.row_id_meta is None:
        return manifest.id << 32
    message = bytes(manifest.row_id_meta.asdict().get("Inline", b""))
    for _ in range(2):
        if [number for number, _ in proto_fields(message)] != [1]:
            return -1
        message = proto_fields(message)[0][1]
    bounds = dict(proto_fields(message))
    start = bounds.get(1, 0)
    return start if bounds.get(2, 0) - start == manifest.physical_rows else -1


def _files_id(version: int, manifests: list[lance.FragmentMetadata]) -> str:
    """Hashes a version with the names of its files.

    Data files have random names, so a dataset written anew differs, while a copy does not.

    Resume states hold this value, so its recipe is fixed.
    """
    parts = [
        [m.id, [file.path for file in m.files], m.deletion_file and m.deletion_file.id]
        for m in manifests
    ]
    return _digest([version, parts])


def _identity(dataset: lance.LanceDataset, manifests: list[lance.FragmentMetadata]) -> str:
    """Hashes the files together with the stored field of each column.

    Renaming or dropping a column writes no data file. States hold this value too.
    """

    def tree(column: Any) -> list:
        return [column.id(), column.name(), list(map(tree, column.children()))]

    held = [[list(file.fields) for file in manifest.files] for manifest in manifests]
    overlays = [[each.data_file.path for each in manifest.overlays] for manifest in manifests]
    columns = list(map(tree, dataset.lance_schema.fields()))
    return _digest([_files_id(dataset.version, manifests), columns, held, overlays])


def _digest(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=12).hexdigest()
