"""A source file's bytes, decompressed and decoded."""

import codecs
import io
import json
import lzma
import re
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from lancefeed_core.messages import quoted
from lancefeed_server.storage.files import open_raw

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


def codec_of(location: str) -> str | None:
    """Finds a file's compression by its first bytes, since a TFRecord's name seldom tells."""
    with open_raw(location) as raw:
        head = raw.read(_HEAD_BYTES)
    if re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", head):  # pzstd's begin with an index
        return "zstd"
    if re.match(rb"BZh[1-9]1AY", head):
        return "bz2"
    if head.startswith(b"\xfd7zXZ\0"):
        return "xz"
    with suppress(zlib.error):  # a TFRecord's first length may look like either header
        zlib.decompressobj(_ZLIB_OR_GZIP).decompress(head)
        return "gzip" if len(head) > 8 else None
    return None


def open_plain(location: str, on_read: Callable[[int], object] = int) -> pa.NativeFile:
    """Opens a file, and decompresses its bytes. If they were not compressed, it can seek."""
    raw, codec = open_raw(location), codec_of(location)
    if codec in ("zstd", "xz"):
        plain = _Decompressed(_Counted(raw, on_read), codec)
        return pa.BufferedInputStream(pa.PythonFile(plain, "r"), 1 << 16)
    return pa.CompressedInputStream(_Counted(raw, on_read), codec) if codec else raw


def encoding_in(head: bytes, location: str) -> str:
    """Finds the encoding of a text file that starts with these bytes."""
    if head.startswith(b"PK\3\4"):
        raise ValueError(f"{quoted(location)} is a zip archive: unpack it, and import its files")
    return json.detect_encoding(head)


def encoding_of(location: str, stated: str | None = None) -> str:
    """Finds a file's encoding by its byte order mark, or the zeros of UTF-16."""
    with open_plain(location) as stream:
        found = encoding_in(stream.read(4), location)
    is_stated = stated and found == "utf-8"
    return codecs.lookup(stated if stated and is_stated else found).name.removesuffix("-sig")


def open_text(
    location: str, encoding: str | None, on_read: Callable[[int], object] = int
) -> pa.NativeFile:
    """Opens a text file as UTF-8."""
    stream = open_plain(location, on_read)
    return pa.transcoding_input_stream(stream, encoding_of(location, encoding), "utf-8")


class _Decompressed(io.RawIOBase):
    """Arrow has no xz, and its own reader refuses the windows of `zstd --long`."""

    def __init__(self, raw: Any, codec: str) -> None:
        long: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
        self._file = (lzma.LZMAFile if codec == "xz" else partial(zstd.ZstdFile, options=long))(raw)

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        try:
            return self._file.read(size)
        except (zstd.ZstdError, lzma.LZMAError, EOFError) as error:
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
