"""Files, local or on a store."""

import codecs
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from lancefeed_core.messages import quoted

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_HEAD_BYTES = 512
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32


@dataclass(frozen=True)
class File:
    location: str
    size: int
    changed: int  # when, or a Lance table's version
    relative: str = ""  # to the folder that the sources have in common
    partitions: tuple[tuple[str, str | None], ...] = ()
    label: str | None = None
    is_table: bool = False


class StoreError(RuntimeError):
    """Not an `OSError`, which is also what readers raise for a damaged file."""


def split_location(location: str) -> tuple[fs.FileSystem, str]:
    if "://" not in location:
        return fs.LocalFileSystem(), location
    parts = urlsplit(location)
    if parts.scheme in ("abfs", "abfss"):
        return fs.FileSystem.from_uri(location)
    return _store(parts.scheme, parts.netloc), location.partition("://")[2]


@cache
def _store(scheme: str, bucket: str) -> fs.FileSystem:
    """By the variables that Lance reads, so that one set-up serves the sources and the table."""
    if scheme == "az":
        if not (account := os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")):
            raise ValueError("az:// needs the variable AZURE_STORAGE_ACCOUNT_NAME")
        return fs.AzureFileSystem(account, account_key=os.environ.get("AZURE_STORAGE_ACCOUNT_KEY"))
    if scheme != "s3":
        return fs.FileSystem.from_uri(f"{scheme}://{bucket}")[0]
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
    if "://" not in location:
        return store.open_input_file(path)
    with _of_the_store(location):
        return pa.PythonFile(_Remote(store.open_input_file(path), location), "r")


@contextmanager
def _of_the_store(location: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        raise StoreError(f"{quoted(location)} could not be fetched: {error}") from None


class _Remote:
    def __init__(self, raw: pa.NativeFile, location: str) -> None:
        self._raw, self._location = raw, location
        self.seek, self.tell, self.close = raw.seek, raw.tell, raw.close

    @property
    def closed(self) -> bool:
        return self._raw.closed

    def read(self, size: int | None = None) -> bytes:
        with _of_the_store(self._location):
            return self._raw.read(size)


def codec_of(location: str) -> str | None:
    """By its first bytes, since a TFRecord's name seldom tells."""
    with open_raw(location) as raw:
        head = raw.read(_HEAD_BYTES)
    if re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", head):  # pzstd's begin with an index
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
    if codec == "zstd":
        return pa.BufferedInputStream(pa.PythonFile(_Zstd(_Counted(raw, on_read)), "r"), 1 << 16)
    return pa.CompressedInputStream(_Counted(raw, on_read), codec) if codec else raw


def encoding_of(location: str, stated: str | None = None) -> str:
    """By its byte order mark, or the zeros of UTF-16."""
    with open_plain(location) as stream:
        found = json.detect_encoding(stream.read(4))
    is_stated = stated and found == "utf-8"
    return codecs.lookup(stated if stated and is_stated else found).name.removesuffix("-sig")


def open_text(
    location: str, encoding: str | None, on_read: Callable[[int], object] = int
) -> pa.NativeFile:
    """As UTF-8."""
    stream = open_plain(location, on_read)
    return pa.transcoding_input_stream(stream, encoding_of(location, encoding), "utf-8")


class _Zstd(zstd.ZstdFile):
    """Arrow's own reader refuses the windows of `zstd --long`."""

    def __init__(self, raw: "_Counted") -> None:
        super().__init__(raw, options={zstd.DecompressionParameter.window_log_max: 31})

    def read(self, size: int | None = -1) -> bytes:
        try:
            return super().read(size)
        except (zstd.ZstdError, EOFError) as error:
            raise OSError(str(error)) from None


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
