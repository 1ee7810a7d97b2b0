"""Plain files, local or on a store.

The client for stores wraps the library that Lance uses, so both read the same variables and retry
the same failures.
"""

import io
import os
import posixpath
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import obstore
import pyarrow as pa
from obstore import exceptions
from pyarrow import fs

from lancefeed_core.messages import quoted
from lancefeed_server.needs import needing


class Info(NamedTuple):
    is_file: bool
    size: int = 0
    changed: int = 0  # in nanoseconds


class StoreError(RuntimeError):
    """An object store has failed.

    It is not an `OSError`, which is also what readers raise for a damaged file.
    """


def is_local(location: str) -> bool:
    return "://" not in location


@contextmanager
def _on_store(location: str) -> Iterator[tuple[Any, str]]:
    """Gives the bucket's client, and the path in it."""
    scheme, _, rest = location.partition("://")
    bucket, _, path = rest.partition("/")
    try:
        yield _client(scheme, bucket), path
    except exceptions.BaseError as error:
        reason = str(error).partition("\n")[0]
        raise StoreError(f"the store failed for {quoted(location)}: {reason}") from None


@cache
def _client(scheme: str, bucket: str) -> Any:
    if scheme == "s3" and _has_only_aws_profile():
        boto3 = needing("obstore.auth.boto3", "aws", "an AWS profile")
        return obstore.store.S3Store(bucket, credential_provider=boto3.Boto3CredentialProvider())
    return obstore.store.from_url(f"{scheme}://{bucket}")


def _has_only_aws_profile() -> bool:
    """Tells whether an AWS profile is the only source of keys.

    Lance reads profiles through Amazon's own library, and so must we.
    """
    if {"AWS_ACCESS_KEY_ID", "AWS_SKIP_SIGNATURE"} & os.environ.keys():
        return False
    file = os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")
    return "AWS_PROFILE" in os.environ or os.path.exists(os.path.expanduser(file))


def listing(folder: str, recursive: bool) -> dict[str, Info]:
    """Gives the files and folders in it by their paths, or nothing if it is not there."""
    if is_local(folder):
        selector = fs.FileSelector(folder, allow_not_found=True, recursive=recursive)
        found = fs.LocalFileSystem().get_file_info(selector)
        return {each.path[len(folder) :].lstrip("/"): _local_info(each) for each in found}
    with _on_store(folder) as (client, path):
        if recursive:
            objects = client.list(path or None).collect()
            folders = {above for each in objects for above in _folders_above(each["path"], path)}
        else:
            listed = client.list_with_delimiter(path or None)
            objects, folders = listed["objects"], listed["common_prefixes"]
    infos = {each["path"]: _object_info(each) for each in objects}
    infos |= dict.fromkeys(folders, Info(is_file=False))
    return {name[len(path) :].lstrip("/"): info for name, info in infos.items() if name != path}


def _folders_above(path: str, top: str) -> Iterator[str]:
    while len(path := posixpath.dirname(path)) > len(top):
        yield path


def info_of(location: str) -> Info | None:
    if is_local(location):
        found = fs.LocalFileSystem().get_file_info(location)
        return None if found.type == fs.FileType.NotFound else _local_info(found)
    with _on_store(location) as (client, path):
        with suppress(FileNotFoundError):
            if path and (info := _object_info(client.head(path))).size:
                return info
        is_folder = any(client.list(path or None, chunk_size=1))
        return Info(is_file=False) if is_folder else None


def _local_info(info: fs.FileInfo) -> Info:
    return Info(info.is_file, info.size or 0, info.mtime_ns or 0)


def _object_info(meta: Any) -> Info:
    """Describes one object of a store.

    A listing has a finer time than a request for one object, so both are cut to seconds.
    """
    return Info(True, meta["size"], int(meta["last_modified"].timestamp()) * 10**9)


def open_raw(location: str) -> pa.NativeFile:
    return pa.OSFile(location) if is_local(location) else pa.PythonFile(_Object(location), "r")


class _Object(io.RawIOBase):
    def __init__(self, location: str) -> None:
        self._location, self._position = location, 0
        with _on_store(location) as (client, path):
            self._size = client.head(path)["size"]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        if (end := self._size if size < 0 else min(self._size, start + size)) <= start:
            return b""
        with _on_store(self._location) as (client, path):
            data = bytes(client.get_range(path, start=start, end=end))
        self._position = end
        return data


def read_bytes(location: str) -> bytes:
    if is_local(location):
        with open(location, "rb") as file:
            return file.read()
    with _on_store(location) as (client, path):
        return bytes(client.get(path).bytes())


def read_text(location: str) -> str | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return read_bytes(location).decode()
    return None


def write(location: str, data: str | bytes) -> None:
    """Readers find the whole of it or nothing."""
    data = data.encode() if isinstance(data, str) else data
    if not is_local(location):
        with _on_store(location) as (client, path):
            client.put(path, data, use_multipart=False)
        return
    os.makedirs(os.path.dirname(location), exist_ok=True)
    with open(draft := f"{location}.{os.urandom(4).hex()}.draft", "wb") as file:
        file.write(data)
    os.replace(draft, location)


def read_with_tag(location: str) -> tuple[str, Any] | None:
    """Gives an object's text, and what `write_over` knows that very text by."""
    with _on_store(location) as (client, path), suppress(FileNotFoundError):
        found = client.get(path)
        tag = {key: found.meta[key] for key in ("e_tag", "version") if found.meta[key]}
        return bytes(found.bytes()).decode(), tag
    return None


def write_over(location: str, text: str, tag: Any) -> bool:
    """Writes only if the object still has that tag, or for None if there is no object."""
    with _on_store(location) as (client, path):
        try:
            client.put(path, text.encode(), mode=tag or "create")
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError, FileNotFoundError):
            return False
    return True


def remove(location: str, is_folder: bool = False) -> None:
    if not is_local(location):
        names = [n for n, i in listing(location, True).items() if i.is_file] if is_folder else [""]
        with _on_store(location) as (client, path):
            for name in names:
                with suppress(FileNotFoundError):
                    client.delete(f"{path}/{name}".rstrip("/"))
        return
    with suppress(FileNotFoundError):
        shutil.rmtree(location) if is_folder else os.remove(location)
