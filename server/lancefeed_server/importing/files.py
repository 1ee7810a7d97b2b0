"""Files, local or on a store."""

import io
import os
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

_HEAD_BYTES = 512
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32


@dataclass(frozen=True)
class File:
    location: str
    size: int
    changed: int  # when, or a Lance table's version
    relative: str  # to the source that it was found under


def split_location(location: str) -> tuple[fs.FileSystem, str]:
    if "://" not in location:
        return fs.LocalFileSystem(), location
    parts = urlsplit(location)
    return _store(parts.scheme, parts.netloc), location.partition("://")[2]


@cache
def _store(scheme: str, bucket: str) -> fs.FileSystem:
    if scheme != "s3":
        return fs.FileSystem.from_uri(f"{scheme}://{bucket}")[0]
    # The variables that Lance reads, so that one set-up serves the sources and the table.
    endpoint = os.environ.get("AWS_ENDPOINT") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(endpoint_override=endpoint, region=region)


def listing(folder: str, recursive: bool) -> dict[str, fs.FileInfo]:
    """By their paths under the folder."""
    store, path = split_location(folder)
    found = store.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=recursive))
    return {info.path[len(path) :].lstrip("/"): info for info in found}


def info_of(location: str) -> fs.FileInfo:
    store, path = split_location(location)
    return store.get_file_info(path)


def open_raw(location: str) -> pa.NativeFile:
    store, path = split_location(location)
    return store.open_input_file(path)


def codec_of(location: str) -> str | None:
    """By its first bytes, since a TFRecord's name seldom tells."""
    with open_raw(location) as raw:
        head = raw.read(_HEAD_BYTES)
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        return "zstd"
    if re.match(rb"BZh[1-9]1AY", head):
        return "bz2"
    with suppress(zlib.error):  # a TFRecord's first length may look like either header
        zlib.decompressobj(_ZLIB_OR_GZIP).decompress(head)
        return "gzip" if len(head) > 8 else None
    return None


def open_plain(location: str, on_read: Callable[[int], object] = int) -> pa.NativeFile:
    """Its bytes, decompressed. If they were not compressed, it can seek."""
    raw, codec = open_raw(location), codec_of(location)
    return pa.CompressedInputStream(_Counted(raw, on_read), codec) if codec else raw


class _Counted(io.RawIOBase):
    def __init__(self, raw: pa.NativeFile, on_read: Callable[[int], object]) -> None:
        self._raw, self._on_read = io.BufferedReader(raw, 4 << 20), on_read

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        self._on_read(len(data := self._raw.read(size)))
        return data

    def close(self) -> None:
        self._raw.close()
        super().close()


def read_text(location: str) -> str | None:
    with suppress(FileNotFoundError, NotADirectoryError), open_raw(location) as file:
        return file.read().decode()
    return None


def write_text(location: str, text: str) -> None:
    """Whole or not at all. A store's objects are so by nature."""
    store, path = split_location(location)
    is_local = isinstance(store, fs.LocalFileSystem)
    draft = f"{path}.{os.urandom(4).hex()}.draft" if is_local else path
    if is_local:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    with store.open_output_stream(draft, compression=None) as file:
        file.write(text.encode())
    if is_local:
        os.replace(draft, path)


def remove(location: str, is_folder: bool = False) -> None:
    store, path = split_location(location)
    with suppress(FileNotFoundError):
        store.delete_dir(path) if is_folder else store.delete_file(path)
