"""Blobs as files, for a function that reads only the ranges that it needs."""

import io
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import lance
import pyarrow as pa

from lancefeed_server.storage.lance_errors import reading
from lancefeed_server.storage.snapshot import Snapshot

_BUFFER_BYTES = 128 << 10


@dataclass(frozen=True)
class Blobs:
    """One column's. It pickles, so that another process can open them."""

    location: str
    version: int
    identity: str
    label: str
    column: str
    options: tuple[tuple[str, str], ...] = field(repr=False)

    @classmethod
    def of(cls, snapshot: Snapshot, column: str) -> "Blobs":
        options = tuple((snapshot.dataset.latest_storage_options() or {}).items())
        version = snapshot.dataset.version
        return cls(snapshot.location, version, snapshot.identity, snapshot.label, column, options)

    def __call__(self, row_ids: pa.Array) -> list[Any]:
        with reading(self.label):
            ids = row_ids.to_pylist()
            blobs = (
                _opened(self).take_blobs(self.column, ids, buffer_size=_BUFFER_BYTES) if ids else []
            )
        if len(blobs) != len(ids):
            raise OSError(f"{self.label}: storage gave {len(blobs)} blobs in place of {len(ids)}")
        return [None if blob is None else _File(blob, self.label) for blob in blobs]


@lru_cache(16)
def _opened(blobs: Blobs) -> lance.LanceDataset:
    session = lance.Session(index_cache_size_bytes=8 << 20, metadata_cache_size_bytes=32 << 20)
    options = dict(blobs.options) or None
    return lance.dataset(blobs.location, blobs.version, session=session, storage_options=options)


class _File(io.RawIOBase):
    """A failure of storage must not look like a damaged video."""

    def __init__(self, blob: lance.BlobFile, label: str) -> None:
        self._blob, self._label = blob, label

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._blob.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = [0, self._blob.tell(), self._blob.size()][whence]
        return self._blob.seek(min(max(0, origin + offset), self._blob.size()))

    def read(self, size: int = -1) -> bytes:
        with reading(self._label):
            return self._blob.read(size)
