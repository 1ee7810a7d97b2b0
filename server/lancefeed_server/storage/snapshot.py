"""One version of one dataset, and the table of its fragments."""

import hashlib
import json
from dataclasses import dataclass

import lance
import numpy as np

from lancefeed_core.arrays import Indices, running_total
from lancefeed_core.messages import quoted
from lancefeed_core.order.windows import window_rows_for

# Old manifests do not record file sizes. The order must follow from the manifest alone.
_ASSUMED_ROW_BYTES = 4096


@dataclass(frozen=True, eq=False)
class Snapshot:
    name: str
    dataset: lance.LanceDataset
    id: str
    fragments: list[lance.LanceFragment]
    fragment_ids: Indices
    starts: Indices  # the offset of each fragment's first live row, then the total
    has_deletions: np.ndarray  # for each fragment
    window_rows: int

    @classmethod
    def of(cls, name: str, dataset: lance.LanceDataset) -> "Snapshot":
        fragments = dataset.get_fragments()
        manifests = [fragment.metadata for fragment in fragments]
        sizes = [file.file_size_bytes for manifest in manifests for file in manifest.files]
        starts = running_total(np.array([f.count_rows() for f in fragments], np.int64))
        physical_rows = sum(fragment.physical_rows for fragment in fragments)
        stored_bytes = sum(sizes) if all(sizes) else physical_rows * _ASSUMED_ROW_BYTES
        return cls(
            name,
            dataset,
            _identity(dataset.version, manifests),
            fragments,
            np.array([manifest.id for manifest in manifests], np.int64),
            starts,
            np.array([manifest.deletion_file is not None for manifest in manifests], bool),
            window_rows_for(stored_bytes, physical_rows),
        )

    @property
    def rows(self) -> int:
        return int(self.starts[-1])

    @property
    def label(self) -> str:
        return f"dataset {quoted(self.name)} version {self.dataset.version}"

    @property
    def is_legacy(self) -> bool:
        """File format 0.1, where scalar indexes scramble scans and row lists are not honoured."""
        return self.dataset.data_storage_version == "0.1"


def _identity(version: int, manifests: list[lance.FragmentMetadata]) -> str:
    """Data files have random names, so a dataset written anew differs, while a copy does not.

    Resume states hold this value, so its recipe is fixed.
    """
    parts = [
        [m.id, [file.path for file in m.files], m.deletion_file and m.deletion_file.id]
        for m in manifests
    ]
    return hashlib.blake2b(json.dumps([version, parts]).encode(), digest_size=12).hexdigest()
