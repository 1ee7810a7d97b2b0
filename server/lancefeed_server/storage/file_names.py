"""What a file's name says of its format. This imports nothing heavy."""

import posixpath
import re
import shlex
from collections.abc import Iterable

SUFFIXES = {
    "parquet": "parquet parq pq",
    "arrow": "arrow arrows feather ipc",
    "jsonl": "jsonl ndjson json jsonlines",
    "csv": "csv tsv",
    "text": "txt text md markdown rst",
    "lance": "lance",
    "tfrecord": "tfrecord tfrecords tfrec",
    "webdataset": "tar tgz",
    "images": "jpg jpeg jpe jfif png webp bmp gif tif tiff avif",
    "audio": "wav flac mp3 ogg oga opus m4a aac aif aiff sph",
    "video": "mp4 m4v mov mkv webm avi flv mts m2ts",
}
MEDIA = {"images", "audio", "video"}
ALSO_BESIDE_DATA = ("csv", "text")  # so they are the data only where there is no other
_FORMATS = {suffix: name for name, text in SUFFIXES.items() for suffix in text.split()}
_ENDINGS = re.compile(r"(\.(gz|gzip|zst|zstd|bz2|xz|zlib)|-\d+-of-\d+)*$")
_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd|bz2|xz|zlib)$", re.I)
_SHARD = re.compile(r"-\d+-of-\d+$")
_NOT_DATA = {
    *("_SUCCESS", "_metadata", "_common_metadata", "_temporary", "__MACOSX", "Thumbs.db"),
    *("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"),
    "features.json",
}


def format_of(path: str) -> str | None:
    name = _ENDINGS.sub("", posixpath.basename(path).lower(), count=1)
    return _FORMATS.get(name.rpartition(".")[2]) if "." in name else None


def uncompressed(path: str) -> str:
    """Returns the name that it would have if it were not compressed."""
    return _COMPRESSED.sub("", re.sub(r"\.tgz$", ".tar", path))


def is_hidden(relative_path: str) -> bool:
    """Tells whether a file is hidden or a marker.

    Not every name that starts with an underscore is, since some cameras' photographs do.
    """
    return any(part.startswith(".") or part in _NOT_DATA for part in relative_path.split("/"))


def import_advice(source: str, files: Iterable[str]) -> str | None:
    """Returns the command that imports a source which someone has taken for a dataset, given some
    of its files."""
    files = [file for file in files if not is_hidden(posixpath.basename(file))]
    found = {format_of(file) for file in files} - {None, "lance"}
    if not (found or any(map(_SHARD.search, files))):
        return None
    folder, name = posixpath.split(source)
    while re.search(r"[*?\[]", name):
        folder, name = posixpath.split(folder)
    stem = _ENDINGS.sub("", name, count=1)
    table = posixpath.join(folder, stem.rpartition(".")[0] if format_of(stem) else stem)
    formats = sorted(each for each in found if each and each not in ALSO_BESIDE_DATA)
    flags = ["--format", formats[0]] if formats[1:] else []
    command = shlex.join(["lancefeed", "import", source, f"{table}.lance", *flags])
    return f"it is not a Lance table. To make one of it, run: {command}"
